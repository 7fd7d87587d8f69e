"""Which place gets a step, by slots and memory.

A step that waits for more than one free slot lays a claim on the hosts that could take it. Less urgent steps
still start there, as fillers, but only in what the claim leaves over. So it fits once the others have ended.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.schedule.protocol import Need, Place
from orchestrator.wire.batches import BATCH

CUDA = (Need.CUDA, Need.PINNED_CUDA)


class Share(NamedTuple):
    """A part of a host."""

    slots: int
    memory: int

    def at(self, place: Place) -> "Share":
        return Share(min(self.slots, place.slots), min(self.memory, place.memory))


@dataclass(frozen=True)
class Demand:
    """The first step of a queue."""

    need: Need
    share: Share
    least_memory: int  # A place with less has proved too small.
    refusers: Collection[str]
    lost_at: Collection[str]
    full: Collection[str]  # The hosts where its pool is full. A pool is there to protect one machine.
    queued: int  # the queue's length
    waiting: int  # with those of the other queues that have the same need, in any build
    stays_home: bool = False  # It may run anywhere, and ends sooner if it waits for the coordinator.
    is_first: bool = False  # Its build holds nothing. A worker starts it before other builds' staged jobs.
    is_quick: bool = False  # Its way to a worker takes as long as its run, even on this machine.


Claims = dict[str, Share]  # by host


class Placement:
    def __init__(self) -> None:
        self.places: dict[str, Place] = {}
        self.set_aside: set[str] = set()
        self._slots: Counter[str] = Counter()  # in use, by host
        self._memory: Counter[str] = Counter()
        self._filler_slots: Counter[str] = Counter()
        self._filler_memory: Counter[str] = Counter()

    def occupy(self, host: str, share: Share, is_filler: bool, change: int) -> None:
        self._slots[host] += change * share.slots
        self._memory[host] += change * share.memory
        self._filler_slots[host] += is_filler * change * share.slots
        self._filler_memory[host] += is_filler * change * share.memory

    def load(self) -> list[tuple[Place, Share]]:
        return [
            (place, Share(self._slots[place.host], self._memory[place.host]))
            for place in self.places.values()
        ]

    def has_room(self, needs: Collection[Need], is_first: bool = False, is_quick: bool = False) -> bool:
        """Most events find the cluster full, and this tells so cheaply."""
        used = self._slots
        return any(
            used[place.host] < _most_held(place, is_first, is_quick) and not place.serves.isdisjoint(needs)
            for place in self.places.values()
        )

    def is_overfull(self, place: Place) -> bool:
        return self._slots[place.host] > place.slots

    def free_slots(self) -> int:
        places = (place for place in self.places.values() if place.serves != {Need.DEVICE})
        return sum({place.host: max(0, place.slots - self._slots[place.host]) for place in places}.values())

    def compiling_slots(self) -> int:
        return sum(place.slots for place in self.places.values() if Need.COMPILER in place.serves)

    def able(self, demand: Demand) -> list[Place]:
        """Of those that could take it, the sound ones, and of those the large enough or else the largest."""
        able = [
            place
            for place in self.places.values()
            if demand.need in place.serves
            and place.name not in demand.refusers
            and not 0 < place.memory < demand.least_memory
        ]
        able = [place for place in able if place.name not in self.set_aside] or able
        enough = min(demand.share.memory, max((place.memory for place in able), default=0))
        return [place for place in able if not 0 < place.memory < enough]

    def choose(self, demand: Demand, cuda_waits: bool, claims: Claims) -> Place | None:
        """CUDA prefers a device. C++ prefers a plain worker, and spills over while no CUDA waits.

        If no place has room, it adds to `claims`.
        """
        able = self.able(demand)
        if demand.stays_home:
            able = [place for place in able if Need.COORDINATOR in place.serves] or able
        if demand.need is Need.COMPILER and cuda_waits:
            able = [place for place in able if not _is_for_cuda(place)] or able
        able = [place for place in able if place.host not in demand.full] if demand.full else able
        places = [place for place in able if self._fits(place, demand.share, place.slots, claims)]
        # Near the end, a staged job would wait on one worker while another fell idle.
        is_long = len(able) == 1 or demand.waiting > sum(place.slots for place in able)
        if not places and is_long and demand.need is not Need.ANYWHERE:
            places = [
                place
                for place in able
                if self._fits(
                    place, demand.share, _most_held(place, demand.is_first, demand.is_quick), claims
                )
            ]
        if not places:
            self._claim(demand, able, claims)
        return min(
            places,
            key=lambda place: (
                Need.COORDINATOR not in place.serves,
                place.name in demand.lost_at,
                not place.has_gpu if demand.need in CUDA else _is_for_cuda(place),
                self._slots[place.host] / place.slots,
            ),
            default=None,
        )

    def idle(self, demand: Demand) -> list[Place]:
        """The sound workers where it could start at once, the least busy first."""
        places = [
            place
            for place in self.able(demand)
            if Need.COORDINATOR not in place.serves and place.name not in self.set_aside
            if place.host not in demand.full and self._fits(place, demand.share, place.slots, {})
        ]
        return sorted(places, key=lambda place: self._slots[place.host] / place.slots)

    def widened(self, place: Place, share: Share, most: int) -> Share:
        """Up to `most` slots, as far as the place has them and the memory for each."""
        wider = (Share(slots, share.memory * slots) for slots in range(most, 1, -1))
        fitting = (
            each for each in wider if each.slots <= place.slots and self._fits(place, each, place.slots, {})
        )
        return next((each.at(place) for each in fitting if not 0 < place.memory < each.memory), share)

    def _fits(self, place: Place, wanted: Share, slots: int, claims: Claims) -> bool:
        host = place.host
        if self._slots[host] >= slots:
            return False
        share, claim = wanted.at(place), claims.get(host)
        if claim and (
            (claim.slots > 1 and self._filler_slots[host] + share.slots + claim.slots > slots)
            or self._filler_memory[host] + share.memory + claim.memory > place.memory
        ):
            return False
        return self._slots[host] + share.slots <= slots and self._has_memory(place, share)

    def _has_memory(self, place: Place, share: Share) -> bool:
        return not share.memory or self._memory[place.host] + share.memory <= place.memory

    def _claim(self, demand: Demand, able: list[Place], claims: Claims) -> None:
        """One host for each step in the queue, always in the same order."""
        for place in [place for place in able if place.host not in claims][: demand.queued]:
            share = demand.share.at(place)
            if share.slots > 1 or not self._has_memory(place, share):
                claims[place.host] = share


def _most_held(place: Place, is_first: bool, is_quick: bool) -> int:
    if is_quick and Need.COMPILER in place.serves:
        return 2 * place.slots + BATCH  # So it reports them, and gets the next ones, in batches.
    return 2 * place.slots + is_first if place.stages else place.slots


def _is_for_cuda(place: Place) -> bool:
    return Need.CUDA in place.serves or (place.has_gpu and Need.PINNED_CUDA in place.serves)
