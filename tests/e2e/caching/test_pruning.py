"""Caps, and pruning beside builds and crashes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.client.api import Api
from orchestrator.client.cache_api import CacheApi
from orchestrator.client.link import Link
from orchestrator.errors import ClusterError
from orchestrator.wire.caches import PruneRequest
from tests.support.machines import wait_until
from tests.support.project import many_sources, prints

EVERYTHING = PruneRequest(0, 0, True, True)


def kept(project):
    return {
        kind: each["count"] for kind, each in project.orch("cache", "stats", "--json").json["kinds"].items()
    }


def test_the_least_recently_used_goes_first_and_then_all(lone_project, tmp_path):
    old = lone_project
    old.program(prints("1"))
    new = old.copy(tmp_path / "new")
    for project, value in ((old, 1), (new, 2)):
        project.write("main.c", prints(value))
        (project.folder / "data").write_bytes(os.urandom(4 << 20))
        project.submit()
    old.orch("stop")  # What was used in the last minute stays, unless that was before the cluster's start.
    assert "Nothing was removed" in old.orch("cache", "prune", "--age", "1d").stdout
    assert old.orch("cache", "prune", "--size", "12M", "--json").json["kept"] < 12 << 20
    assert (kept(old)["workspaces"], new.orch("fetch").status) == (1, 0)
    assert new.submit().steps("compile").current == 1
    old.orch("stop")
    old.orch("cache", "prune", "--all")
    assert set(kept(old).values()) == {0}
    assert (old.built(), new.built()) == ("1", "2")


@pytest.mark.long
def test_builds_survive_constant_pruning_and_a_kill_in_the_middle_of_it(lone_project):
    project = lone_project
    many_sources(project, 6)
    project.submit()
    project.orch("stop")
    project.orch("workers")
    cluster = project.orch("cluster", "--json").json
    rounds = []

    def prune_until_killed():
        api = Api(Link(cluster["address"]))
        try:
            while True:
                rounds.append(CacheApi(api).prune(EVERYTHING))
        except ClusterError:
            return

    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(prune_until_killed)
            for value in "23":
                project.write("main.c", prints(value))
                assert project.built("--clean") == value
            wait_until(lambda: len(rounds) > 3)
        finally:
            os.kill(cluster["pid"], signal.SIGKILL)
    project.write("main.c", prints(4))
    assert project.built() == "4"


def test_a_bad_size_or_age(project):
    for flag, value in (("--size", "lots"), ("--size", "-1G"), ("--age", "soon")):
        result = project.orch("cache", "prune", f"{flag}={value}")
        assert (result.status, flag in result.stderr) == (2, True)
