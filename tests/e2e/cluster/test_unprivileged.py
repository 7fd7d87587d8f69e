"""Where user namespaces are blocked, as in a default container or on a hosted CI runner."""

import os
import sys
import sysconfig
import time

import pytest

from orchestrator.host import programs
from tests.e2e.packaging.test_verify import STAGED, configure, write_extension
from tests.support.driver import PROGRAM, Driver
from tests.support.machines import wait_until
from tests.support.project import Project, compiles, launcher, many_sources, prints, run


def as_an_ordinary_user():
    """Its namespace forbids further ones, and it cannot write the system."""
    bwrap = programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
    words = [bwrap, "--unshare-user", "--disable-userns", "--uid", "1000", "--ro-bind", "/", "/"]
    return [*words, "--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc", "--bind", "/tmp", "/tmp"]


@pytest.fixture
def containers(network):
    network.forbids_namespaces = True
    return network


@pytest.fixture
def bare(tmp_path, bare_cluster):
    return Project(tmp_path / "project", bare_cluster)


def counts(result, stage):
    return result.steps(stage).ran, result.steps(stage).cached


@pytest.mark.long
def test_a_second_checkout_of_the_cuda_example_compiles_nothing(example, tmp_path):
    path = os.pathsep.join([str(PROGRAM.parent), os.environ["PATH"]])
    variables = {"PATH": path, "XDG_CACHE_HOME": str(tmp_path / "cache"), "ORCH_ROOT": ""}
    with Driver(tmp_path / "home", variables, as_an_ordinary_user()) as orch:
        flags = ("--config", "gpu-linux", "--no-verify")
        first = orch.submit(example.folder, *flags)
        assert "No sandbox" in first.stderr
        second = orch.submit(example.copy(tmp_path / "second").folder, *flags)
        assert counts(second, "compile") == (0, first.steps("compile").ran)
        assert (second.steps("link").ran, second.steps("configure").ran) == (0, 0)
        wheels = [{each["sha256"] for each in result.json["artifacts"]} for result in (first, second)]
        assert wheels[0] == wheels[1]


@pytest.mark.long
def test_a_coordinator_and_two_workers_in_default_containers_build_the_cuda_example(containers, example):
    wheels, example = containers.folder / "coordinator/wheels", Project(example.folder, containers.client)
    run(sys.executable, "-m", "pip", "download", "--quiet", "--dest", wheels, "pybind11")
    assert "No sandbox" in containers.coordinator(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(wheels)).log
    for name in ("one", "two"):
        containers.worker(name, "--slots", "1")
    result = example.submit("--config", "gpu-linux")
    assert (result.json["workers"].keys(), result.json["local_compiles"]) == ({"one", "two"}, 0)
    out = example.folder / "dist/gpu-linux"
    assert run(sys.executable, "-B", "-m", "tensorops.selftest", cwd=out).startswith("ok")
    second = example.copy(example.folder.with_name("second")).submit("--config", "gpu-linux")
    assert counts(second, "compile") == (0, result.steps("compile").ran)


@pytest.mark.parametrize("has_sandbox", [False, True], ids=["container", "sandboxed"])
def test_a_worker_with_no_sandbox_follows_edits_and_checkouts(network, far_project, tmp_path, has_sandbox):
    project, network.forbids_namespaces = far_project, not has_sandbox
    network.coordinator()
    network.forbids_namespaces, network.has_own_root = True, has_sandbox
    network.worker("one", "--slots", "2")
    assert network.workers()["one"]["sandbox"] is False
    many_sources(project, 4)
    project.append("CMakeLists.txt", "target_include_directories(app PRIVATE first second)\n")
    project.write("main.c", prints("V", "v.h"))
    project.write("second/v.h", "#define V 1\n")
    first = project.submit()
    assert (first.json["workers"], project.output()) == ({"one": 5}, "1")
    assert "warning" not in first.stderr
    other = project.copy(tmp_path / "other")
    other.write("first/v.h", "#define V 2\n")
    assert other.built() == "2"
    project.write("second/v.h", "#define V 3\n")
    assert project.built() == "3"
    project.remove("second/v.h")
    assert "v.h: No such file" in project.fail().stderr

    project.write("second/v.h", "#define V 4\n")
    project.config('artifacts = ["build/app", "build/*.seen", "build/**/*.gcno"]')
    launcher(project, 'for last; do :; done; echo "$@" | grep -o "[a-z0-9]*[.]c " > "$$.seen"')
    project.append("CMakeLists.txt", "\ntarget_compile_options(app PRIVATE -ftest-coverage)")
    assert project.built() == "4"
    assert [len(list(project.out.rglob(pattern))) for pattern in ("*.seen", "*.gcno")] == [5, 5]


