"""How a step's reservation grows each time that it runs out of memory."""

from dataclasses import dataclass

from orchestrator.schedule.protocol import Starved

_TRIES_BESIDE_OTHERS = 4  # A kill by the kernel counts twice.


@dataclass(frozen=True)
class MemoryReservation:
    reserve: int = 0
    least: int = 0  # more than the largest place that it had to itself, and outgrew
    tries: int = 0

    def after(self, starved: Starved, reserved: int, capacity: int) -> "MemoryReservation":
        if max(reserved, starved.peak) >= capacity:
            return MemoryReservation(2 * capacity, capacity + 1, self.tries)
        # A step that was only the youngest, and within its reservation, is not to blame.
        grown = 2 * max(starved.peak, reserved) if starved.killed else max(reserved, starved.peak * 3 // 2)
        tries = self.tries + 1 + starved.killed
        return MemoryReservation(
            max(grown, capacity if tries >= _TRIES_BESIDE_OTHERS else 0), self.least, tries
        )
