"""`orch run`, and the files that a debugger, a profile and an editor need."""

import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.driver import PROGRAM
from tests.support.project import prints, run

GENERATED = """
add_custom_command(OUTPUT made.c made.h COMMAND sh ${CMAKE_SOURCE_DIR}/make.sh)
add_library(made SHARED made.c)
set_target_properties(made PROPERTIES LIBRARY_OUTPUT_DIRECTORY lib)
target_include_directories(made PUBLIC ${CMAKE_BINARY_DIR})
target_link_libraries(app made)
"""
GENERATOR = """
echo 'int made(int given);' > made.h
printf 'int made(int given) {\\n  return given + 40;\\n}\\n' > made.c
"""


def with_generated(project, body=""):
    project.program(prints("made(2)", "made.h"), GENERATED + body)
    project.write("make.sh", GENERATOR)


def test_it_gets_arguments_the_folder_and_its_libraries_and_exits_as_the_program_did(either_project):
    project = either_project
    with_generated(project, 'target_compile_definitions(app PRIVATE DATA="${CMAKE_SOURCE_DIR}/data.txt")')
    project.write("data.txt", "d")
    project.write("sub/here.txt", "h")
    text = """
    #include <stdio.h>
    #include <stdlib.h>
    #include "made.h"
    int main(int count, char **words) {
      if (count == 1) abort();
      printf("%s %c%c", words[1], fgetc(fopen(DATA, "r")), fgetc(fopen("here.txt", "r")));
      return made(count);
    }
    """
    project.write("main.c", text)
    result = project.cluster.run("run", "app", "--", "--json", cwd=project.folder / "sub")
    assert (result.status, result.stdout) == (42, "--json dh"), result.stderr
    assert project.orch("run", "app").status == 128 + signal.SIGABRT
    assert "made is not a program" in project.orch("run", "made").stderr


def test_it_has_the_terminal_and_its_interrupt(project):
    text = """
    #include <signal.h>
    #include <stdio.h>
    #include <unistd.h>
    static void leave(int number) { _exit(7); }
    int main(void) { signal(SIGINT, leave); printf("terminal %d\\n", isatty(0) && isatty(1));
      for (;;) pause(); }
    """
    project.program(text)
    outer, inner = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    argv = ["setsid", "--ctty", "--wait", PROGRAM, "run", "app"]
    with subprocess.Popen(argv, cwd=project.folder, env=project.cluster.variables, **streams) as process:
        os.close(inner)
        seen = b""
        while b"terminal 1" not in seen:
            seen += os.read(outer, 4096)
        os.write(outer, b"\x03")
        assert process.wait() == 7
    os.close(outer)


def test_a_program_of_make(project):
    project.write("Makefile", "app: main.o\n\tcc -o app main.o\n")
    project.write("main.c", prints("5"))
    project.config('command = "make"')
    assert project.orch("run", "app").stdout == "5"
    (row,) = json.loads((project.out / "compile_commands.json").read_text())
    assert (row["directory"], row["file"]) == (str(project.folder), f"{project.folder}/main.c")


@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_gdb_finds_generated_sources_and_split_dwarf(far_project, network, sandbox):
    network.coordinator()
    network.worker("w1")
    with_generated(far_project)
    orders = "set breakpoint pending on\nbreak made\nrun\nprint given\nup\ninfo source\n"
    done = subprocess.run(
        [PROGRAM, "run", "app", "--config", "debug", "--gdb", "-DCMAKE_C_FLAGS=-gsplit-dwarf"],
        cwd=far_project.folder,
        env=far_project.cluster.variables | {"ORCH_SANDBOX": sandbox},
        input=orders,
        capture_output=True,
        text=True,
    )
    for expected in (
        "return given + 40;",
        "$1 = 2",
        'printf("%d", made(2))',
        f"in {far_project.folder}/main.c",
    ):
        assert expected in done.stdout, done.stdout + done.stderr


def test_coverage_lands_where_gcovr_finds_it_and_starts_anew_after_an_edit(project):
    project.program("int main(int n, char **w) {\n  if (n > 1)\n    return 0;\n  return n - 1;\n}\n")
    flags = ("run", "app", "--config", "debug", "-DCMAKE_C_FLAGS=--coverage")

    def covered():
        return run("gcovr", "--csv", "-", "dist/debug", cwd=project.folder).splitlines()[1].split(",")[:3]

    project.orch(*flags)
    assert covered() == ["main.c", "4", "3"]
    project.orch(*flags, "--", "more")
    assert covered() == ["main.c", "4", "4"]
    project.edit("main.c", "n > 1", "n > 1 && w")
    assert "profil" not in project.orch(*flags).stderr
    assert covered() == ["main.c", "4", "3"]


def test_a_profile_lands_where_the_compiler_finds_it(project):
    project.program(prints("1"))
    use = f"-DCMAKE_C_FLAGS=-Werror=missing-profile -fprofile-use={project.out}/.orch/profile"
    assert project.orch("run", "app", "-DCMAKE_C_FLAGS=-fprofile-generate").stdout == "1"
    project.edit("CMakeLists.txt", "project(test C)", "set(CMAKE_C_COMPILER_WORKS ON)\nproject(test C)")
    assert project.built(use) == "1"
    run("rm", "-r", *(project.out / ".orch/profile").iterdir())
    assert "profile count data file not found" in project.fail(use).stderr


def check_with_clangd(project, source):
    argv = ["clangd", f"--check={source}", f"--compile-commands-dir={project.out}", "--tweaks="]
    done = subprocess.run(argv, cwd=project.folder, capture_output=True, text=True)
    assert "Compile command from CDB" in done.stderr
    assert done.returncode == 0, done.stderr


def test_clangd_finds_generated_headers_of_a_remote_build_that_failed(far_project, network):
    project = far_project
    network.coordinator()
    network.worker("w1")
    with_generated(
        project, "configure_file(beside.in ${CMAKE_SOURCE_DIR}/beside.h)\ntarget_sources(app PRIVATE bad.c)"
    )
    project.write("beside.in", "#define TWO 2\n")
    project.write("main.c", prints("made(TWO)", "made.h", "beside.h"))
    project.write("bad.c", "#error\n")
    project.fail()
    text = (project.out / "compile_commands.json").read_text()
    assert "/orch/" not in text.replace("/.orch/", "")
    assert str(network.folder) not in text
    check_with_clangd(project, "main.c")


def test_clangd_works_by_each_way_in(any_project):
    project = any_project
    project.program(
        prints("VALUE", "value.h"),
        "configure_file(value.in value.h)\ninclude_directories(${CMAKE_BINARY_DIR})",
    )
    project.write("value.in", "#define VALUE 1\n")
    project.submit()
    check_with_clangd(project, "main.c")


def test_orchs_own_folder_follows_the_build_and_writes_through_no_symlink(project):
    link = "file(CREATE_LINK ${CMAKE_SOURCE_DIR}/own ${CMAKE_BINARY_DIR}/include SYMBOLIC)"
    project.program(prints("1"), f"{link}\ninclude_directories(${{CMAKE_BINARY_DIR}}/include)")
    project.write("own/a.h", "mine")
    project.submit()
    header = project.out / ".orch/build/include/a.h"
    assert header.read_text() == "mine"
    project.edit("CMakeLists.txt", link, 'file(WRITE ${CMAKE_BINARY_DIR}/include/a.h "made")')
    project.submit()
    assert (header.read_text(), project.read("own/a.h")) == ("made", "mine")
    header.unlink()
    project.submit()
    assert header.exists()
    project.program(prints("1"))
    project.submit()
    assert not header.parent.exists()
