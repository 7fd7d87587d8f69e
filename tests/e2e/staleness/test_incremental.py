"""After any edit, the result is that of a fresh local build, with the least work."""

import os
import subprocess
import threading

import pytest

from tests.support.driver import PROGRAM
from tests.support.project import Project, prints, run

# Each source adds to the total as the program starts, so the output shows which were linked.
GLOBBED = "file(GLOB parts parts/*.c)\ntarget_sources(app PRIVATE ${parts})"


def part(value):
    return f"extern int total;\n__attribute__((constructor)) static void add(void) {{ total += {value}; }}\n"


def work(result):
    compiles = result.steps("compile")
    return compiles.ran + compiles.cached, result.steps("link").ran


def test_editing_adding_renaming_and_deleting_sources_under_a_plain_glob(either_project):
    project = either_project
    project.program(prints("total", "int total;"), GLOBBED)
    project.write("parts/a.c", part(1))
    assert project.built() == "1"
    project.write("parts/b.c", part(10))
    assert (work(project.submit()), project.output()) == ((1, 1), "11")
    project.write("parts/a.c", part(2))
    assert (work(project.submit()), project.output()) == ((1, 1), "12")
    (project.folder / "parts/a.c").rename(project.folder / "parts/c.c")
    assert project.built() == "12"
    project.remove("parts/b.c")
    assert (work(project.submit()), project.output()) == ((0, 1), "2")


def test_editing_renaming_and_deleting_headers(either_project):
    project = either_project
    project.program(prints("V", "a.h"))
    project.write("a.h", '#include "b.h"\n')
    project.write("b.h", "#define V 1\n")
    assert project.built() == "1"
    project.write("b.h", "#define V 2\n")
    assert project.built() == "2"
    (project.folder / "b.h").rename(project.folder / "c.h")
    assert "b.h: No such file" in project.fail().stderr
    project.write("a.h", '#include "c.h"\n')
    assert project.built() == "2"


def test_switching_branch_and_back_compiles_nothing_twice(project):
    project.program(prints("total", "int total;"), GLOBBED)
    project.write("parts/a.c", part(1))
    project.commit()
    project.submit()
    project.git("switch", "-c", "other")
    project.write("parts/a.c", part(2))
    project.write("parts/b.c", part(10))
    project.commit()
    assert project.built() == "12"
    project.git("switch", "main")
    assert (project.submit().steps("compile").ran, project.output()) == (0, "1")


