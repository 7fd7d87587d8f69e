"""What a real build leaves for its replays: each step's figures in the repository, and its files outside."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.frameworks.checkout import CONFIG, HERE, Framework
from orchestrator.action.reads import split
from orchestrator.client.api import Api
from orchestrator.client.link import Link
from orchestrator.rules import estimates
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.files import Files
from orchestrator.store.actions import ActionCache
from orchestrator.store.database import reading
from orchestrator.store.read_sets import NOTHING
from orchestrator.workspace.database import WorkspaceDatabase

BUILD_FOLDERS = {"onnxruntime": "/orch/build", "pytorch": "/orch/src/build"}
_FORMAT = 1


class Recorded(NamedTuple):
    output: str
    is_compile: bool
    seconds: float
    megabytes: int
    size: int  # of its first output


def load(name: str) -> list[Recorded]:
    return [Recorded(*row) for row in json.loads((HERE / f"{name}.json").read_text())["steps"]]


def manifest_in(root: Path, name: str) -> Manifest:
    return Manifest(Files("/orch", root, None, {}), BUILD_FOLDERS[name])


def keep(framework: Framework, build: str, with_times: bool) -> None:
    """Of a build that has ended."""
    cluster = framework.cluster
    state = cluster.home / "cluster/coordinator"
    workspace = (
        state
        / "workspaces"
        / Api(Link(cluster.run("cluster", "--json").json["address"])).get(build).workspace
    )
    manifest, files = (
        manifest_in(workspace / "root", framework.name),
        Files("/orch", workspace / "root", None, {}),
    )
    with reading(state / "costs.sqlite") as database:
        query = "SELECT step, seconds, memory FROM costs WHERE config = ? ORDER BY measured"
        costs = {step: (seconds, memory) for step, seconds, memory in database.execute(query, (CONFIG,))}
    rows = []
    with (
        closing(WorkspaceDatabase(workspace / "ledger.sqlite")) as database,
        closing(ActionCache(state / "actions.sqlite")) as actions,
    ):
        for name, step in manifest.by_name.items():
            if record := database.records.get(name):
                output, is_compile = (
                    step.outputs[0],
                    estimates.is_compile(step) or step.outputs[0].endswith(".S.o"),
                )
                made = Path(files.on_disk(manifest.absolute(output)))
                seconds, memory = costs.get(name, (record.seconds, 0))
                size = made.stat().st_size if made.is_file() else 0
                rows.append(Recorded(output, is_compile, round(seconds, 2), memory >> 20, size))
                if is_compile:
                    reads = (
                        path.replace(" ", "\\ ")
                        for path in split(actions.read_set(record.read_set) or NOTHING)[0]
                    )
                    _store(
                        framework.store / "files" / output, made, " \\\n ".join([f"{output}:", *reads]) + "\n"
                    )
    text = json.dumps({"format": _FORMAT, "steps": rows}, separators=(",", ":")).replace("],[", "],\n[")
    if with_times:
        (HERE / f"{framework.name}.json").write_text(text + "\n")


def _store(target: Path, made: Path, depfile: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(made, target)
    Path(f"{target}.d").write_bytes(os.fsencode(depfile))
