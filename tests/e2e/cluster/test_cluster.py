"""A coordinator and workers that share nothing but the network."""

import os
import re
import shutil
import signal
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.machines import wait_until
from tests.support.project import Project, compiles, is_gone, prints, run, slow_sources, without_nvcc


def objects(home):
    return {path.name: path.read_bytes() for path in home.glob("*/workspaces/*/root/build/**/*.cc.o")}


@pytest.mark.long
def test_the_example_builds_on_a_cpu_worker_and_a_cuda_worker(network, example, tmp_path):
    wheels, example = network.folder / "coordinator/wheels", Project(example.folder, network.client)
    run(sys.executable, "-m", "pip", "download", "--quiet", "--dest", wheels, "pybind11")
    coordinator = network.coordinator(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(wheels))
    assert "with TLS" in coordinator.log
    no_python_headers = ["--tmpfs", sysconfig.get_path("include")]
    cpu = network.worker("cpu", "--slots", "1", mounts=[*without_nvcc(), *no_python_headers])
    network.worker("gpu", "--slots", "1", mounts=no_python_headers)
    assert {name: worker["cuda"] for name, worker in network.workers().items()} == {"cpu": False, "gpu": True}

    result = example.submit("--config", "gpu-linux")
    assert (result.json["workers"].keys(), result.json["local_compiles"]) == ({"cpu", "gpu"}, 0)
    assert [(job["worker"], job["outcome"]) for job in compiles(example) if job["step"].endswith(".cu")] == [
        ("gpu", "ran")
    ] * 2
    assert "warning" not in result.stderr
    assert run(
        sys.executable, "-B", "-m", "tensorops.selftest", cwd=example.folder / "dist/gpu-linux"
    ).startswith("ok")

    made, by_cpu = (
        objects(coordinator.folder / "home"),
        {job["step"] for job in compiles(example) if job["worker"] == "cpu"},
    )
    cpu.stop()
    example.append("include/tensorops/ops.h", "#define UNUSED\n")
    example.submit("--config", "gpu-linux")
    assert {job["outcome"] for job in compiles(example) if job["step"] in by_cpu} == {"cached"}

    alone = example.submit("--config", "gpu-linux", "--clean", "--no-cache")
    assert ([job["worker"] for job in compiles(example)], alone.steps("compile").ran) == (["gpu"] * 61, 61)
    assert len(made) == 59
    assert objects(coordinator.folder / "home") == made


def test_workers_whose_headers_or_compiler_differ_contribute_nothing(network, far_project, tmp_path):
    project = far_project
    network.coordinator("--worker-wait", "5")
    compiler = run("gcc", "-print-prog-name=cc1plus").strip()
    for name, original in (("header", "/usr/include/stdio.h"), ("compiler", compiler)):
        altered = Path(shutil.copy(original, tmp_path / name))
        altered.write_bytes(altered.read_bytes() + b"\n/* altered */\n")
        network.worker(name, "--slots", "1", mounts=["--ro-bind", altered, original])
    network.worker("lacking", "--slots", "1", mounts=["--tmpfs", "/usr/include/c++"])
    project.cmake("file(GLOB all *.cc)\nadd_executable(app ${all})", "CXX")
    project.write("main.cc", prints("7", "cstdio"))
    for number in range(7):
        project.write(f"{number}.cc", f"#include <cstdio>\nint value_{number};")

    printed = project.fail(status=3).stderr
    assert "Waiting up to 5 s" in printed
    assert re.search(r"no worker can compile \w+\.cc\n  needs     c\+\+ \d", printed)
    assert f"  compiler  its {compiler} differs from the coordinator's" in printed

    network.worker("sound", "--slots", "1")
    result = project.submit()
    assert (result.json["workers"], project.output()) == ({"sound": 8}, "7")
    listed = project.orch("workers").stdout
    assert re.search(r"header differs for c\+\+ [\d.]+: its /usr/include/stdio.h differs", listed)
    assert re.search(r"compiler differs .*cc1plus", listed)
    assert re.search(r"lacking differs .*cstdio", listed)
    assert "sound differs" not in listed
    assert project.orch("doctor").stdout.count("pin `toolchain`") >= 3


def test_a_worker_that_would_find_another_assembler_is_refused(network, far_project, tmp_path):
    network.coordinator("--worker-wait", "2", PATH=f"/usr/local/sbin:{network.client.variables['PATH']}")
    (tmp_path / "extra").mkdir()
    shutil.copy(shutil.which("as"), tmp_path / "extra/as")
    network.worker("extra", "--slots", "1", mounts=["--ro-bind", tmp_path / "extra", "/usr/local/sbin"])
    far_project.program(prints("1"))
    assert "it has /usr/local/sbin/as, which the coordinator lacks" in far_project.fail(status=3).stderr


def test_a_system_header_that_was_only_probed_must_agree_too(network, far_project, tmp_path):
    network.coordinator()
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/only_here.h").touch()
    network.worker("a-extra", "--slots", "1", mounts=["--ro-bind", tmp_path / "extra", "/usr/local/include"])
    network.worker("sound", "--slots", "1")
    far_project.program(
        prints("V", "#if __has_include(<only_here.h>)", "#define V 1", "#else", "#define V 0", "#endif")
    )
    assert "which the coordinator lacks" in far_project.submit().stderr
    assert far_project.output() == "0"