def test_an_ordinary_users_checkouts_share_a_kernel_and_doctor_prints_the_profile(project, tmp_path):
    project.cmake("add_executable(app main.c kernel.cu)", "C CUDA")
    project.write("main.c", prints("1"))
    project.write("kernel.cu", "static __global__ void kernel() {}\nvoid start() { kernel<<<1, 1>>>(); }\n")
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "ORCH_ROOT": ""}
    with Driver(tmp_path / "home", variables, as_an_ordinary_user()) as orch:
        assert "No sandbox" in orch.submit(project.folder).stderr
        second = orch.submit(project.copy(tmp_path / "second").folder)
        assert [counts(second, stage) for stage in ("configure", "compile", "link")] == [
            (0, 1),
            (0, 2),
            (0, 1),
        ]
        assert os.listdir(tmp_path / "cache/orch/root") == [".holder"]
        doctor = orch.run("doctor")
    assert (doctor.status, "flags=(unconfined)" in doctor.stdout) == (0, True)


def test_a_sandboxed_worker_serves_a_coordinator_that_has_none(containers, far_project):
    containers.coordinator()
    containers.forbids_namespaces = False
    containers.worker("one")
    far_project.program(prints("__FILE__", form="%s"))
    assert far_project.built() == f"{containers.folder}/coordinator/root/src/main.c"
    assert [job["worker"] for job in compiles(far_project)] == ["one"]


def test_a_worker_with_no_sandbox_must_have_the_same_folders_from_outside(containers, far_project):
    project, include = far_project, sysconfig.get_path("include")
    containers.coordinator("--worker-wait", "2")
    containers.worker("lacking", mounts=["--tmpfs", include])
    text = '#if __has_include("patchlevel.h")\n#define V 1\n#else\n#define V 0\n#endif\n'
    project.program(text + prints("V"), f"target_include_directories(app PRIVATE {include})")
    project.config(f'mounts = ["{include}"]')
    assert f"it lacks {include}/patchlevel.h" in project.fail(status=3).stderr
    containers.worker("sound")
    assert project.built() == "1"


def test_the_gpu_check_reaches_a_worker_with_no_sandbox(containers, far_project):
    """The device is a fake: an nvidia-smi that names one."""
    containers.coordinator()
    (fake := containers.folder / "gpu/bin/nvidia-smi").parent.mkdir(parents=True)
    fake.write_text("#!/bin/sh\necho 'GPU-1a, Fake GPU, 8.0'\n")
    fake.chmod(0o755)
    containers.worker("gpu", PATH=f"{fake.parent}:{os.environ['PATH']}")
    write_extension(far_project)
    configure(far_project, f"{STAGED}\nverify.gpu = \"python -c 'import demo' && echo on device\"")
    result = far_project.submit()
    assert (result.json["verify"]["gpu"], "on device\n" in result.stderr) == ("passed", True)


def test_landlock_keeps_a_builds_commands_from_tokens_keys_and_other_processes(containers, far_project):
    project, coordinator = far_project, containers.coordinator()
    worker, state = containers.worker("one"), coordinator.folder / "home/coordinator"
    files = f"/proc/[0-9]*/environ {state}/*.token {state}/identity.json {state}/*/*.conf"
    planted = f"{state}/planted {worker.folder}/home/workers/planted {coordinator.folder}/planted"
    script = (
        f"echo looking; env; cat {files} | tr '\\0' ' '; ln {state}/client.token x; cat x; touch {planted}"
    )
    project.write("look", f'#!/bin/sh\n({script}) 2>/dev/null; exec "$@"\n', executable=True)
    project.program(
        prints("1"),
        """
        set_target_properties(app PROPERTIES C_COMPILER_LAUNCHER ${CMAKE_SOURCE_DIR}/look)
        add_custom_target(look_here ALL COMMAND ${CMAKE_SOURCE_DIR}/look true)
        """,
    )
    project.config(f'mounts = ["{coordinator.folder}"]\ncluster-paths = ["{coordinator.folder}"]')
    printed = project.submit().stderr
    assert printed.count("looking\n") == 2
    assert [
        word for word in ("orch_c_", "orch_w_", "ORCH_TOKEN", "PRIVATE", "requirepass") if word in printed
    ] == []
    assert list(containers.folder.rglob("planted")) == []


def test_with_neither_a_sandbox_nor_landlock_a_role_starts_only_unconfined(network):
    """Fault injection: strace answers for a kernel that lacks Landlock."""
    call = "landlock_create_ruleset"
    lacking = ["strace", "-o/dev/null", f"--trace={call}", f"--inject={call}:error=ENOSYS"]
    orch = Driver(network.folder / "home", {"ORCH_SANDBOX": "off", "ORCH_TOKEN": "token"}, lacking)
    coordinator = ("coordinator", "--listen", "127.0.0.1:0", "--cache", "ftp://nowhere")
    for arguments in (coordinator, ("worker", "--coordinator", "127.0.0.1:1")):
        result = orch.run(*arguments)
        assert (result.status, "give --unconfined" in result.stderr) == (3, True), result.stderr
    went_on = orch.run(*coordinator, "--unconfined").stderr
    assert ("No sandbox" in went_on, "--unconfined" in went_on) == (True, False)


