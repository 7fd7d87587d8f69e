"""Credentials stay out of what Orch keeps and shows, and each host gets its own builds and files."""

import json
import os
import pty
import subprocess
from pathlib import Path

from tests.support.driver import PROGRAM, Driver
from tests.support.extension import configure
from tests.support.forked import ForkedDriver
from tests.support.machines import wait_until
from tests.support.project import Project, prints

USES_A_KEY = """
message(STATUS "using ${LICENSE_KEY}")
target_compile_definitions(app PRIVATE V="${LICENSE_KEY}" W=${W})
"""


def holding(text, *paths):
    return [path for path in paths if path.is_file() and text.encode() in path.read_bytes()]


def test_a_secret_is_in_no_manifest_report_log_or_history(lone_project, tmp_path):
    project, state = lone_project, lone_project.cluster.home / "cluster"
    project.program("#pragma message V\n" + prints("V", form="%s"), USES_A_KEY)
    flags = ("-DLICENSE_KEY=FAKE-SECRET", "-DW=my-own-value", "--env", "PLAIN=only-while-it-runs")
    shown = [project.submit(*flags).stderr]
    assert project.output() == "FAKE-SECRET"
    project.append("main.c", "broken")
    shown += [project.fail(*flags).stderr]
    shown += (project.orch(name).stdout for name in ("logs", "explain", "report"))
    assert '-DV=\\"***' in shown[2]
    configure(project, 'requires = ["x @ file://me:FAKE-SECRET@/nowhere.whl"]')
    failed = project.fail(status=2)
    assert [text for text in (*shown, failed.stderr, failed.stdout) if "FAKE-SECRET" in text] == []
    kept = [*state.glob("**/*.sqlite*"), state / "log", *state.glob("coordinator/requests/*")]
    assert holding("FAKE-SECRET", *project.out.iterdir(), *kept) == [project.out / "app"]
    assert holding("only-while-it-runs", *kept) == []
    manifest = json.loads((project.out / "orch-manifest.json").read_text())
    assert manifest["config"]["cmake"]["W"] == "my-own-value"

    project.remove("orch.toml")
    project.edit("main.c", "broken", "")
    colleague = project.copy(tmp_path / "colleague")
    colleague.edit("CMakeLists.txt", " W=${W}", "")
    colleague.submit()
    explained = colleague.orch("explain", "main.c").stdout
    assert [text in explained for text in ("`-DW=…` was removed", "my-own", "FAKE")] == [True, False, False]


def test_a_changed_secret_is_explained_without_its_value(project):
    project.program(prints("1"), "target_compile_definitions(app PRIVATE KEY=${KEY})")
    for value in ("first_secret", "second_secret"):
        project.submit(f"-DKEY={value}")
    assert "a credential in its command differs" in project.orch("explain", "main.c").stdout


def test_a_coordinator_prints_its_tokens_only_on_a_terminal(network, tmp_path):
    log = network.coordinator().log
    assert ("orch_" in log, "client.token" in log) == (False, True)
    assert (network.folder / "coordinator/home/coordinator/client.token").stat().st_mode & 0o777 == 0o600
    ours, theirs = pty.openpty()
    argv, printed = [PROGRAM, "coordinator", "--listen=127.0.0.1:0"], b""
    with subprocess.Popen(argv, env=Driver(tmp_path / "home").variables, stdout=theirs) as coordinator:
        os.close(theirs)
        while b"orch submit" not in printed:
            printed += os.read(ours, 4096)
        coordinator.terminate()
    os.close(ours)
    assert b"ORCH_TOKEN=orch_c_" in printed


def test_two_hosts_with_one_checkout_path_each_get_their_own_build(network, far_project, tmp_path):
    """They also share their name and their user."""
    network.coordinator()
    network.worker("one")
    mine, home = far_project, tmp_path / "other"
    theirs = Project(mine.folder, ForkedDriver(home, {**network.client.variables, "ORCH_HOME": str(home)}))
    mine.program(prints("1"))
    id = mine.submit().json["id"]
    assert "no build of yours" in theirs.orch("fetch").stderr
    theirs.write("main.c", prints("2"))
    assert theirs.built() == "2"
    assert (mine.orch("fetch", "--json").json["id"], mine.output()) == (id, "1")
    assert '", 1' in mine.orch("shell", "-c", "cat ../src/main.c").stdout

    theirs.append("CMakeLists.txt", "add_custom_target(slow ALL COMMAND sleep 600)")
    running = theirs.orch("submit", "--detach").stdout.strip()
    wait_until(lambda: theirs.orch("status", "--json").json["state"] == "running")
    for command in ("cancel", "status", "explain"):
        assert mine.orch(command, "--json").json["id"] == id
    assert mine.orch("logs").stdout == mine.orch("logs", id).stdout
    assert theirs.orch("status", "--json").json["state"] == "running"
    assert theirs.orch("cancel", "--json").json["id"] == running


def test_an_outside_path_must_be_the_same_on_a_remote_coordinator(network, far_project, tmp_path):
    """The simulated coordinator has a /tmp of its own."""
    project, mine = far_project, tmp_path / "sdk"
    mine.mkdir()
    (mine / "v.h").write_text("#define V 1")
    coordinator = network.coordinator()
    network.worker("one")
    project.program(prints("V", "v.h"), "include_directories(${SDK})")
    assert f"the coordinator has no {mine}" in project.fail(f"-DSDK={mine}", status=2).stderr
    theirs = Path(f"/proc/{coordinator.program().pid}/root{mine}")
    theirs.mkdir()
    (theirs / "v.h").write_text("#define V 2")
    assert f"{mine} differs from yours" in project.fail(f"-DSDK={mine}", status=2).stderr
    (theirs / "v.h").write_text("#define V 1")
    assert project.built(f"-DSDK={mine}") == "1"
    (theirs / "v.h").write_text("#define V 3")
    configure(project, f'cluster-paths = ["{mine}"]')
    assert project.built(f"-DSDK={mine}") == "3"
