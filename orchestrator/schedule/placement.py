"""Which place gets a step."""

from collections import Counter
from collections.abc import Collection

from orchestrator.schedule.protocol import Need, Place, Run

CUDA = (Need.CUDA, Need.PINNED_CUDA)


class Placement:
    def __init__(self) -> None:
        self.places: dict[str, Place] = {}
        self.use: Counter[str] = Counter()  # by host
        self.reserved: Counter[str] = Counter()  # bytes, likewise

    def free_slots(self) -> int:
        places = (place for place in self.places.values() if place.serves != {Need.DEVICE})
        return sum({place.host: self._room(place) for place in places}.values())

    def able(self, need: Need, refusers: Collection[str]) -> list[Place]:
        return [
            place for place in self.places.values() if need in place.serves and place.name not in refusers
        ]

    def choose(self, run: Run, refusers: Collection[str], waiting: int, cuda_waits: bool) -> Place | None:
        """CUDA prefers a device. C++ prefers a plain worker, and spills over while no CUDA waits."""
        need = run.need
        able = [place for place in self.able(need, refusers) if self._has_memory(place, run.memory)]
        if need is Need.COMPILER and cuda_waits:
            able = [place for place in able if not _is_for_cuda(place)] or able
        places = [place for place in able if self._room(place)]
        # Near the end, a staged job would wait on one worker while another fell idle.
        if not places and (len(able) == 1 or waiting > sum(place.slots for place in able)):
            places = [place for place in able if place.stages and self.use[place.host] < 2 * place.slots]
        return min(
            places,
            key=lambda place: (
                not place.has_gpu if need in CUDA else _is_for_cuda(place),
                self.use[place.host] / place.slots,
            ),
            default=None,
        )

    def _has_memory(self, place: Place, needed: int) -> bool:
        reserved = self.reserved[place.host]
        return not (needed and reserved) or reserved + needed <= place.memory

    def _room(self, place: Place) -> int:
        return max(0, place.slots - self.use[place.host])


def _is_for_cuda(place: Place) -> bool:
    return Need.CUDA in place.serves or (place.has_gpu and Need.PINNED_CUDA in place.serves)
