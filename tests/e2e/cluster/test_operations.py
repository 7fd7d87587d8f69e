"""Frozen parts, full disks and the limits of the machine."""

import os
import resource
import signal
import subprocess
import zipfile

import pytest
import redis

from orchestrator.host import programs
from tests.e2e.caching.test_caches import tiers
from tests.support import servers
from tests.support.driver import PROGRAM, Driver
from tests.support.extension import configure
from tests.support.machines import wait_until
from tests.support.project import Project, compiles, is_gone, launcher, many_sources, prints, run


def test_the_disk_cap_counts_what_small_files_really_take(lone_project):
    lone_project.cmake("", "NONE")
    for number in range(2000):
        lone_project.write(f"many/{number}/file", str(number))
    lone_project.submit()
    kinds = lone_project.orch("cache", "stats", "--json").json["kinds"]
    state = lone_project.cluster.home / "cluster/coordinator"
    used = int(run("du", "-scB1", state / "blobs", state / "workspaces").split()[-2])
    assert 0.9 * used < sum(each["bytes"] for each in kinds.values()) < 1.1 * used


@pytest.mark.parametrize("kind", ["without MEMORY USAGE", "a cluster"])
def test_sccaches_store_serves_and_keeps_its_cap_on_other_kinds_of_redis(lone_project, tmp_path, kind):
    project, ports = lone_project, [servers.free_port() for _ in range(4)]
    project.cluster.variables["ORCH_CACHE"] = f"redis://127.0.0.1:{ports[0]}"

    def server(port, bus):
        flags = ["--cluster-enabled", "yes", "--cluster-port", str(bus)]
        flags += ["--cluster-config-file", tmp_path / str(port)]
        return servers.redis(port, *(flags if kind == "a cluster" else ["--rename-command", "MEMORY", ""]))

    one, two = (redis.Redis("127.0.0.1", port) for port in ports[::2])
    with server(*ports[:2]), server(*ports[2:]), one, two:
        if kind == "a cluster":
            one.execute_command("CLUSTER", "ADDSLOTS", *range(8192))
            two.execute_command("CLUSTER", "ADDSLOTS", *range(8192, 16384))
            one.execute_command("CLUSTER", "MEET", "127.0.0.1", *ports[2:])
            wait_until(lambda: all(each.cluster("info")["cluster_state"] == "ok" for each in (one, two)))
        many_sources(project, 11)
        project.submit()
        project.orch("cache", "prune", "--actions")
        assert tiers(project.submit("--clean")) == (0, 12, 0)
        assert project.orch("cache", "stats", "--json").json["sccache"]["bytes"] > 2048
        project.orch("stop")
        project.orch("cache", "prune", ORCH_CACHE_SIZE="2K")
        assert 0 < one.dbsize() + two.dbsize() < 12


def test_a_frozen_broker_is_named_and_replaced(lone_project):
    project = lone_project
    project.program(prints("1"))
    project.submit()
    family = project.cluster.daemon().children(recursive=True)
    (broker,) = (each for each in family if each.name() == "redis-server" and each.cwd().endswith("broker"))
    broker.suspend()
    project.write("main.c", prints("2"))
    assert "held up: the broker cannot be reached" in project.submit().stderr
    assert (project.output(), is_gone(broker)) == ("2", True)


def test_stop_ends_a_frozen_cluster(lone_project):
    daemon = lone_project.cluster.daemon()
    family = [daemon, *daemon.children(recursive=True)]
    for each in family:
        each.send_signal(signal.SIGSTOP)
    assert lone_project.orch("stop").status == 0
    assert all(map(is_gone, family))


@pytest.mark.parametrize("megabytes", [24, 100], ids=["with no reserve", "with one"])
def test_prune_starts_on_a_full_disk(tmp_path, megabytes):
    """The cluster's home is a real, small file system."""
    home, bwrap = tmp_path / "home", programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
    project = Project(tmp_path / "project", None)
    project.program(prints("6"))
    (project.folder / "data").write_bytes(os.urandom(5 << 20))
    script = f"""
        {PROGRAM} submit && {PROGRAM} stop && ! cat /dev/zero > {home}/filling && {PROGRAM} cache prune --all
        status=$?; {PROGRAM} stop; df --output=avail -BM {home}; exit $status"""
    small = ["--dev-bind", "/", "/", "--unshare-user", "--size", str(megabytes << 20), "--tmpfs", home]
    argv, variables = [bwrap, *small, "sh", "-c", script], Driver(home).variables
    done = subprocess.run(argv, cwd=project.folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1][:-1]) >= 9


def test_the_limit_on_open_files_is_raised(tmp_path):
    with Driver(tmp_path / "home", under=["prlimit", "--nofile=256:4096"]) as orch:
        daemon = orch.daemon()
        family = [daemon, *daemon.children(recursive=True)]
        assert min(each.rlimit(resource.RLIMIT_NOFILE)[0] for each in family) == 4096


def test_tmp_is_counted_as_memory_on_a_worker_and_lies_on_the_disk_for_a_generator(project, tmp_path):
    project.program(prints("1"), "add_custom_target(kind ALL COMMAND stat -f -c on-%T /tmp)")
    launcher(project, "head -c 200M /dev/zero > /tmp/large; sleep 0.5")
    assert run("stat", "-f", "-c", "on-%T", tmp_path) in project.submit().stderr
    assert compiles(project)[0]["memory"] > 200 << 20


def test_a_clean_build_takes_newer_releases_of_what_is_not_pinned(lone_project, tmp_path):
    project, index = lone_project, tmp_path / "index"
    index.mkdir()

    def release(version):
        with zipfile.ZipFile(index / f"moving-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("moving.py", f"print('release {version}')")
            for name, text in (
                ("METADATA", f"Metadata-Version: 2.1\nName: moving\nVersion: {version}\n"),
                ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
                ("RECORD", ""),
            ):
                wheel.writestr(f"moving-{version}.dist-info/{name}", text)

    project.cluster.variables.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(index))
    project.cmake("add_custom_target(show ALL COMMAND python -m moving)", "NONE")
    project.write("stage/demo.py", "")
    check = 'verify = { requires = ["moving"], run = "python -m moving" }'
    configure(project, f'requires = ["moving"]\npackage.from = "src/stage"\n{check}')
    release(1)
    assert project.submit().stderr.count("release 1") == 2
    assert "Making a Python" not in project.submit("--clean").stderr
    release(2)
    assert project.submit("--clean").stderr.count("release 2") == 2
    assert project.copy(tmp_path / "other").submit().stderr.count("release 2") == 2


def test_with_no_sandbox_git_finds_no_repository_above_orchs_state(lone_project, tmp_path):
    project = lone_project
    project.cluster.variables.update(ORCH_SANDBOX="off", ORCH_HOME=str(tmp_path / "repository/home"))
    Project(tmp_path / "repository", None).commit()
    ask = "execute_process(COMMAND git rev-parse HEAD RESULT_VARIABLE status)"
    project.program(prints("V"), f"{ask}\nadd_compile_definitions(V=${{status}})")
    assert project.built() == "128"
