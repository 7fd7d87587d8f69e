"""`orch cache export` and `import`."""

import io
import json
import os

import pytest
import zstandard

from orchestrator.host import programs
from tests.support.driver import Driver
from tests.support.forked import ForkedDriver
from tests.support.project import CommandProject, Project, prints

SECRET = "hunter2-correct-horse"
GENERATOR = """
add_custom_command(OUTPUT {name}.c COMMAND sh ${{CMAKE_SOURCE_DIR}}/{name}.sh)
add_library({name} STATIC {name}.c)
"""


def exported(project, file):
    result = project.orch("cache", "export", file, "--json")
    assert result.status == 0, result.stderr
    packed = file.read_bytes().partition(b"\n")[2][:-32]
    return result.json, zstandard.ZstdDecompressor().stream_reader(io.BytesIO(packed)).read()


def ran(result):
    return {stage: each["ran"] for stage, each in result.json["steps"].items() if each["ran"]}


def another_cluster(project, home):
    """Under another host name."""
    bwrap = programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
    under = [bwrap, "--dev-bind", "/", "/", "--unshare-uts", "--unshare-user", "--hostname", home.name]
    return Driver(home, {**project.cluster.variables, "ORCH_HOME": str(home)}, under)


@pytest.mark.parametrize(("kind", "sandbox"), [(Project, "on"), (CommandProject, "on"), (Project, "off")])
def test_runner_after_runner_builds_nothing_but_an_edit(lone_project, tmp_path, kind, sandbox):
    project, file = kind(lone_project.folder, lone_project.cluster), tmp_path / "orch.cache"
    project.cluster.variables.update(ORCH_SANDBOX=sandbox, ORCH_ROOT=str(tmp_path / "root"))
    project.config()
    project.write("made.sh", "echo 'int made(void) { return 4; }' > made.c")
    project.program(
        prints("made()", "int made(void);"), GENERATOR.format(name="made") + "target_link_libraries(app made)"
    )
    project.write(".gitignore", "dist\n")
    project.commit()
    project.submit()
    assert exported(project, file)[0]["private"] == 0
    for name, edit in (("one", False), ("two", True)):
        with another_cluster(project, tmp_path / name) as orch:
            clone = Project(tmp_path / f"{name}-clone", orch)
            clone.git("clone", project.folder, ".")
            imported = clone.orch("cache", "import", file, "--json").json
            assert imported["new"] == imported["results"] > 0
            if edit:
                clone.edit("main.c", '", made()', '", made() + 1')
            result = clone.submit()
            assert (result.steps("compile").ran, clone.output()) == ((1, "5") if edit else (0, "4"))
            assert edit or ran(result) == {}
            exported(clone, file)


def test_what_read_an_untracked_file_stays_behind_with_all_that_follows(lone_project, tmp_path):
    project, file = lone_project, tmp_path / "orch.cache"
    project.write("private.sh", 'echo "char *text = \\"$(cat $(dirname $0)/.env)\\";" > private.c')
    project.write("public.sh", "echo 'char *other = \"for everyone\";' > public.c")
    body = GENERATOR.format(name="private") + GENERATOR.format(name="public")
    project.program(
        prints("text", "extern char *text;", form="%s"), body + "target_link_libraries(app private)"
    )
    project.config('package = "archive"')
    project.commit()
    project.write(".env", SECRET)
    project.submit()
    project.append("main.c", "int edited;\n")  # The link then follows from steps that are only current.
    project.submit()
    summary, content = exported(project, file)
    assert (SECRET.encode() in content, b"for everyone" in content) == (False, True)
    assert ".env, which git does not track" in summary["notes"][0]
    with another_cluster(project, tmp_path / "other") as orch:
        clone = Project(project.copy(tmp_path / "clone").folder, orch)
        clone.orch("cache", "import", file)
        assert ran(clone.submit()) == {"codegen": 1, "compile": 1, "link": 2, "package": 1, "verify": 1}

    project.remove(".env")
    project.write("private.sh", "echo 'char *text = \"\";' > private.c")
    project.submit()
    assert SECRET.encode() not in exported(project, file)[1]


