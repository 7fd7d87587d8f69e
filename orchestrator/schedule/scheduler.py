"""The scheduler: events in, commands out."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.schedule.memory_reservation import MemoryReservation
from orchestrator.schedule.placement import CUDA, Claims, Demand, Placement, Share
from orchestrator.schedule.protocol import (
    Abort,
    AttemptFinished,
    Check,
    Command,
    Correction,
    Delay,
    DelayElapsed,
    Done,
    Event,
    Failed,
    GiveUp,
    GraphAdded,
    GraphCancelled,
    GraphEnded,
    Lost,
    Need,
    Outcome,
    Place,
    PlaceJoined,
    PlaceJudged,
    PlaceLeft,
    Recheck,
    Refused,
    Run,
    Start,
    Starved,
    StepChecked,
    Verdict,
    with_headroom,
)
from orchestrator.schedule.readiness import Readiness

MAX_LOSSES = 8
_TRUST_IN_ESTIMATES = 5  # in seconds of measured work


@dataclass
class _Step:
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


class _Kind(NamedTuple):
    """Steps queue by kind, so that one which finds no place holds up only its like."""

    need: Need
    toolchain: str
    slots: int
    weight: int
    least_memory: int
    pool: str


@dataclass
class _Graph:
    spec: GraphAdded
    readiness: Readiness
    steps: dict[int, _Step] = field(default_factory=dict)
    queues: dict[_Kind, list[tuple[float, int]]] = field(default_factory=lambda: defaultdict(list))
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
class _Attempt:
    graph: _Graph
    step: int
    place: Place
    share: Share
    is_filler: bool
    nested: int = 0  # graphs that it waits for


class Scheduler:
    def __init__(self) -> None:
        self._placement = Placement()
        self._graphs: dict[int, _Graph] = {}
        self._attempts: dict[int, _Attempt] = {}
        self._build_use: Counter[str] = Counter()
        self._held_alone: set[str] = set()
        self._last_attempt = 0
        self._commands: list[Command] = []

    def handle(self, event: Event) -> list[Command]:
        graph = None
        match event:
            case PlaceJoined(place):
                self._placement.places[place.name] = place
                for each in self._graphs.values():  # It may have been mended meanwhile.
                    for refusers in each.refusals.values():
                        refusers.discard(place.name)
            case PlaceLeft(name):
                self._placement.places.pop(name, None)
                self._placement.set_aside.discard(name)
            case PlaceJudged(name, set_aside):
                (self._placement.set_aside.add if set_aside else self._placement.set_aside.discard)(name)
            case GraphAdded():
                graph = self._add(event)
            case GraphCancelled(key) if graph := self._graphs.get(key):
                graph.stopping = True
                self._commands += [
                    Abort(key, id) for id, held in self._attempts.items() if held.graph is graph
                ]
            case StepChecked(key, step, verdict) if graph := self._graphs.get(key):
                graph.unanswered.discard(step)
                self._advance(graph, step, verdict)
            case DelayElapsed(key, step) if graph := self._graphs.get(key):
                self._enqueue(graph, step)
            case AttemptFinished(id, outcome) if attempt := self._attempts.pop(id, None):
                graph = attempt.graph
                self._finish(attempt, outcome)
        if graph and not graph.running and (graph.stopping or not graph.open):
            self._end(graph)
        while self._start_one():
            pass
        commands, self._commands = self._commands, []
        return commands

    def stranded(self, key: int) -> list[int]:
        """For each kind of the graph's waiting steps that no present place can take, one of them."""
        graph = self._graphs.get(key)
        return [
            queue[0][1]
            for queue in (graph.queues.values() if graph and not graph.stopping else ())
            if queue and graph and not self._placement.able(self._demand(graph, queue))
        ]

    def census(self) -> tuple[Counter[Need], Counter[Need]]:
        """The steps that wait for a place, and the attempts that have one."""
        queued: Counter[Need] = Counter()
        for graph in self._graphs.values():
            for kind, queue in graph.queues.items():
                queued[kind.need] += len(queue) * (not graph.stopping)
        holding = (attempt for attempt in self._attempts.values() if not attempt.nested)
        return queued, Counter(attempt.graph.steps[attempt.step].run.need for attempt in holding)

    def load(self) -> list[tuple[Place, Share]]:
        """Each place, with what is in use of its host."""
        return self._placement.load()

    def seconds_left(self, key: int, elapsed: Mapping[int, float]) -> float:
        """The most of the critical path, work over slots, and a pool's work. `elapsed` is by attempt."""
        if not (graph := self._graphs.get(key)):
            return 0
        pace, work = graph.measured / graph.estimated, dict(graph.readiness.seconds_left)
        paths = [-queue[0][0] for queue in graph.queues.values() if queue]
        for id, seconds in elapsed.items():
            step = self._attempts[id].step
            spent = min(seconds / pace, graph.spec.nodes[step].seconds)
            paths.append(graph.readiness.priority(step) - spent)
            work[graph.spec.nodes[step].pool] -= spent
        for pool, depth in graph.spec.pools.items():
            hosts = sum(map(bool, graph.pool_use[pool].values())) or 1
            paths.append(work.get(pool, 0) / depth / hosts if depth else 0)
        slots = self._placement.compiling_slots() / (len(self._build_use) or 1)
        if any(queue and kind.need is not Need.COORDINATOR for kind, queue in graph.queues.items()):
            slots = min(slots, len(elapsed))  # Memory, or its kinds of worker, may leave it fewer.
        return pace * max(0, sum(work.values()) / max(1, slots), *paths)

    def _add(self, spec: GraphAdded) -> _Graph:
        graph = self._graphs[spec.graph] = _Graph(spec, Readiness(spec.nodes))
        self._nest(spec.parent, +1)
        self._check(graph, graph.readiness.want(spec.wanted))
        return graph

    def _end(self, graph: _Graph) -> None:
        del self._graphs[graph.spec.graph]
        self._nest(graph.spec.parent, -1)
        self._commands.append(GraphEnded(graph.spec.graph, graph.readiness.complete))

    def _nest(self, parent: int | None, change: int) -> None:
        """An attempt holds no slot while it waits for a graph. It takes it back even if none is free."""
        if parent is not None and (attempt := self._attempts.get(parent)):
            if not attempt.nested:
                self._occupy(attempt, -1)
            attempt.nested += change
            if not attempt.nested:
                self._occupy(attempt, +1)

    def _occupy(self, attempt: _Attempt, change: int) -> None:
        build = attempt.graph.spec.build
        self._placement.occupy(attempt.place.host, attempt.share, attempt.is_filler, change)
        self._build_use[build] += change
        if not self._build_use[build]:
            del self._build_use[build]
        if attempt.graph.steps[attempt.step].run.alone:
            (self._held_alone.add if change > 0 else self._held_alone.discard)(build)

    def _check(self, graph: _Graph, steps: list[int]) -> None:
        graph.open += len(steps)
        graph.unanswered.update(steps)
        for step in steps:
            heapq.heappush(graph.checks, (-graph.readiness.priority(step), step))
        if not graph.stopping:
            self._commands += [
                Check(graph.spec.graph, step, graph.readiness.priority(step)) for step in steps
            ]

    def _advance(self, graph: _Graph, step: int, result: Verdict) -> None:
        """The one place where a step changes state."""
        match result:
            case Run():
                graph.steps.setdefault(step, _Step(result, graph.corrections[result.family])).run = result
                self._enqueue(graph, step)
                return
            case Done(seconds, peak):
                if peak and (state := graph.steps.get(step)) and state.run.family:
                    state.correction.add(with_headroom(peak), state.run.memory)
                graph.measured += seconds
                graph.estimated += graph.spec.nodes[step].seconds * bool(seconds)
                graph.steps.pop(step, None)
                self._check(graph, graph.readiness.settle(step))
            case Recheck(after):
                self._check(graph, graph.readiness.defer(step, after))
            case Failed():
                self._commands.append(GiveUp(graph.spec.graph, step))
                graph.stopping |= not graph.spec.keep_going
        graph.open -= 1

    def _finish(self, attempt: _Attempt, outcome: Outcome) -> None:
        graph, step = attempt.graph, attempt.step
        state = graph.steps[step]
        if not attempt.nested:
            self._occupy(attempt, -1)
        graph.running -= 1
        graph.pool_use[graph.spec.nodes[step].pool][attempt.place.host] -= 1
        match outcome:
            case Lost() | Starved() | Refused() if graph.stopping:
                pass
            case Refused():
                graph.refusals[state.run.toolchain].add(attempt.place.name)
                self._advance(graph, step, state.run)
            case Lost():
                state.lost_at.append(attempt.place.name)
                self._advance(graph, step, state.run if len(state.lost_at) < MAX_LOSSES else Failed())
            case Starved():
                state.reservation = state.reservation.after(
                    outcome, attempt.share.memory, attempt.place.memory
                )
                self._advance(graph, step, state.run)
            case Failed(seconds, final):
                state.failures += 1
                state.failed_seconds += seconds
                delay = state.run.retry.delay(state.failures, state.failed_seconds)
                if delay is None or final or graph.stopping:
                    self._advance(graph, step, outcome)
                else:
                    self._commands.append(Delay(graph.spec.graph, step, delay))
            case _:
                self._advance(graph, step, outcome)

    def _enqueue(self, graph: _Graph, step: int) -> None:
        state = graph.steps[step]
        run, weight = state.run, state.share.memory.bit_length()
        kind = _Kind(
            run.need, run.toolchain, run.slots, weight, state.reservation.least, graph.spec.nodes[step].pool
        )
        heapq.heappush(graph.queues[kind], (-graph.readiness.priority(step), step))

    def _demand(self, graph: _Graph, queue: list[tuple[float, int]]) -> Demand:
        state = graph.steps[queue[0][1]]
        run, refusers = state.run, graph.refusals[state.run.toolchain]
        alike = (each for kind, each in graph.queues.items() if kind.need is run.need)
        sizes = (len(queue), sum(map(len, alike)))
        pool = graph.spec.nodes[queue[0][1]].pool
        depth = graph.spec.pools.get(pool, 0)
        full = {host for host, used in graph.pool_use[pool].items() if used >= depth} if depth else ()
        return Demand(run.need, state.share, state.reservation.least, refusers, state.lost_at, full, *sizes)

    def _start_one(self) -> bool:
        """Start the most urgent step that has a place, from the build that holds the fewest slots."""
        heads = [
            (self._build_use[graph.spec.build], queue[0], key, queue)
            for key, graph in self._graphs.items()
            if not graph.stopping and graph.spec.build not in self._held_alone
            for queue in graph.queues.values()
            if queue
        ]
        needs = {self._graphs[key].steps[step].run.need for _, (_, step), key, _ in heads}
        if not (needs and self._placement.has_room(needs)):
            return False
        cuda_waits = any(self._waits_for_cuda(self._graphs[key], queue) for *_, key, queue in heads)
        draining = set()
        claims: Claims = {}
        for use, (rank, step), key, queue in sorted(heads):
            graph = self._graphs[key]
            if self._is_checking_above(graph, rank) and self._placement.free_slots() == 1:
                return False  # Or a step that has just become ready would always lose its turn.
            if graph.steps[step].run.alone and use:
                draining.add(graph.spec.build)
            if graph.spec.build not in draining and (
                place := self._placement.choose(self._demand(graph, queue), cuda_waits, claims)
            ):
                self._start(graph, heapq.heappop(queue)[1], place, place.host in claims)
                return True
        return False

    def _is_checking_above(self, graph: _Graph, rank: float) -> bool:
        while graph.checks and graph.checks[0][1] not in graph.unanswered:
            heapq.heappop(graph.checks)
        return bool(graph.checks) and graph.checks[0][0] < rank

    def _waits_for_cuda(self, graph: _Graph, queue: list[tuple[float, int]]) -> bool:
        """A step that only its pool holds back must not keep C++ off the CUDA workers."""
        if graph.steps[queue[0][1]].run.need not in CUDA:
            return False
        demand = self._demand(graph, queue)
        return not demand.full or any(place.host not in demand.full for place in self._placement.able(demand))

    def _start(self, graph: _Graph, step: int, place: Place, is_filler: bool) -> None:
        share = graph.steps[step].share.at(place)
        self._last_attempt += 1
        attempt = self._attempts[self._last_attempt] = _Attempt(graph, step, place, share, is_filler)
        self._occupy(attempt, +1)
        graph.running += 1
        graph.pool_use[graph.spec.nodes[step].pool][place.host] += 1
        number = graph.steps[step].failures + 1
        self._commands.append(Start(graph.spec.graph, step, self._last_attempt, number, place.name, *share))