def test_a_step_that_writes_outside_the_workspace_runs_in_every_checkout(bare, tmp_path):
    def generator(name, also):
        bare.write(name, f"#!/bin/sh\n{also}\necho 'int {name};' > {name}.c\n", executable=True)
        command = f"${{CMAKE_SOURCE_DIR}}/{name}"
        return (
            f"add_custom_command(OUTPUT {name}.c COMMAND {command})\ntarget_sources(app PRIVATE {name}.c)\n"
        )

    log = tmp_path / "log"
    steps = generator("outside", f"echo ran > {log}") + generator("tidy", "rm `mktemp`")
    bare.program(prints("1"), steps)
    bare.submit()
    log.unlink()
    second = bare.copy(tmp_path / "second").submit()
    assert (counts(second, "codegen"), log.read_text()) == ((1, 1), "ran\n")


def test_builds_take_turns_and_each_sees_its_own_files(bare, tmp_path):
    gate = tmp_path / "gate"
    wait = (
        f'add_custom_target(wait ALL COMMAND sh -c "until test -e {gate}\\; do sleep 0.1\\; done" VERBATIM)'
    )
    bare.program(prints("1"), wait.replace("\\;", "$<SEMICOLON>"))
    other = Project(tmp_path / "other", bare.cluster)
    other.program(prints("2"))
    for project in (bare, other):
        project.orch("submit", "--detach")
    wait_until(lambda: "its turn" in (other.orch("status", "--json").json["waiting"] or ""))
    gate.touch()
    for project, output in ((bare, "1"), (other, "2")):
        project.orch("watch")
        project.orch("fetch")
        assert project.output() == output


def test_a_killed_cluster_gets_its_workspace_back_after_another_has_used_the_root(lone_project, tmp_path):
    project, gate = lone_project, tmp_path / "gate"
    project.cluster.variables.update(ORCH_SANDBOX="off", ORCH_ROOT=str(tmp_path / "root"))
    project.write(
        "wait", f"#!/bin/sh\ntouch {gate}.reached\nuntil test -e {gate}; do sleep 0.1; done\n", True
    )
    project.program(prints("1"), "add_custom_target(wait ALL COMMAND /orch/src/wait DEPENDS app)")
    project.edit("CMakeLists.txt", "/orch/src", "${CMAKE_SOURCE_DIR}")
    project.orch("submit", "--detach")
    wait_until(gate.with_suffix(".reached").exists)
    time.sleep(1)  # for the records of its steps to be stored
    project.cluster.daemon().kill()
    with Driver(
        tmp_path / "second", {**project.cluster.variables, "ORCH_HOME": str(tmp_path / "second")}
    ) as orch:
        other = Project(tmp_path / "other", orch)
        other.program(prints("2"))
        assert other.built() == "2"
    gate.touch()
    result = project.submit()
    assert (project.output(), result.steps("compile").current) == ("1", 1)


def test_a_root_with_the_users_files_is_refused_and_left_alone(lone_project, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (mine / "notes").write_text("mine")
    lone_project.program(prints("1"))
    result = lone_project.orch("submit", ORCH_SANDBOX="off", ORCH_ROOT=str(mine))
    assert (bool(result.status), "it holds other files" in result.stderr) == (True, True)
    assert os.listdir(mine) == ["notes"]


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_a_step_is_stopped_before_its_container_runs_out_of_memory(containers, far_project, role):
    """Fault injection: a fake control group, which is nearly full from the start."""
    project, group = far_project, containers.folder / role / "group"
    group.mkdir(parents=True)
    (group / "memory.max").write_text(str(8 << 30))
    (group / "memory.stat").write_text(f"anon {(8 << 30) - (100 << 20)}\nfile 0\n")
    limited = {role: ["--ro-bind", str(group), "/sys/fs/cgroup"]}
    containers.coordinator("--worker-wait", "2", mounts=limited.get("coordinator", ()))
    containers.worker("worker", mounts=limited.get("worker", ()))
    grow = f"{sys.executable} -c \"import time; held = bytearray(b'x') * (200 << 20); time.sleep(100)\""
    project.program(prints("1"))
    project.config("codegen.attempts = 1")
    if role == "worker":
        launcher(project, grow)
    else:
        project.write("grow", f"#!/bin/sh\n{grow}\n", executable=True)
        project.append("CMakeLists.txt", "add_custom_target(grow ALL COMMAND ${CMAKE_SOURCE_DIR}/grow)")
    failed = project.orch("submit").stderr
    assert ("it was stopped there" if role == "worker" else "about to run out of memory") in failed
