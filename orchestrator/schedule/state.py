"""What the scheduler knows of each graph, step and attempt."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.schedule.memory_reservation import MemoryReservation
from orchestrator.schedule.placement import Share
from orchestrator.schedule.protocol import Correction, GraphAdded, Need, Place, Run
from orchestrator.schedule.readiness import Readiness
from orchestrator.schedule.stragglers import Stragglers

_TRUST_IN_ESTIMATES = 5  # in seconds of measured work


@dataclass
class Step:
    """A step that has to run."""

    run: Run
    correction: Correction
    failures: int = 0
    failed_seconds: float = 0.0
    lost_at: list[str] = field(default_factory=list)
    reservation: MemoryReservation = field(default_factory=MemoryReservation)

    @property
    def share(self) -> Share:
        return Share(
            self.run.slots, max(int(self.run.memory * self.correction.factor), self.reservation.reserve)
        )


class Kind(NamedTuple):
    """Steps queue by kind, so that one which finds no place holds up only its like."""

    need: Need
    toolchain: str
    slots: int
    weight: int
    least_memory: int
    pool: str
    transfer: int


@dataclass
class Graph:
    spec: GraphAdded
    readiness: Readiness
    stragglers: Stragglers
    steps: dict[int, Step] = field(default_factory=dict)
    queues: dict[Kind, list[tuple[float, int]]] = field(default_factory=lambda: defaultdict(list))
    checks: list[tuple[float, int]] = field(default_factory=list)  # a heap, which may hold answered ones
    unanswered: set[int] = field(default_factory=set)
    refusals: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # places, by toolchain
    pool_use: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by host
    corrections: dict[str, Correction] = field(default_factory=lambda: defaultdict(Correction))  # of memory
    open: int = 0  # steps that are being checked, queued, running or between attempts
    running: int = 0
    stopping: bool = False
    # Of the steps that have run.
    estimated: float = _TRUST_IN_ESTIMATES
    measured: float = _TRUST_IN_ESTIMATES


@dataclass
class Attempt:
    graph: Graph
    step: int
    place: Place
    share: Share
    is_filler: bool
    nested: int = 0  # graphs that it waits for
    borrower: "Attempt | None" = None  # the child that uses its slot
    second: Place | None = None  # where its job runs too
    elapsed: float = 0.0
