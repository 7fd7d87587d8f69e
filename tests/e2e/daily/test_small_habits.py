"""What someone who has used ninja expects of the command line."""

import subprocess

from tests.support.driver import PROGRAM
from tests.support.project import prints


def test_commands_work_from_a_subfolder_and_a_project_below_another_is_its_own(project):
    project.program(prints("1"), "add_subdirectory(part)")
    project.write("part/CMakeLists.txt", "")
    project.write("part/deep/file", "")
    project.write("example/CMakeLists.txt", "cmake_minimum_required(VERSION 3.20)\nproject(example NONE)")
    for folder, meant in (("part/deep", project.folder), ("example", project.folder / "example")):
        assert project.cluster.run("submit", "--json", cwd=project.folder / folder).json["checkout"] == str(
            meant
        )
    project.write("orch.toml", 'source = "example"')
    result = project.cluster.run("submit", "--json", cwd=project.folder / "example")
    assert result.json["checkout"] == str(project.folder)


def test_debug_extends_cpu_linux_and_a_variable_chooses_it(project):
    project.program(prints("V + KIND", "#ifdef NDEBUG\n#define KIND 0\n#else\n#define KIND 10\n#endif"))
    project.append("CMakeLists.txt", "add_compile_definitions(V=${V})")
    project.config("cmake.V = 2")
    assert project.orch("run", "app").stdout == "2"
    assert project.orch("run", "app", ORCH_CONFIG="debug").stdout == "12"
    project.append("orch.toml", "\n[config.debug]\ncmake.V = 3")
    assert project.orch("run", "app", "--config", "debug").stdout == "13"


def test_the_short_flags(project):
    project.program(prints("1"), "add_library(bad bad.c)\nadd_library(worse worse.c)")
    project.write("bad.c", "#error\n")
    project.write("worse.c", "#error\n")
    assert f"-D{project.mark}" in project.submit("-t", "app", "-v").stderr
    assert project.fail("-k").steps("compile").failed == 2


def test_the_cause_is_the_last_thing_on_the_screen(any_project):
    project = any_project
    project.program("int main(void) { return undeclared; }\n")
    last = project.fail().stderr.splitlines()[-8:]
    assert any("main.c:1:" in line and "undeclared" in line for line in last), last


def test_the_cause_is_last_under_setuptools_too(project):
    project.write(
        "setup.py", 'from setuptools import *\nsetup(name="a", ext_modules=[Extension("a", ["a.c"])])'
    )
    project.write("a.c", "int a = undeclared;\n")
    last = project.fail().stderr.splitlines()[-6:]
    assert any("a.c:1:" in line and "undeclared" in line for line in last), last


def test_a_generators_first_failure_shows_while_it_is_retried(project):
    script = "test $ORCH_ATTEMPT = 3 || { echo flake $ORCH_ATTEMPT; exit 1; }; touch made.h"
    project.write("make.sh", script)
    project.program(prints("1"), "add_custom_command(OUTPUT made.h COMMAND sh /orch/src/make.sh)")
    project.append("CMakeLists.txt", "target_sources(app PRIVATE made.h)")
    text = project.submit().stderr
    assert text.index("flake 1") < text.index("attempt 2 failed")
    assert "flake 2" not in text


def test_an_open_shell_does_not_hold_up_a_build(either_project):
    project = either_project
    project.program(prints("1"))
    project.submit()
    argv = [PROGRAM, "shell", "-c", "echo open; read line; ./app"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        argv, cwd=project.folder, env=project.cluster.variables, text=True, **pipes
    ) as shell:
        assert shell.stdout.readline() == "open\n"
        project.write("main.c", prints("2"))
        assert project.built("--clean") == "2"
        output, errors = shell.communicate("\n")
    if project.orch("cluster", "--json").json["sandbox"]:
        assert (shell.returncode, output) == (0, "1")
    else:
        assert "the shell has been ended" in errors
