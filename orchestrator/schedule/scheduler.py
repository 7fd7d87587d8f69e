"""The scheduler: events in, commands out."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from orchestrator.schedule.protocol import (
    Abort,
    AttemptFinished,
    Check,
    Command,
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
    PlaceLeft,
    Recheck,
    Run,
    Start,
    StepChecked,
    Verdict,
)
from orchestrator.schedule.readiness import Readiness

MAX_LOSSES = 5


@dataclass
class _Step:
    """A step that has to run."""

    run: Run
    failures: int = 0
    failed_seconds: float = 0.0
    losses: int = 0


@dataclass
class _Graph:
    spec: GraphAdded
    readiness: Readiness
    steps: dict[int, _Step] = field(default_factory=dict)
    queues: dict[Need, list[tuple[float, int]]] = field(default_factory=lambda: defaultdict(list))
    parked: dict[str, list[tuple[float, int]]] = field(default_factory=lambda: defaultdict(list))
    checks: list[tuple[float, int]] = field(default_factory=list)  # a heap, which may hold answered ones
    unanswered: set[int] = field(default_factory=set)
    pool_use: Counter[str] = field(default_factory=Counter)
    open: int = 0  # steps that are being checked, queued, running or between attempts
    running: int = 0
    stopping: bool = False


@dataclass
class _Attempt:
    graph: _Graph
    step: int
    host: str
    nested: int = 0  # graphs that it waits for


class Scheduler:
    def __init__(self) -> None:
        self._places: dict[str, Place] = {}
        self._graphs: dict[int, _Graph] = {}
        self._attempts: dict[int, _Attempt] = {}
        self._host_use: Counter[str] = Counter()
        self._build_use: Counter[str] = Counter()
        self._held_alone: set[str] = set()
        self._last_attempt = 0
        self._commands: list[Command] = []

    def handle(self, event: Event) -> list[Command]:
        graph = None
        match event:
            case PlaceJoined(place):
                self._places[place.name] = place
            case PlaceLeft(name):
                self._places.pop(name, None)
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
        self._host_use[attempt.host] += change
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
                graph.steps.setdefault(step, _Step(result)).run = result
                self._enqueue(graph, step)
                return
            case Done():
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
        if pool := graph.spec.nodes[step].pool:
            graph.pool_use[pool] -= 1
            if graph.parked[pool]:
                self._enqueue(graph, heapq.heappop(graph.parked[pool])[1])
        match outcome:
            case Lost() if graph.stopping:
                pass
            case Lost():
                state.losses += 1
                self._advance(graph, step, state.run if state.losses < MAX_LOSSES else Failed())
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
        heapq.heappush(graph.queues[graph.steps[step].run.need], (-graph.readiness.priority(step), step))

    def _start_one(self) -> bool:
        """Start the most urgent step that has a free place, from the build that holds the fewest slots."""
        free = [place for place in self._places.values() if self._host_use[place.host] < place.slots]
        if not free:
            return False
        heads = [
            (self._build_use[graph.spec.build], head, key, need.value)
            for key, graph in self._graphs.items()
            if not graph.stopping and graph.spec.build not in self._held_alone
            for need in graph.queues
            if (head := self._head(graph, need))
        ]
        cuda_waits = any(need == Need.CUDA.value for *_, need in heads)
        draining = set()
        last_slot = (
            sum({place.host: place.slots - self._host_use[place.host] for place in free}.values()) == 1
        )
        for use, (rank, step), key, _ in sorted(heads):
            graph = self._graphs[key]
            if last_slot and self._is_checking_above(graph, rank):
                return False  # Or a step that has just become ready would always lose its turn.
            run = graph.steps[step].run
            if run.alone and use:
                draining.add(graph.spec.build)
            if graph.spec.build not in draining and (place := self._choose(free, run.need, cuda_waits)):
                self._start(graph, heapq.heappop(graph.queues[run.need])[1], place)
                return True
        return False

    def _is_checking_above(self, graph: _Graph, rank: float) -> bool:
        while graph.checks and graph.checks[0][1] not in graph.unanswered:
            heapq.heappop(graph.checks)
        return bool(graph.checks) and graph.checks[0][0] < rank

    def _head(self, graph: _Graph, need: Need) -> tuple[float, int] | None:
        queue = graph.queues[need]
        while queue:
            pool = graph.spec.nodes[queue[0][1]].pool
            if not 0 < graph.spec.pools.get(pool, 0) <= graph.pool_use[pool]:
                return queue[0]
            heapq.heappush(graph.parked[pool], heapq.heappop(queue))
        return None

    def _choose(self, free: list[Place], need: Need, cuda_waits: bool) -> Place | None:
        """CUDA prefers a worker with a device. C++ prefers one with no toolkit, and spills over."""
        places = [place for place in free if need in place.serves]
        if need is Need.COMPILER and cuda_waits and self._has_plain_worker():
            places = [place for place in places if Need.CUDA not in place.serves]
        return min(
            places,
            key=lambda place: (
                not place.has_gpu if need is Need.CUDA else Need.CUDA in place.serves,
                self._host_use[place.host] / place.slots,
            ),
            default=None,
        )

    def _has_plain_worker(self) -> bool:
        return any(place.serves == {Need.COMPILER} for place in self._places.values())

    def _start(self, graph: _Graph, step: int, place: Place) -> None:
        self._last_attempt += 1
        attempt = self._attempts[self._last_attempt] = _Attempt(graph, step, place.host)
        self._occupy(attempt, +1)
        graph.running += 1
        if pool := graph.spec.nodes[step].pool:
            graph.pool_use[pool] += 1
        number = graph.steps[step].failures + 1
        self._commands.append(Start(graph.spec.graph, step, self._last_attempt, number, place.name))