def test_a_compile_error_on_a_worker_is_the_projects_fault(network, far_project):
    network.coordinator()
    network.worker("one")
    for text, words in (
        (prints("undeclared"), "undeclared"),
        (prints("1", "absent.h"), "absent.h: No such file"),
    ):
        far_project.program(text)
        printed = far_project.fail().stderr
        assert f"{far_project.folder}/main.c:" in printed
        assert words in printed
    assert network.workers()["one"]["differences"] == []


def test_headers_from_outside_the_tree_reach_a_worker_once(network, far_project):
    coordinator = network.coordinator()
    worker, outside = network.worker("one"), coordinator.folder / "library"
    outside.mkdir()
    (outside / "noise.h").write_text(f"/* {os.urandom(500_000).hex()} */")
    far_project.program(
        "#include <noise.h>\n" + prints("V", "#include <v.h>"),
        "target_include_directories(app PRIVATE ${DIR})",
    )
    for value in "12":
        (outside / "v.h").write_text(f"#define V {value}\n")
        before = worker.received()
        assert far_project.built(f"-DDIR={outside}") == value
    assert worker.received() - before < 100_000 < before


@pytest.mark.long
def test_a_gpu_worker_gets_cuda_first_and_native_is_its_device(network, far_project, tmp_path):
    """The device is a fake: a script named nvidia-smi."""
    project = far_project
    network.coordinator()
    network.worker("a-toolkit", "--slots", "2")
    project.cmake("add_library(k k.cu)", "CUDA")
    project.write("k.cu", "__global__ void k() {}")
    result = project.fail("-DCMAKE_CUDA_ARCHITECTURES=native", status=2)
    assert "cuda-archs" in result.stderr
    assert result.steps("configure").ran == 0

    fake = network.folder / "gpu/bin/nvidia-smi"
    fake.parent.mkdir(parents=True)
    fake.write_text("#!/bin/sh\necho 'GPU-1a, Fake GPU, 8.6'\n")
    fake.chmod(0o755)
    network.worker("gpu", "--slots", "1", PATH=f"{fake.parent}:{os.environ['PATH']}")
    assert network.workers()["gpu"]["gpus"] == ["Fake GPU"]
    for flags in (
        ["-DCMAKE_CUDA_ARCHITECTURES=native"],
        ["-DCMAKE_CUDA_ARCHITECTURES=OFF", "-DCMAKE_CUDA_FLAGS=-arch=native"],
    ):
        assert project.submit(*flags).json["workers"] == {"gpu": 1}
        assert re.findall(r"sm_\d+", run("cuobjdump", "--list-elf", project.out / "libk.a")) == ["sm_86"]


def test_march_native_is_the_coordinators_cpu(network, far_project):
    network.coordinator()
    network.worker("one")
    far_project.program(
        prints("1"), "target_compile_options(app PRIVATE -march=native -frecord-gcc-switches)"
    )
    result = far_project.submit()
    assert result.json["workers"] == {"one": 1}
    target = re.search(
        r"-march=(\S+)", run("sh", "-c", "gcc -march=native -E -v - </dev/null 2>&1 | grep cc1")
    )[0]
    assert f"the coordinator's CPU: {target}" in result.stderr
    assert target.encode() in (far_project.out / "app").read_bytes()


def test_a_worker_that_joins_gets_work_and_one_that_drains_finishes_its_own(network, far_project):
    project = far_project
    network.coordinator()
    first = network.worker("first", "--slots", "1")
    slow_sources(project, 24)
    project.orch("submit", "--detach")
    wait_until(lambda: network.workers()["first"]["running"])
    network.worker("second", "--slots", "2")
    first.program().send_signal(signal.SIGTERM)
    assert first.process.wait(60) == 0
    assert project.orch("watch", "--json").json["workers"].keys() == {"first", "second"}
    assert [job["outcome"] for job in compiles(project)] == ["ran"] * 25
    assert network.workers().keys() == {"second"}


def test_ctrl_c_reaches_the_coordinator_alone_and_stops_all_of_it(network):
    coordinator = network.coordinator(isolated=False)
    program = coordinator.program()
    children = program.children(recursive=True)
    assert children
    assert os.getpgid(program.pid) not in {os.getpgid(child.pid) for child in children}
    program.send_signal(signal.SIGINT)
    assert coordinator.process.wait(60) == 0
    assert all(map(is_gone, children))


def test_a_small_build_is_not_stuck_behind_a_large_one(network, far_project, tmp_path):
    network.coordinator()
    network.worker("one", "--slots", "1")
    slow_sources(far_project, 400)
    far_project.orch("submit", "--detach")
    wait_until(lambda: network.workers()["one"]["running"])
    small = Project(tmp_path / "small", network.client)
    small.program(prints("2"))
    assert small.built() == "2"
    assert far_project.orch("cancel", "--json").json["state"] == "cancelled"


@pytest.mark.long
def test_a_workers_disk_stays_under_its_cap(network, tmp_path):
    network.coordinator()
    worker = network.worker("one", "--disk", "3M")
    projects = [Project(tmp_path / str(number), network.client) for number in range(4)]
    for project in [*projects, projects[0]]:
        project.program(prints("5") + f"int _{os.urandom(4).hex()};")
        if not (project.folder / "data").exists():
            (project.folder / "data").write_bytes(os.urandom(1 << 20))
        assert project.built() == "5"
    wait_until(lambda: int(run("du", "-sb", worker.folder / "home").split()[0]) < (3 << 20) + 300 * 4096)
