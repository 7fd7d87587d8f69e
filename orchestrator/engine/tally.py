"""What a build must know of a command's children, also when the command comes from the cache."""

from collections.abc import Iterable
from typing import Any

from orchestrator.observe.accounts import ACTION_CACHE, StepReport
from orchestrator.observe.recorder import Recorder


def of(recorder: Recorder, names: Iterable[str], label: str) -> dict[str, Any]:
    """`label` is the command's own. The answer suits JSON."""
    lines = ((name, recorder.accounts.get(name)) for name in sorted(names) if name in recorder.stages)
    return {
        "steps": {
            name: [line.step, line.stage, line.output, line.cuda] if line else [name, recorder.stages[name]]
            for name, line in lines
        },
        "toolchains": dict(recorder.toolchains),
        "unscheduled": {label: recorder.unscheduled[label]} if label in recorder.unscheduled else {},
    }


def count(recorder: Recorder, tally: dict[str, Any], outcome: str) -> None:
    for name, row in tally["steps"].items():
        line = StepReport(*row)
        line.outcome = ACTION_CACHE
        if outcome == "cached":
            recorder.accounts[name] = line
        recorder.count(line.stage, name, outcome)
        recorder.stages[name] = line.stage
    recorder.toolchains.update(tally["toolchains"] if tally["steps"] else {})
    recorder.unscheduled.update(tally["unscheduled"])
