import json
import os
import shutil
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.driver import PROGRAM, Driver
from tests.support.machines import wait_until
from tests.support.project import ROOT, Project, compiles, is_gone, prints, run


def facts(project):
    return project.orch("cluster", "--json").json


def family(project):
    daemon = psutil.Process(facts(project)["pid"])
    return [daemon, *daemon.children(recursive=True)]


def test_the_cluster_is_private_and_stop_leaves_no_process(lone_project):
    project = lone_project
    project.program(prints("1"))
    assert not facts(project)["running"]
    id = project.submit().json["id"]
    processes, sockets = family(project), Path(facts(project)["address"].removeprefix("unix:")).parent
    assert sum(process.name() == "redis-server" for process in processes if not is_gone(process)) == 2
    ids = {process.pid for process in processes}
    assert not [connection for connection in psutil.net_connections("inet") if connection.pid in ids]
    assert {stat.S_IMODE(path.stat().st_mode) for path in (sockets, project.cluster.home / "cluster")} == {
        0o700
    }
    assert project.orch("stop", "--json").json == {"stopped": True}
    wait_until(lambda: all(map(is_gone, processes)))
    assert not sockets.exists()
    assert project.orch("stop", "--json").json == {"stopped": False}
    assert project.orch("status", "--json").json["id"] == id
    again = project.submit()
    assert [again.steps(stage).current for stage in ("configure", "compile", "link")] == [1, 1, 1]


def test_sccaches_store_outlives_the_cluster_and_a_damaged_one_is_dropped(lone_project):
    project = lone_project
    project.program(prints("1"))
    project.submit()
    project.orch("stop")
    project.append("main.c", "#define UNUSED\n")
    assert project.submit().steps("compile").cached == 1
    project.orch("stop")
    (project.cluster.home / "cluster/cache/dump.rdb").write_text("damaged")
    project.append("main.c", "#define ANOTHER\n")
    assert project.submit().steps("compile").ran == 1


def test_two_first_submits_share_one_cluster_in_a_home_of_any_length(tmp_path):
    with Driver(tmp_path / ("long name " * 20) / ("h:o,m$e" * 20)) as cluster:
        projects = [Project(tmp_path / name, cluster) for name in "12"]
        for project in projects:
            project.program(prints(project.folder.name))
        clients = [
            subprocess.Popen([PROGRAM, "submit", project.folder], env=cluster.variables)
            for project in projects
        ]
        assert [client.wait() for client in clients] == [0, 0]
        assert [project.output() for project in projects] == ["1", "2"]
        assert len(cluster.run("builds", "--json").json) == 2


def test_an_idle_cluster_stops_but_not_under_a_detached_build(lone_project):
    project = lone_project
    project.cmake("add_custom_target(slow ALL COMMAND sleep 6)", "NONE")
    project.orch("submit", "--detach", ORCH_IDLE_SECONDS="4")
    processes = family(project)
    wait_until(lambda: all(map(is_gone, processes)))
    assert project.orch("status", "--json").json["state"] == "succeeded"


def test_an_upgrade_restarts_the_cluster_once_its_builds_end(lone_project, tmp_path):
    project = lone_project
    for package in ("orchestrator", "workers"):
        shutil.copytree(ROOT / package, tmp_path / "new" / package)
    with open(tmp_path / "new/workers/jobs.py", "a") as file:
        file.write("# upgraded\n")
    project.cmake("add_custom_target(slow ALL COMMAND sleep 2)", "NONE")
    running, old = project.orch("submit", "--detach").stdout.strip(), facts(project)["pid"]
    assert "restarting" in project.submit(PYTHONPATH=str(tmp_path / "new")).stderr
    assert facts(project)["pid"] != old
    assert project.orch("status", running, "--json").json["state"] == "succeeded"
    assert "restarting" not in project.submit(PYTHONPATH=str(tmp_path / "new")).stderr


def test_a_killed_daemon_takes_its_processes_along_and_its_build_goes_on(lone_project):
    project = lone_project
    project.program(prints("4"), "add_custom_command(TARGET app POST_BUILD COMMAND sleep 600 || true)")
    client = subprocess.Popen(
        [PROGRAM, "submit", "--json", project.folder], env=project.cluster.variables, stdout=subprocess.PIPE
    )
    wait_until(lambda: sleeper(project))
    wait_until(lambda: compiles(project))  # Only a step whose end has been shown is sure to be kept.
    processes = family(project)
    processes[0].kill()
    wait_until(lambda: all(map(is_gone, processes)))
    wait_until(lambda: sleeper(project)).terminate()
    result = json.loads(client.communicate()[0])
    assert (result["state"], result["faults"]["restarts"], project.output()) == ("succeeded", 1, "4")
    assert [job["step"] for job in compiles(project)] == ["main.c"]


def sleeper(project):
    with suppress(psutil.Error):
        processes = family(project) if facts(project)["running"] else []
        return next((each for each in processes if each.cmdline() == ["sleep", "600"]), None)


def test_a_killed_worker_and_killed_redis_servers_come_back(lone_project):
    project = lone_project
    project.program(prints("1"))
    project.submit()
    for process in family(project)[0].children():
        process.children()[0].kill()
    project.write("main.c", prints("2"))
    assert project.built() == "2"


def test_a_cluster_whose_home_is_deleted_stops(lone_project):
    lone_project.orch("workers")
    processes = family(lone_project)
    home = lone_project.cluster.home
    shutil.rmtree(
        home.rename(home.with_name("gone")), ignore_errors=True
    )  # At once: it is still being written.
    wait_until(lambda: all(map(is_gone, processes)))


def test_a_sandbox_that_fails_gives_way_with_one_line(lone_project, tmp_path):
    """Fault injection: a fake bwrap that answers as one does where user namespaces are blocked."""
    project = lone_project
    fake = tmp_path / "fake/bin/bwrap"
    fake.parent.mkdir(parents=True)
    fake.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo bubblewrap 0.11.0\n'
        "echo bwrap: setting up uid map: Permission denied; exit 1\n"
    )
    fake.chmod(0o755)
    project.program(prints("9"))
    printed = project.submit(PATH=f"{fake.parent}:{project.cluster.variables['PATH']}").stderr
    (line,) = [line for line in printed.splitlines() if "No sandbox" in line]
    assert "uid map" in line
    assert "orch doctor" in line
    assert (project.output(), facts(project)["sandbox"]) == ("9", False)


def test_grpcurl_lists_the_services_and_reads_and_resumes_a_build(project):
    project.program(prints("1"))
    id = project.submit().json["id"]

    def call(*words, **request):
        data = ["-d", json.dumps(request)] * bool(request)
        return run("grpcurl", "-plaintext", *data, facts(project)["address"], *words)

    assert {"orch.v1.Builds", "orch.v1.Blobs", "grpc.health.v1.Health"} <= set(call("list").split())
    assert json.loads(call("orch.v1.Builds/Get", id=id))["state"] == "succeeded"
    assert json.loads(call("grpc.health.v1.Health/Check"))["status"] == "SERVING"
    assert json.loads(call("orch.v1.Builds/Watch", id=id, after=2))["events"][0]["number"] == "3"


def test_the_client_never_loads_celery():
    script = "import sys, orchestrator.cli.app as cli; cli.assemble(''); print(*sys.modules)"
    loaded = run(sys.executable, "-c", script, cwd=os.sep)
    assert {"celery", "redis", "pydantic"}.isdisjoint(loaded.split())
