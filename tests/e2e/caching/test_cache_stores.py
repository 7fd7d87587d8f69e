"""sccache's store: Redis, S3, and what happens when it or sccache fails."""

import os
import shutil
import signal

import pytest

from tests.e2e.caching.test_caches import tiers
from tests.support import servers
from tests.support.machines import wait_until
from tests.support.project import many_sources, prints

DOWN = "sccache's store does not answer"


def test_with_the_action_cache_emptied_sccache_serves_and_the_metrics_say_so(lone_project):
    project, address = lone_project, f"127.0.0.1:{servers.free_port()}"
    project.cluster.variables["ORCH_METRICS"] = address
    many_sources(project, 2)
    assert tiers(project.submit()) == (0, 0, 3)
    assert tiers(project.submit("--clean")) == (3, 0, 0)
    assert project.orch("cache", "prune", "--actions", "--json").json["removed"]["actions"]["count"] > 4
    project.remove("more/0.c")
    assert (tiers(project.submit("--clean")), project.output()) == ((0, 2, 0), "1")
    for tier, count in (("action-cache", 3), ("sccache", 2)):
        assert servers.metric(address, "orch_cache_hits_total", stage="compile", tier=tier) == count
    assert servers.metric(address, "orch_steps_total", stage="compile", outcome="cached") == 5
    assert servers.metric(address, "orch_builds_total", state="succeeded") == 3
    stats = project.orch("cache", "stats", "--json").json
    assert (stats["use"]["misses"], stats["sccache"]["count"]) == (3, 3)
    assert stats["use"]["saved_seconds"] > 0
    assert "5 hits of 8 (62.5%)" in project.orch("cache", "stats").stdout


def test_with_sccache_off_only_the_action_cache_serves(lone_project):
    project = lone_project
    project.cluster.variables["ORCH_CACHE"] = "Off"
    project.program(prints("1"))
    assert tiers(project.submit()) == (0, 0, 1)
    assert tiers(project.submit("--clean")) == (1, 0, 0)
    project.append("main.c", "#define UNUSED\n")
    assert (tiers(project.submit()), project.output()) == ((0, 0, 1), "1")
    assert project.orch("cache", "stats", "--json").json["sccache"]["count"] == 0
    assert "turned off" in project.orch("cache", "stats").stdout


def test_a_store_that_freezes_or_dies_costs_one_notice_and_is_used_again(lone_project):
    project, port = lone_project, servers.free_port()
    project.cluster.variables["ORCH_CACHE"] = f"redis://127.0.0.1:{port}"
    log = project.cluster.home / "cluster/log"
    with servers.redis(port) as server:
        many_sources(project, 3)
        project.submit()
        server.send_signal(signal.SIGSTOP)
        project.edit("main.c", '", 1', '", 2')
        result = project.submit("--clean", "--no-cache")
        assert (result.stderr.count(DOWN), project.output()) == (1, "2")
        server.send_signal(signal.SIGCONT)
        wait_until(lambda: "answers again" in log.read_text())
        project.append("more/0.c", "#define UNUSED\n")
        project.submit()
        project.append("more/0.c", "#define ANOTHER\n")
        assert tiers(project.submit()) == (0, 1, 0)
    result = project.submit("--clean", "--no-cache")
    assert (result.stderr.count(DOWN), tiers(result)) == (1, (0, 0, 4))


@pytest.mark.long
def test_s3_outlives_a_cluster_and_keeps_its_cap(lone_project, tmp_path):
    project, port = lone_project, servers.free_port()
    bucket = tmp_path / "s3/objects"
    bucket.mkdir(parents=True)
    project.cluster.variables.update(
        ORCH_CACHE=f"s3://objects/team?endpoint=http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="testkey",
        AWS_SECRET_ACCESS_KEY="secret",
    )
    rclone = [
        "rclone",
        "serve",
        "s3",
        "--addr",
        f"127.0.0.1:{port}",
        "--auth-key",
        "testkey,secret",
        bucket.parent,
    ]
    with servers.serving(rclone, port):
        many_sources(project, 2)
        project.submit()
        project.orch("stop")
        shutil.rmtree(project.cluster.home)
        assert (tiers(project.submit()), project.output()) == ((0, 3, 0), "1")
        sizes = [path.stat().st_size for path in (bucket / "team").rglob("*") if path.is_file()]
        project.orch("stop")
        pruned = project.orch("cache", "prune", "--json", ORCH_CACHE_SIZE=f"{(sum(sizes) - 9) / 1024:.3f}K")
        assert (len(sizes), pruned.json["removed"]["sccache"]["count"]) == (3, 1)


def test_an_sccache_that_returns_wrong_objects_is_found_out_once(lone_project, tmp_path):
    """Fault injection: this sccache writes the same object whatever it is asked to compile."""
    project, fake = lone_project, tmp_path / "fake/bin/sccache"
    fake.parent.mkdir(parents=True)
    fake.write_text(
        "#!/bin/sh\ncase $1 in --version) echo sccache 0.11.0;; --*) echo Redis: true;; *)\n"
        'while [ "$1" != -o ]; do shift; done; echo wrong > "$2";; esac\n'
    )
    fake.chmod(0o755)
    project.cluster.variables["PATH"] = os.pathsep.join([str(fake.parent), project.cluster.variables["PATH"]])
    many_sources(project, 3)
    project.write("main.c", prints("9"))
    result = project.submit()
    assert (result.stderr.count("This sccache does not work with"), project.output()) == (1, "9")
    assert len(list(project.cluster.home.glob("**/probes/v1/*.broken"))) == 1
