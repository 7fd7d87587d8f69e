"""Real overlays, mounted by bubblewrap or by util-linux."""

import os
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.host import checks, programs
from orchestrator.sandbox import overlay, process, volatile
from orchestrator.sandbox.bubblewrap import Bubblewrap
from orchestrator.sandbox.sandbox import ROOT, Mounts
from orchestrator.wire.messages import Environment


@pytest.fixture
def plain():
    return Bubblewrap(program=str(programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]))


@pytest.fixture
def layer(tmp_path):
    folder = tmp_path / "a,b:c\\d 'e$"
    for name in ("lower/old", "lower/again"):
        (folder / name).mkdir(parents=True)
        (folder / name / "file").write_text("below\n")
    return overlay.create(folder)


def launch(sandbox, layer, script):
    environment = Environment({"PATH": os.defpath})
    return sandbox.launch(
        ["/bin/sh", "-ec", script], environment, layer.parent / "lower", ROOT, Mounts(overlay=layer)
    )


def test_a_command_does_not_wait_for_the_disk(plain, layer, tmp_path):
    finished = process.run(launch(plain.tuned(tmp_path), layer, f"grep ' {ROOT} ' /proc/self/mounts"))
    assert "volatile" in finished.output


def test_both_kinds_of_overlay_look_the_same_and_can_be_mounted_twice(plain, layer):
    scripts = (
        "rm -r old again; mkdir again; echo new > new",
        "cat new; ls . again; id; env | sort; grep CapEff /proc/self/status; ls /proc/self/fd",
    )

    def outcome(sandbox, layer):
        runs = [process.run(launch(sandbox, layer, script)) for script in scripts]
        assert [run.status for run in runs] == [0, 0], runs
        return runs[1].output, {each.path: (bool(each.status), each.replaces) for each in overlay.read(layer)}

    seen, written = outcome(replace(plain, volatile=True), layer)
    assert (seen, written) == outcome(plain, overlay.create(layer.parent))
    assert written == {"old": (False, False), "again": (True, True), "new": (True, False)}


@pytest.mark.parametrize("found", ["/no/such", "/bin/false"])
def test_without_a_working_util_linux_bubblewrap_mounts(plain, tmp_path, monkeypatch, found):
    monkeypatch.setattr(volatile, "shutil", SimpleNamespace(which=lambda name, path: found))
    assert plain.tuned(tmp_path) == plain
    assert "waits for the disk" in checks.of_sandbox(tmp_path).detail


def test_a_stop_that_only_hits_the_mounting_is_repeated(plain, layer):
    stop, started = threading.Event(), launch(plain, layer, "sleep 1000")
    stop.set()
    slow = replace(started, argv=["/bin/sh", "-c", '/bin/sleep 1000; exec "$@"', "fake mount", *started.argv])
    assert process.run(slow, stop).status