def test_a_file_that_is_committed_later_may_travel(lone_project, tmp_path):
    project, file = lone_project, tmp_path / "orch.cache"
    project.program(prints("V", "v.h", form="%s"))
    project.commit()
    project.write("v.h", f'#define V "{SECRET}"\n')
    project.submit()
    assert SECRET.encode() not in exported(project, file)[1]
    project.commit()
    project.submit("--clean")
    assert SECRET.encode() in exported(project, file)[1]


@pytest.mark.parametrize(
    "way",
    [
        "variable",
        "file in configure",
        "edited in place",
        "nested clone",
        "resumed command",
        "config",
        "preset",
    ],
)
def test_no_way_from_a_secret_to_an_object_reaches_the_file(lone_project, tmp_path, way):
    kind = CommandProject if way == "resumed command" else Project
    project, variables = kind(lone_project.folder, lone_project.cluster), {}
    project.config()
    project.write("v.h", '#define V ""\n')
    project.program(prints("V", "v.h", form="%s"))
    define = 'string(TOUPPER ${text} text)\ntarget_compile_definitions(app PRIVATE W="${text}")\n'
    header = f'#define W "{SECRET.upper()}"\n'
    project.commit()
    if way == "variable":
        project.append("CMakeLists.txt", f"set(text $ENV{{DEPLOY_TOKEN}})\n{define}")
        project.config('pass-env = ["DEPLOY_TOKEN"]')
        variables["DEPLOY_TOKEN"] = SECRET
    elif way == "file in configure":
        project.write("secret", SECRET)
        project.append("CMakeLists.txt", f"file(READ secret text)\n{define}")
    elif way in ("config", "preset"):
        project.append("CMakeLists.txt", f"set(text ${{CUSTOMER}})\n{define}")
        preset = {"name": "cpu-linux", "cacheVariables": {"CUSTOMER": SECRET}}
        project.git("rm", "orch.toml")
        project.write(".gitignore", "orch.toml\n*.json\n")
        if way == "config":
            project.config(f'cmake.CUSTOMER = "{SECRET}"')
        else:
            project.write("CMakeUserPresets.json", json.dumps({"version": 3, "configurePresets": [preset]}))
    elif way == "edited in place":
        project.write("w.h", header.lower())
        command = "sed -i -e s/.*/\\\\U&/ -e s/DEFINE/define/ ${CMAKE_SOURCE_DIR}/w.h"
        rule = f"add_custom_command(OUTPUT stamp COMMAND {command} COMMAND touch stamp VERBATIM)"
        project.append("CMakeLists.txt", f"{rule}\ntarget_sources(app PRIVATE stamp)\n")
    elif way == "nested clone":
        (inner := Project(project.folder / "inner", None)).write("w.h", header)
        inner.commit()
    else:
        project.write("w.h", header)
        project.submit()
    included = "".join(f'#include "{file}"\n' for file in project.folder.rglob("w.h")).replace(
        f"{project.folder}/", ""
    )
    project.write("v.h", f"{included}#define V W\n")
    assert project.built(**variables) == SECRET.upper()
    summary, content = exported(project, tmp_path / "orch.cache")
    assert (SECRET.encode() in content.lower(), summary["private"] > 0) == (False, True)


def test_a_damaged_file_is_refused_and_nothing_is_lost(lone_project, tmp_path):
    project, file, bad = lone_project, tmp_path / "orch.cache", tmp_path / "bad"
    project.program(prints("1"))
    project.submit()
    exported(project, file)
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (0, 11, len(whole) // 2, -2)]
    with ForkedDriver(tmp_path / "other") as other:
        for content in (*flipped, whole[:-1], whole[:20], whole + b"\n", b""):
            bad.write_bytes(content)
            result = other.run("cache", "import", bad)
            assert (result.status, result.stderr.startswith("error: ")) == (2, True), result.stderr
        for path in (tmp_path / "missing", tmp_path):
            assert "cannot read" in other.run("cache", "import", path).stderr
        assert other.run("cache", "stats", "--json").json["kinds"]["actions"]["count"] == 0
    assert project.orch("cache", "import", file, "--json").json["new"] == 0
    refused = project.orch("cache", "export", "main.c")
    assert (refused.status, project.read("main.c")) == (2, prints("1"))
    small = project.orch("cache", "export", file, "--size", "1K", "--json").json
    assert small["too_large"] > 0
