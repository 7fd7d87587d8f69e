"""Tells a job that is slow because of its worker."""

from collections import defaultdict
from collections.abc import Iterable

from orchestrator.schedule.protocol import Correction

_LATE_FACTOR, _LATE_SECONDS = 2, 0.5  # beyond its last run
_SLOW_FACTOR = 3  # against another worker


class Stragglers:
    """For one build."""

    def __init__(self) -> None:
        self._paces: dict[str, Correction] = defaultdict(Correction)

    def note(self, place: str, measured: float, expected: float) -> None:
        self._paces[place].add(measured, expected)

    def rivals(self, place: str, others: Iterable[str], elapsed: float, last_run: float | None) -> set[str]:
        """Those of the other places where a job is worth starting again."""
        if last_run is not None and elapsed > _LATE_FACTOR * last_run + _LATE_SECONDS:
            return set(others)
        paces = {name: pace.factor for name, pace in self._paces.items()}
        return {
            other for other in others if other in paces and paces.get(place, 0) > _SLOW_FACTOR * paces[other]
        }