def test_an_edit_that_keeps_size_and_mtime_is_rebuilt_and_a_touch_is_not(project):
    project.program(prints("1"))
    project.submit()
    source = project.folder / "main.c"
    before = source.stat()
    source.write_text(prints("2"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.built() == "2"
    source.touch()
    (project.folder / "CMakeLists.txt").touch()
    assert not any(counts["ran"] + counts["cached"] for counts in project.submit().json["steps"].values())


def test_a_compile_that_gives_the_same_object_links_nothing(project):
    project.program(prints("f()", "int f(void);"), "add_library(f f.c)\ntarget_link_libraries(app f)")
    project.write("f.c", "int f(void) { return 1 + 1; }")
    project.submit()
    project.write("f.c", "int f(void) { return 2; }")
    assert work(project.submit()) == (1, 0)


def test_a_define_left_out_and_a_changed_default_act_as_in_a_clean_build(project):
    project.program(prints("A * 10 + B"))
    project.append(
        "CMakeLists.txt",
        """
        set(A 1 CACHE STRING "")
        option(B "" OFF)
        target_compile_definitions(app PRIVATE A=${A} B=$<BOOL:${B}>)
        """,
    )
    assert project.built("-DA=2") == "20"
    assert project.built() == "10"
    project.edit("CMakeLists.txt", "OFF", "ON")
    assert project.built() == "11"


def test_a_file_that_configure_reads_without_declaring_it_counts(either_project):
    project = either_project
    project.program(
        prints("V"), "file(STRINGS version.txt v)\ntarget_compile_definitions(app PRIVATE V=${v})"
    )
    project.write("version.txt", "1")
    project.submit()
    project.write("version.txt", "2")
    assert project.built() == "2"
    project.append("main.c", "\n")
    assert project.submit().steps("configure").current == 1


@pytest.mark.parametrize("same_second", [True, False])
def test_twin_pragma_once_headers_act_as_in_a_local_build(project, same_second):
    project.program(prints('0\n#include "a.h"\n#include "b.h"\n').replace('printf("%d", 0', "int n = (0"))
    project.edit("main.c", "return 0", 'printf("%d", n); return 0')
    for name, second in (("a.h", 1000), ("b.h", 1000 if same_second else 2000)):
        project.write(name, "#pragma once\n+ 1\n")
        os.utime(project.folder / name, (second, second))
    assert project.built() == project.clean_output() == ("1" if same_second else "2")
    os.utime(project.folder / "b.h", (2000, 2000) if same_second else (1000, 1000))
    assert project.built() == project.clean_output() == ("2" if same_second else "1")


@pytest.mark.parametrize("name", ["a b", "a$b", "a#b", "a'b", 'a"b', "é漢"])
def test_odd_characters_in_the_checkouts_path(tmp_path, cluster, name):
    project = Project(tmp_path / name, cluster)
    project.program(prints("1") + "#warning look\n")
    assert f"{project.folder}/main.c:" in project.submit().stderr
    assert project.output() == "1"


def test_odd_characters_in_files_names(either_project):
    project = either_project
    names = ["a b", "a$b", "a#b", "a'b", "é漢"]
    project.program(prints("total", "int total;"), GLOBBED)
    for number, name in enumerate(names):
        project.write(f"parts/{name}.c", f'#include "{name}.h"\n{part("V")}')
        project.write(f"parts/{name}.h", f"#define V {10**number}\n")
    assert project.built() == project.clean_output() == "11111"
    assert work(project.submit()) == (0, 0)
    for name in names:
        project.edit(f"parts/{name}.h", "V 1", "V 2")
    assert project.built() == "22222"


def test_symlinks_executable_scripts_and_empty_folders(either_project, tmp_path):
    project = either_project
    project.program(
        prints("A + B + C", "linked/a.h", "b.h", "c.h"),
        """
        add_custom_command(OUTPUT c.h COMMAND ./make.sh > ${CMAKE_BINARY_DIR}/c.h
          WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} DEPENDS make.sh)
        target_sources(app PRIVATE c.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
        """,
    )
    project.write("make.sh", "#!/bin/sh\ntest -d empty && echo '#define C 100'\n", executable=True)
    (project.folder / "empty").mkdir()
    project.write("one/a.h", "#define A 1\n")
    project.write("two/a.h", "#define A 2\n")
    (project.folder / "linked").symlink_to("one")
    (tmp_path / "outside.h").write_text("#define B 10\n")
    (project.folder / "b.h").symlink_to(tmp_path / "outside.h")
    assert project.built() == "111"
    project.remove("linked")
    (project.folder / "linked").symlink_to("two")
    assert project.built() == "112"
    (tmp_path / "outside.h").write_text("#define B 20\n")
    assert project.built() == "122"


def test_a_file_and_a_folder_may_trade_places(project):
    project.program(prints("V", "x"))
    project.write("x", "#define V 1\n")
    project.submit()
    project.remove("x")
    project.write("x/y", "#define V 2\n")
    project.write("main.c", prints("V", "x/y"))
    assert project.built() == "2"


@pytest.mark.parametrize("with_git", [True, False])
def test_an_old_build_a_venv_and_the_last_output_are_not_sent(project, with_git):
    project.program(prints("N"), "file(GLOB_RECURSE all *)\nlist(FILTER all EXCLUDE REGEX /.git/)")
    project.append("CMakeLists.txt", "list(LENGTH all n)\ntarget_compile_definitions(app PRIVATE N=${n})")
    if with_git:
        project.commit()
    run("cmake", "-GNinja", "-B", "build", cwd=project.folder)
    project.write(".venv/pyvenv.cfg", "")
    assert project.built() == "2"
    assert project.submit().steps("configure").current == 1
    project.submit("--out", project.folder / "elsewhere")
    assert project.output("../../elsewhere/app") == "2"


def test_a_file_that_changes_during_the_upload_arrives_whole_or_gets_an_error(project):
    project.cmake("install(FILES data DESTINATION .)", "NONE")
    project.write("data", "")
    stop = threading.Event()

    def rewrite():
        for number in iter(lambda: os.urandom(4).hex(), None):
            (project.folder.parent / "next").write_text(number * 100_000)
            (project.folder.parent / "next").replace(project.folder / "data")
            if stop.wait(0.01):
                return

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        done = subprocess.run(
            [PROGRAM, "submit", project.folder], env=project.cluster.variables, capture_output=True, text=True
        )
    finally:
        stop.set()
        writer.join()
    if done.returncode:
        assert "error: files keep changing during the upload" in done.stderr
    else:
        text = (project.out / "data").read_text()
        assert text == text[:8] * 100_000
    project.submit()
    assert (project.out / "data").read_text() == project.read("data")
