"""Prints a benchmark's figures, and gives its exit status: 1 if a target was missed."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from orchestrator.errors import OrchError

TARGET, MISSED = "target:", "MISSED"


class Sheet:
    def __init__(self) -> None:
        self.missed = 0

    def row(self, what: str, text: str, is_met: bool = True) -> None:
        self.missed += not is_met
        print(f"  {what:29} {text}{'' if is_met else '  ' + MISSED}", flush=True)

    def at_most(self, what: str, values: Sequence[float], target: float, unit: str = "") -> None:
        text = f"{spread(values, unit)}; {TARGET} at most {target:g}{unit}"
        self.row(what, text, statistics.median(values) <= target)

    def at_least(self, what: str, values: Sequence[float], target: float, unit: str = "") -> None:
        text = f"{spread(values, unit)}; {TARGET} at least {target:g}{unit}"
        self.row(what, text, statistics.median(values) >= target)

    def in_turns(self, contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
        """Each contender gives its seconds."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, contender in contenders.items():
                times[name].append(contender())
        for name, values in times.items():
            self.row(name, spread(values, " s"))
        return times


def spread(values: Sequence[float], unit: str = "") -> str:
    extremes = f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.2f}{unit}{extremes}"


def seconds(function: Callable[[], object]) -> float:
    started = time.monotonic()
    function()
    return time.monotonic() - started


def fill(measure: Callable[[Sheet], None]) -> int:
    sheet = Sheet()
    try:
        measure(sheet)
    except OrchError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    return int(sheet.missed > 0)
