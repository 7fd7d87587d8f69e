"""What a project's own scripts fetch at configure: submodules, and files with a hash."""

import pytest

from tests.support.downloads import serving
from tests.support.project import Project, prints

DOWNLOAD = "file(DOWNLOAD {url} ${{CMAKE_SOURCE_DIR}}/kept/a.tar EXPECTED_HASH SHA1={sha1})"
UNPACK = "execute_process(COMMAND tar xf kept/a.tar WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}})"
EXISTS = "EXISTS ${{CMAKE_SOURCE_DIR}}/kept/a.tar"
CHECKED = f"""
if({EXISTS})
  file(SHA1 ${{{{CMAKE_SOURCE_DIR}}}}/kept/a.tar had)
endif()
if(NOT "${{{{had}}}}" STREQUAL {{sha1}})
  {DOWNLOAD}
endif()
{UNPACK}
"""


@pytest.mark.parametrize(
    ("script", "requests"),
    [(f"{DOWNLOAD}\n{UNPACK}", 1), (CHECKED, 1), (f"if(NOT {EXISTS})\n{DOWNLOAD}\n{UNPACK}\nendif()", 3)],
    ids=["always", "unless its hash is right", "with its unpacking, unless it exists"],
)
def test_a_file_with_a_hash_is_fetched_once_where_a_fresh_tree_would_come_out_the_same(
    project, script, requests
):
    def write(server):
        project.program(prints("V", "top/small.h"), "include(fetch.cmake)\nset(X 1)\nset(X 2 CACHE STRING X)")
        project.edit("CMakeLists.txt", "project(test", f"project({project.mark}")
        project.write("fetch.cmake", script.format(url=server.url, sha1=server.sha1))

    with serving("small.h", "#define V 1\n") as server:
        write(server)
        for _ in range(3):
            project.append("CMakeLists.txt", "# An edit.\n")
            assert ("CMP0126" in project.submit().stderr, project.output()) == (False, "1")
        assert len(server.requests) == requests
    with serving("small.h", "#define V 2\n") as server:
        write(server)
        assert project.built() == "2"


def test_a_submodule_that_configure_clones_outlasts_later_builds_and_its_source(project, tmp_path):
    dep, origin = Project(tmp_path / "dep", project.cluster), Project(tmp_path / "origin", project.cluster)
    dep.write("v.h", "#define V 1\n")
    dep.commit()
    update = "git -c protocol.file.allow=always submodule update --init"
    origin.program(
        prints("V", "dep/v.h"), f"execute_process(COMMAND {update} WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}})"
    )
    origin.write("orch.toml", f'[config.cpu-linux]\nmounts = ["{dep.folder}"]')
    origin.commit()
    origin.git("submodule", "add", dep.folder, "dep")
    origin.commit()
    project.git("clone", origin.folder, ".")
    assert project.built() == "1"
    (dep.folder / ".git").rename(tmp_path / "out of reach")
    project.edit("main.c", '", V', '", V + 1')
    assert project.built() == "2"
    project.commit()
    assert (project.submit().steps("configure").ran, project.output()) == (1, "2")
