"""Looking into a build: a dry run before it, and `orch shell` and `orch fetch --path` after it."""

import os
import pty
import subprocess

import pytest

from tests.support.driver import PROGRAM
from tests.support.extension import configure
from tests.support.machines import wait_until
from tests.support.project import prints, processes_naming, without_nvcc

GENERATED = """
add_custom_command(OUTPUT made.h COMMAND sh ${CMAKE_SOURCE_DIR}/make.sh DEPENDS make.sh)
target_sources(app PRIVATE made.h other.c)
target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
"""


def generating(project, script):
    project.program(prints("V", "made.h"), GENERATED)
    project.write("other.c", "int other;\n")
    project.write("make.sh", script)


def shell(project, *arguments, **options):
    return subprocess.Popen(
        [PROGRAM, "shell", *arguments], cwd=project.folder, env=project.cluster.variables, **options
    )


def ask(project, *arguments, typed=b""):
    process = shell(
        project, *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    return *(text.decode() for text in process.communicate(typed)), process.returncode


def to_run(result):
    return {stage: counts["ran"] for stage, counts in result.json["plan"]["steps"].items()}


def test_a_dry_run_tells_what_would_run_and_runs_none_of_it(project):
    generating(project, "echo '#define V 1' > made.h")
    planned = project.submit("--dry-run")
    plan = planned.json["plan"]
    assert to_run(planned) == {"codegen": 1, "compile": 2, "link": 1}
    assert (planned.json["workers"], planned.steps("codegen").ran, project.out.exists()) == ({}, 0, False)
    assert sorted(each["examples"] for each in plan["on_coordinator"]) == [["build/app"], ["build/made.h"]]
    assert ([(each["worker"], each["problem"]) for each in plan["workers"]], plan["seconds"] > 0) == (
        [("local", "")],
        True,
    )
    assert "local: yes" in planned.stderr
    assert "dry run" in project.orch("fetch").stderr

    assert project.submit().steps("configure").current == 1
    assert "No step would have to run" in project.submit("--dry-run").stderr
    project.append("other.c", "int more;\n")
    assert to_run(project.submit("--dry-run")) == {"codegen": 0, "compile": 1, "link": 1}


def test_a_dry_run_stops_a_command_at_its_first_build(project):
    project.program(prints("1"))
    configure(project, 'command = "cmake -B out; cmake --build out; touch ../build/after"')
    planned = project.submit("--dry-run")
    assert (to_run(planned), planned.json["plan"]["partial"]) == ({"compile": 1, "link": 1}, True)
    assert project.orch("fetch", "--path", "build/after").status == 2
    assert project.submit().steps("compile").ran == 1
    assert to_run(project.submit("--dry-run")) == {"configure": 0, "compile": 0, "link": 0}


def test_a_failed_generators_log_can_be_fetched_and_its_command_rerun(either_project):
    project = either_project
    generating(project, 'echo "no $REASON" > why.log; exit 7')
    configure(project, 'codegen.attempts = 1\nenv.REASON = "luck"')
    project.fail()
    logged = project.orch("logs").stdout
    assert "FAILED: codegen build/made.h on the coordinator (exit status 7)" in logged
    assert project.orch("fetch", "--path", "build/*.log", "--path", "src/main.c").status == 0
    assert ((project.out / "build/why.log").read_text(), (project.out / "src/main.c").exists()) == (
        "no luck\n",
        True,
    )
    for glob in ("build/nothing*", "../x", "/etc/passwd"):
        assert project.orch("fetch", "--path", glob).status == 2

    script = "".join(f"{line[2:]}\n" for line in logged.splitlines() if line.startswith("$ "))
    assert ask(project, typed=f"rm -f why.log\n{script}echo $? >&2; cat why.log; exit 5".encode()) == (
        "no luck\n",
        "7\n",
        5,
    )
    assert ask(project, "-c", "echo broken > ../src/other.c; rm build.ninja")[2] == 0
    project.write("make.sh", "echo '#define V 1' > made.h")
    assert project.built() == "1"
    assert project.orch("fetch", "--path", "build/*.log").status == 2


def test_a_shell_has_a_terminal_and_holds_up_no_build_and_ends_when_its_client_goes(project):
    project.program(prints("1"))
    project.submit()
    ours, theirs = pty.openpty()
    process, seen = shell(project, stdin=theirs, stdout=theirs, stderr=theirs), b""

    def enter(keys, awaited):
        nonlocal seen
        os.write(ours, keys.encode())
        while awaited.encode() not in seen:
            seen += os.read(ours, 4096)

    enter("", "(orch) ")
    enter("./app; tty > /dev/null && echo =$((6 * 7))\n", "1=42")
    # It starts no child, which could miss a ^C that comes just before its fork.
    enter(f"sh -c 'echo =$((7 * 7)); while :; do :; done' {project.mark}-first\n", "=49")
    enter("\x03", "^C")
    wait_until(lambda: not processes_naming(f"{project.mark}-first"))
    enter(f"sh -c 'echo =$((8 * 8)); sleep 600; :' {project.mark}-second\n", "=64")
    assert ask(project, "-c", "true")[1] == ""
    assert project.orch("fetch", "--path", "build/app").status == 0
    project.submit()
    assert processes_naming(f"{project.mark}-second")
    process.kill()
    process.wait()
    wait_until(lambda: not processes_naming(project.mark))


@pytest.mark.long
def test_they_work_on_a_remote_cluster(network, far_project):
    network.coordinator()
    network.worker("plain", mounts=without_nvcc())
    far_project.cmake("add_library(kernels kernel.cu host.c)", "C CUDA")
    far_project.write("kernel.cu", "__global__ void kernel() {}\n")
    far_project.write("host.c", "int x;\n")
    planned = far_project.submit("--dry-run", "-DCMAKE_CUDA_ARCHITECTURES=80-real;90-virtual")
    plan = planned.json["plan"]
    assert (planned.json["cuda_archs"], plan["seconds"]) == (["sm_80", "compute_90"], 0)
    assert [each["problem"] for each in plan["workers"]] == ["", "has no nvcc"]
    assert ask(far_project, "-c", "ls build.ninja") == ("build.ninja\n", "", 0)
    assert far_project.orch("fetch", "--path", "build/CMakeCache.txt").status == 0
