"""What the scheduler is told, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

DEVICES = "/devices"  # after a worker's name: the place for `Need.DEVICE`
QUICK_SECONDS = 0.15  # Such a compile takes no longer than sending it, or than a hit in sccache.


def with_headroom(peak: int) -> int:
    """What to reserve for a step that last took `peak` bytes."""
    return peak * 5 // 4 + (32 << 20)


@dataclass
class Correction:
    """How the steps of one family have compared with their estimates. The estimate counts as one more."""

    _measured: float = 0
    _estimated: float = 0
    _count: int = 0

    def add(self, measured: float, estimated: float) -> None:
        self._measured += measured
        self._estimated += estimated
        self._count += 1

    @property
    def factor(self) -> float:
        ratio = self._measured / self._estimated if self._estimated else 1
        return (ratio * self._count + 1) / (self._count + 1)


class Need(Enum):
    """The kind of place that an attempt needs."""

    COORDINATOR = auto()
    COMPILER = auto()
    CUDA = auto()
    PINNED_CUDA = auto()  # The toolkit travels with the job.
    ANYWHERE = auto()  # the coordinator or, while that is busy, a worker on another machine
    DEVICE = auto()  # A worker's devices are a place of their own, with a slot for each.


@dataclass(frozen=True)
class Place:
    """The coordinator or a worker. Places with the same `host` draw on the same slots."""

    name: str
    host: str
    slots: int
    serves: frozenset[Need]
    has_gpu: bool = False
    stages: bool = False  # it takes one more job for each slot, to fetch its inputs ahead
    memory: int = 0  # in bytes; 0 sets no limit, and no attempt starves there


@dataclass(frozen=True)
class Node:
    needs: tuple[int, ...] = ()
    validations: tuple[int, ...] = ()  # wanted whenever this step is, in no order
    seconds: float = 0.0  # an estimate
    pool: str = ""


class Nodes(Protocol):
    def __getitem__(self, step: int, /) -> Node: ...


@dataclass(frozen=True)
class Retry:
    attempts: int = 1
    wait: float = 0.0
    give_up_after: float = 0.0

    def delay(self, failures: int, failed_seconds: float) -> float | None:
        """How long to wait before the next attempt, if there is one. The delays grow, and sum to `wait`."""
        if failures >= self.attempts or failed_seconds >= self.give_up_after:
            return None
        return self.wait * failures / (self.attempts * (self.attempts - 1) / 2)


@dataclass(frozen=True)
class Done:
    """The step's outputs are in place."""

    seconds: float = 0.0  # that its attempt took
    peak: int = 0  # of that attempt's memory, if it tells what the step needs


@dataclass(frozen=True)
class Run:
    need: Need
    retry: Retry = Retry()
    alone: bool = False  # nothing else of its build may run beside it
    toolchain: str = ""  # a place that refuses one step of a toolchain gets no more of them
    # What it holds while it runs. A place that has less gives it all that it has.
    slots: int = 1
    memory: int = 0
    family: str = ""  # If set, `memory` is an estimate, which the peaks of this family's steps correct.
    most_slots: int = 0  # It can use up to so many, with as many times the memory.
    refusers: frozenset[str] = frozenset()  # the places that are known to refuse it
    transfer: float = 0.0  # the seconds that a worker would add to it, if it may run `ANYWHERE`
    is_timed: bool = False  # Its node's seconds are those of its last run.


@dataclass(frozen=True)
class Recheck:
    """Check the step again, once these further steps have settled. None of them may depend on it."""

    after: tuple[int, ...] = ()


@dataclass(frozen=True)
class Failed:
    seconds: float = 0.0
    final: bool = False  # a retry cannot help, whatever the step's policy


@dataclass(frozen=True)
class Lost:
    """The cluster, not the step, is at fault."""


@dataclass(frozen=True)
class Starved:
    """The attempt was ended for want of memory: by its worker or, if `killed`, by the kernel."""

    peak: int
    killed: bool = False


@dataclass(frozen=True)
class Refused:
    """The place cannot stand in for the step's toolchain."""


Verdict = Done | Run | Recheck | Failed
Outcome = Done | Recheck | Failed | Lost | Starved | Refused


@dataclass(frozen=True)
class PlaceJoined:
    place: Place


@dataclass(frozen=True)
class PlaceLeft:
    """Its attempts still end one by one, each as `Lost`."""

    name: str


@dataclass(frozen=True)
class PlaceJudged:
    """A place that is set aside gets only the steps that no other can take."""

    name: str
    set_aside: bool


@dataclass(frozen=True)
class GraphAdded:
    graph: int
    build: str
    nodes: Nodes  # with no cycle among the wanted ones
    wanted: Sequence[int]
    pools: Mapping[str, int] = field(default_factory=dict)
    keep_going: bool = False
    parent: int | None = None  # the attempt that started this graph, and lends it its slot
    # The parent goes on meanwhile, as make does. It keeps its slot, for one such graph at a time.
    beside_parent: bool = False
    in_background: bool = False  # Its steps start only where no other graph's can.
    user: str = ""  # Slots are shared among users first, and then among each one's builds.


@dataclass(frozen=True)
class GraphCancelled:
    graph: int


@dataclass(frozen=True)
class StepChecked:
    graph: int
    step: int
    verdict: Verdict


@dataclass(frozen=True)
class AttemptFinished:
    attempt: int
    outcome: Outcome


@dataclass(frozen=True)
class DelayElapsed:
    graph: int
    step: int


@dataclass(frozen=True)
class TimePassed:
    graph: int
    elapsed: Mapping[int, float]  # the seconds since each of its attempts started


PlaceEvent = PlaceJoined | PlaceLeft | PlaceJudged
Event = PlaceEvent | GraphAdded | GraphCancelled | StepChecked | AttemptFinished | DelayElapsed | TimePassed


@dataclass(frozen=True)
class Check:
    """The step's inputs are ready: say whether it must run."""

    graph: int
    step: int
    priority: float


@dataclass(frozen=True)
class Start:
    graph: int
    step: int
    attempt: int
    number: int  # 1, plus the step's failures so far
    place: str
    slots: int = 1
    memory: int = 0
    is_coordinator: bool = False

    @property
    def worker(self) -> str:
        return "" if self.is_coordinator else self.place


@dataclass(frozen=True)
class Duplicate:
    """The attempt is slow: run its job on this place too. It holds both places until it finishes."""

    graph: int
    attempt: int
    place: str


@dataclass(frozen=True)
class Abort:
    graph: int
    attempt: int


@dataclass(frozen=True)
class Delay:
    """The step will be retried: answer with `DelayElapsed`."""

    graph: int
    step: int
    seconds: float


@dataclass(frozen=True)
class GiveUp:
    graph: int
    step: int


@dataclass(frozen=True)
class GraphEnded:
    """None of its attempts is left."""

    graph: int
    succeeded: bool


Command = Check | Start | Duplicate | Abort | Delay | GiveUp | GraphEnded
