"""Workers, Redis and the coordinator fail in the middle of a build."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from orchestrator.host import programs
from orchestrator.wire.broker import queue_of
from tests.support import servers
from tests.support.driver import PROGRAM, Driver
from tests.support.machines import Machine, wait_until
from tests.support.project import Project, compiles, launcher, many_sources, prints, slow_sources


def outcomes(project):
    return [job["outcome"] for job in compiles(project)]


def started(project):
    """A client that follows the build."""
    argv = [PROGRAM, "submit", "--json", project.folder]
    return subprocess.Popen(
        argv, env=project.cluster.variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def has_compiled(project, count):
    status = project.orch("status", "--json")
    return not status.status and status.json["steps"]["compile"]["ran"] >= count


@pytest.mark.parametrize("fault", [pytest.param(signal.SIGKILL, marks=pytest.mark.long), signal.SIGSTOP])
def test_the_jobs_of_a_killed_or_frozen_worker_run_elsewhere(network, far_project, fault):
    network.coordinator("--lease", "3")
    victim = network.worker("victim", "--slots", "1")
    network.worker("other", "--slots", "1")
    slow_sources(far_project, 8)
    far_project.orch("submit", "--detach")
    wait_until(lambda: network.workers()["victim"]["running"])
    victim.program().send_signal(fault)
    result = far_project.orch("watch", "--json")
    assert (result.status, result.json["faults"]["lost"] > 0) == (0, True)
    assert "error" not in result.stderr
    if fault is signal.SIGSTOP:
        victim.program().send_signal(signal.SIGCONT)
        wait_until(lambda: "victim" in network.workers())
    assert outcomes(far_project).count("ran") == 9


def test_a_compile_that_outlasts_many_leases_runs_once(network, far_project):
    network.coordinator("--lease", "3")
    network.worker("one")
    slow_sources(far_project, 0, seconds=10)
    assert far_project.built() == "1"
    assert outcomes(far_project) == ["ran"]


def test_a_job_whose_message_is_lost_is_offered_again(network, far_project):
    """Fault injection: another client waits on the queue first, and Redis serves that one."""
    port = servers.free_port()
    with (
        servers.redis(port),
        redis.Redis(port=port, socket_timeout=None) as thief,
        ThreadPoolExecutor() as pool,
    ):
        network.coordinator(f"--broker=redis://127.0.0.1:{port}", isolated=False)
        stolen = pool.submit(thief.brpop, [queue_of("one")], 120)
        network.worker("one")
        far_project.program(prints("1"))
        assert (far_project.built(), outcomes(far_project)) == ("1", ["ran"])
        assert stolen.result()


def test_a_build_outlasts_redis_and_a_killed_coordinator_and_repeats_nothing(network, far_project):
    project, coordinator, tokens = far_project, network.coordinator(), dict(network.tokens)
    network.worker("one", "--slots", "1")
    slow_sources(project, 15)
    client = started(project)
    wait_until(lambda: has_compiled(project, 1))
    stores = [
        each for each in coordinator.program().children(recursive=True) if each.name() == "redis-server"
    ]
    assert len(stores) == 2
    for server in stores:
        server.kill()
    wait_until(lambda: has_compiled(project, 5))
    coordinator.program().kill()
    coordinator.process.wait()
    network.coordinator()
    output, printed = client.communicate()
    assert (client.returncode, project.output(), network.tokens) == (0, "1", tokens), printed
    assert "The coordinator has restarted" in printed
    result = json.loads(output)
    assert (result["faults"]["restarts"], result["steps"]["compile"]["ran"]) == (1, 16)
    assert outcomes(project).count("ran") == 16


@pytest.mark.long
def test_a_stopped_coordinator_keeps_its_builds(network, far_project):
    coordinator = network.coordinator(isolated=False)
    far_project.program(prints("3"))
    id = far_project.orch("submit", "--detach").stdout.strip()
    coordinator.program().terminate()
    assert coordinator.process.wait(60) == 0
    network.coordinator(isolated=False)
    network.worker("one")
    assert far_project.orch("watch", id).status == 0
    assert far_project.orch("fetch", id).status == 0
    assert far_project.output() == "3"


def test_a_coordinator_waits_for_a_broker_that_is_starting_too_and_a_second_one_is_refused(tmp_path):
    port, variables = servers.free_port(), Driver(tmp_path / "home").variables
    argv = [PROGRAM, "coordinator", "--listen=127.0.0.1:0", f"--broker=redis://127.0.0.1:{port}"]
    coordinator = Machine(tmp_path / "machine", argv, variables)
    try:
        coordinator.expect("Trying for 30 s")
        with servers.redis(port):
            coordinator.expect("listens on")
            second = Driver(tmp_path / "home").run("coordinator", "--listen", "127.0.0.1:0")
            assert (second.status, "a coordinator already uses" in second.stderr) == (2, True)
    finally:
        coordinator.stop()


@pytest.mark.parametrize(
    "script",
    [
        "echo 'main.c:1:1: fatal error: error writing to /tmp/x.s: No space left on device'; exit 1",
        "echo 'cc: internal compiler error: Segmentation fault signal terminated program cc1'; exit 4",
    ],
    ids=["full disk", "broken compiler"],
)
def test_a_worker_that_fails_every_job_is_left_out(network, far_project, tmp_path, script):
    """Fault injection: a wrapper fails wherever it finds a marker."""
    network.coordinator()
    (tmp_path / "marked").mkdir()
    (tmp_path / "marked/marker").touch()
    network.worker("bad", "--slots", "1", mounts=["--ro-bind", tmp_path / "marked", "/usr/local/games"])
    network.worker("good", "--slots", "1")
    many_sources(far_project, 12)
    launcher(far_project, f"if [ -e /usr/local/games/marker ]; then {script}; fi; sleep 0.2")
    result = far_project.submit()
    assert (result.json["workers"], far_project.output()) == ({"good": 13}, "1")
    assert "warning: bad " in result.stderr
    assert 0 < outcomes(far_project).count("dropped") < 8


def test_a_full_disk_on_the_coordinator_is_named_and_spoils_nothing(tmp_path):
    """The cluster's home is a real file system of 24 MB."""
    home, bwrap = tmp_path / "home", programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
    project = Project(tmp_path / "project", None)
    project.program(prints("6"), "add_custom_target(fill ALL COMMAND sh ${CMAKE_SOURCE_DIR}/fill.sh)")
    project.write("fill.sh", "head -c 40000000 /dev/zero > filling")
    script = f"""
        {PROGRAM} submit --json > ../first.json 2> ../first.log
        echo > fill.sh; {PROGRAM} submit --audit-cache 1 --clean; status=$?
        {PROGRAM} stop; exit $status"""
    small = ["--dev-bind", "/", "/", "--unshare-user", "--size", str(24 << 20), "--tmpfs", home]
    done = subprocess.run(
        [bwrap, *small, "sh", "-c", script],
        cwd=project.folder,
        env=Driver(home).variables,
        capture_output=True,
        text=True,
    )
    error = json.loads((tmp_path / "first.json").read_text())["error"]
    assert (error["reason"], error["exit_status"]) == ("disk-full", 3), (tmp_path / "first.log").read_text()
    assert done.returncode == 0, done.stderr
    assert project.output() == "6"
