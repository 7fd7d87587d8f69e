"""Several people on one cluster: their tokens, their builds and their waits."""

import subprocess

import pytest

from tests.support.browser import visit
from tests.support.driver import PROGRAM
from tests.support.machines import wait_until
from tests.support.project import prints, slow_sources

HANGS = "add_custom_target(hang ALL COMMAND sleep 500)"


def token(network, name, role="build"):
    return {"ORCH_TOKEN": network.client.run("token", "create", name, "--role", role, "--json").json["token"]}


def status(project, build, **variables):
    return project.orch("status", build, "--json", **variables).json


def in_background(project, *arguments, **variables):
    return subprocess.Popen(
        [PROGRAM, *arguments],
        cwd=project.top,
        env=project.cluster.variables | variables,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_tokens_are_kept_as_hashes_and_outlast_a_restart(network):
    coordinator = network.coordinator()
    alice, bob = token(network, "alice"), token(network, "bob", "view")
    for arguments, words in (
        (["create", "alice"], "already"),
        (["create", "a b"], "cannot name a token"),
        (["create", "carol", "--role", "boss"], "not a role"),
        (["revoke", "carol"], "no token named"),
    ):
        refused = network.client.run("token", *arguments)
        assert (refused.status, words in refused.stderr) == (2, True), refused.stderr
    network.client.run("token", "revoke", "bob")
    coordinator.stop()
    secret = alice["ORCH_TOKEN"].partition(".")[0].encode()
    files = (path for path in coordinator.folder.rglob("*") if path.is_file())
    assert not [path for path in files if secret in path.read_bytes()]
    network.coordinator()
    listed = network.client.run("token", "list", "--json").json
    assert [(each["name"], each["role"]) for each in listed] == [("alice", "build")]
    assert network.client.run("builds", "--json", **alice).json == []
    assert "revoked" in network.client.run("builds", **bob).stderr


def test_a_build_has_an_owner_and_revoking_ends_open_calls(network, far_project):
    project = far_project
    network.coordinator()
    worker = network.worker("one", **token(network, "machine", "worker"))
    alice, bob = token(network, "alice"), token(network, "bob")
    project.program(prints("1"), HANGS)
    project.commit()
    project.git("checkout", "-qb", "topic")
    first = project.orch("submit", "--detach", **alice).stdout.strip()
    seen = status(project, first, **bob)
    assert (seen["user"], seen["ref"]) == ("alice", "topic")
    for command in (["cancel", first], ["shell", first, "-c", "true"]):
        assert "is alice's" in project.orch(*command, **bob).stderr

    with in_background(project, "watch", first, **bob) as watching:
        assert watching.stderr.readline()
        network.client.run("token", "revoke", "bob")
        assert "revoked" in watching.communicate(timeout=100)[1]
    assert status(project, first)["state"] == "running"
    project.orch("cancel", first, **alice)
    wait_until(lambda: status(project, first)["state"] == "cancelled")
    second = project.orch("submit", "--detach", **alice).stdout.strip()
    project.orch("cancel", second)
    wait_until(lambda: status(project, second)["state"] == "cancelled")

    network.client.run("token", "revoke", "machine")
    worker.expect("revoked")
    wait_until(lambda: not network.workers())


def test_a_small_build_passes_a_large_one_and_says_what_it_waited_for(network, far_project, tmp_path):
    network.coordinator()
    worker = network.worker("one", "--slots", "1")
    alice, bob = token(network, "alice"), token(network, "bob")
    large, small = far_project, far_project.copy(tmp_path / "small")
    slow_sources(large, 60, seconds=8)
    small.program(prints("2"))
    build = large.orch("submit", "--detach", **alice).stdout.strip()
    wait_until(lambda: network.workers()["one"]["users"].get("alice"))
    assert network.workers()["one"]["version"]
    assert small.built(**bob) == "2"
    progress = status(large, build)["progress"]
    assert progress["done"] < 20 < progress["total"]
    small.orch("report", **bob)
    document, console = visit(small.out / "orch-report.html")
    assert ("alice" in document, "What it waited for" in document, console) == (True, True, [])

    large.orch("cancel", build)
    assert "no worker named" in network.client.run("workers", "drain", "two").stderr
    assert network.client.run("workers", "drain", "one").status == 0
    assert worker.process.wait(100) == 0
    small.program(prints("3"))
    build = small.orch("submit", "--detach", **bob).stdout.strip()
    wait_until(lambda: "waiting    for a worker" in small.orch("status", build).stdout)


def test_a_build_ends_at_its_timeout(project):
    project.program(prints("1"), HANGS)
    assert "passed its --timeout" in project.fail("--timeout", "2s").stderr
    for text in ("soon", "-1"):
        assert "--timeout" in project.fail("--timeout", text, status=2).stderr


@pytest.mark.parametrize("is_detached", [False, True])
def test_a_build_is_cancelled_with_its_killed_client_unless_it_was_detached(project, is_detached):
    project.program(prints("1"), "add_custom_target(hang ALL COMMAND sleep 20)")
    if is_detached:
        project.orch("submit", "--detach")
    with in_background(project, "watch" if is_detached else "submit") as client:
        assert client.stderr.readline()
        wait_until(lambda: '"running"' in project.orch("status", "--json").stdout)
        client.kill()
    wait_until(lambda: project.orch("status", "--json").json["state"] != "running")
    assert project.orch("status", "--json").json["state"] == ("succeeded" if is_detached else "cancelled")
