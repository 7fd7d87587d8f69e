"""A finished build's graph, with each step's time and memory. It holds numbers alone."""

import json
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.ninja.model import Step
from orchestrator.ninja.parser import parse
from orchestrator.rules import estimates
from orchestrator.sandbox.files import Files

FOLDER = Path(__file__).with_name("recordings")
_FORMAT = 1


class Recorded(NamedTuple):
    kind: str  # "compile", "cuda", "other", or "" for a step that runs nothing
    seconds: float
    estimate: float  # what a first build expects
    megabytes: int
    pool: str
    needs: list[int]


@dataclass(frozen=True)
class Recording:
    pools: dict[str, int]
    steps: list[Recorded]  # in the manifest's order


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.json"))


def load(name: str) -> Recording:
    stored = json.loads((FOLDER / f"{name}.json").read_text())
    return Recording(stored["pools"], [Recorded(*row) for row in stored["steps"]])


def record(name: str, home: Path) -> None:
    """Of the one workspace of the embedded cluster in `home`."""
    (root,) = home.glob("*/coordinator/workspaces/*/root")
    graph = parse("build.ninja", lambda file: os.fsdecode((root / "build" / file).read_bytes()))
    with closing(sqlite3.connect(root.parents[2] / "costs.sqlite")) as database:
        costs = {
            output: cost for output, *cost in database.execute("SELECT step, seconds, memory FROM costs")
        }
    steps = sorted(graph.closure(filter(graph.producer, costs)), key=lambda step: step.index)
    number = {step.index: position for position, step in enumerate(steps)}
    estimator = estimates.Estimator(Files("/orch", root, None, {}))

    def row(step: Step) -> Recorded:
        seconds, memory = costs.get(step.outputs[0], (0, 0))
        estimate = (
            estimator.of_step(step, "/orch/build").seconds
            if estimates.is_compile(step)
            else estimates.OTHER_SECONDS
        )
        needs = [number[need] for need in graph.needs(step) if need in number]
        kind = _kind(step) if seconds else ""
        return Recorded(
            kind, round(seconds, 2), round(estimate, 2) if seconds else 0, memory >> 20, step.pool, needs
        )

    stored = {"format": _FORMAT, "pools": dict(graph.pools), "steps": [*map(row, steps)]}
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(stored, separators=(",", ":")) + "\n")


def _kind(step: Step) -> str:
    return (
        "cuda"
        if step.rule.startswith("CUDA_COMPILER")
        else "compile"
        if "_COMPILER" in step.rule
        else "other"
    )
