"""What a release stored opens in this one. `scripts/released-state` makes each archive."""

import hashlib
import json
import os
import re
from pathlib import Path

import pytest

from orchestrator.host import programs
from tests.support.driver import PROGRAM, Driver
from tests.support.machines import Machine
from tests.support.project import run

FOREVER = {"ORCH_KEEP": "36500d"}  # The builds get older with every day.


@pytest.fixture(params=sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.name[:7])
def kept(request, tmp_path):
    run("tar", "xf", request.param, "--no-same-owner", "-C", tmp_path)
    return tmp_path


def has_all_of(now, then):
    """A later release may add fields."""
    if isinstance(then, dict):
        return all(has_all_of(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return all(has_all_of(*pair) for pair in zip(now, then, strict=True))
    return now == then


def test_its_builds_logs_artifacts_and_reports_open_and_its_checkout_builds_on(kept):
    bwrap = programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
    as_then = [bwrap, "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--unshare-uts"]
    as_then += ["--hostname", "host", "--bind", kept, "/mnt", "--chdir", "/mnt/project"]
    out = kept / "project/dist/cpu-linux"

    def then(name):
        return json.loads((kept / f"{name}.json").read_text())

    with Driver(Path("/mnt/home"), FOREVER, as_then) as orch:
        listed = orch.run("builds", "--json").json
        assert has_all_of(listed, then("builds"))
        good, failed = (each["id"] for each in listed)
        assert "an old warning" in orch.run("logs").stdout
        assert "broken" in orch.run("logs", failed).stdout
        assert has_all_of(orch.run("explain", "--json").json, then("explain"))
        assert has_all_of(orch.run("report", "--json").json, then("report"))

        (artifact,) = orch.run("fetch", good, "--out", "/mnt/again", "--json").json["artifacts"]
        assert hashlib.sha256((kept / "again/app").read_bytes()).hexdigest() == artifact["sha256"]
        assert run(kept / "again/app") == "old\n"

        (kept / "project/main.c").write_text('#include <stdio.h>\nint main(void) { return !puts("new"); }')
        orch.submit("/mnt/project")
        assert run(out / "app") == "new\n"
        names = {name for name in os.listdir(out) if name[0] != "."}
        assert names == {"app", "compile_commands.json", "orch-manifest.json", "orch-report.html"}
    assert not [path for path in kept.glob("home/cluster/*/history*") if b"an-old-value" in path.read_bytes()]


def test_a_file_that_was_edited_in_its_output_folder_is_kept(kept):
    (kept / "home/cluster").rename(kept / "home/forgotten")
    (kept / "project/dist/cpu-linux/app").write_text("mine")
    with Driver(kept / "home") as orch:
        refused = orch.run("submit", kept / "project")
        assert (refused.status, (kept / "project/dist/cpu-linux/app").read_text()) == (2, "mine")
        (kept / "project/dist/cpu-linux/app").unlink()
        assert "stays" not in orch.submit(kept / "project").stderr


def test_its_tokens_still_work(kept):
    worker, client = re.findall(r"ORCH_TOKEN=(\S+)", (kept / "printed").read_text())
    variables = Driver(kept / "home", FOREVER).variables
    coordinator = Machine(kept / "machine", [PROGRAM, "coordinator", "--listen=127.0.0.1:0"], variables)
    try:
        orch = Driver(kept / "other", {"ORCH_COORDINATOR": coordinator.expect(r"listens on (\S+),")[1]})
        assert orch.run("builds", "--json", ORCH_TOKEN=client).json == []
        assert "the role worker cannot" in orch.run("builds", ORCH_TOKEN=worker).stderr
    finally:
        coordinator.stop()
