"""The scheduler: events in, commands out."""

import heapq
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from orchestrator.schedule.census import Census
from orchestrator.schedule.placement import CUDA, Claims, Demand, Placement, Share
from orchestrator.schedule.protocol import (
    QUICK_SECONDS,
    Abort,
    AttemptFinished,
    Check,
    Command,
    Delay,
    DelayElapsed,
    Done,
    Duplicate,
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
    TimePassed,
    Verdict,
    with_headroom,
)
from orchestrator.schedule.readiness import Readiness
from orchestrator.schedule.state import Attempt, Graph, Kind, Step
from orchestrator.schedule.stragglers import Stragglers

MAX_LOSSES = 8

_LONG_QUEUE = 100


class Scheduler:
    def __init__(self, stages_quick: bool = True) -> None:
        """A simulation has no worker that would make a staged job wait."""
        self._stages_quick = stages_quick
        self._placement = Placement()
        self._graphs: dict[int, Graph] = {}
        self._attempts: dict[int, Attempt] = {}
        self._build_use: Counter[str] = Counter()
        self._user_use: Counter[str] = Counter()
        self._held_alone: set[str] = set()
        self._last_attempt = 0
        self._commands: list[Command] = []
        self._staged_first: dict[int, Attempt] = {}  # These wait for their worker's next free slot.
        self.census = Census(self._placement, self._graphs, self._attempts, self._staged_first)

    def handle(self, event: Event) -> list[Command]:
        graph, may_start = None, True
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
            case TimePassed(key, elapsed) if key in self._graphs:
                for id in elapsed.keys() & self._attempts.keys():
                    self._attempts[id].elapsed = elapsed[id]
                    self._duplicate_if_slow(id)
                # There may be hundreds of such graphs, and none has a step that time could free.
                may_start = not self._graphs[key].spec.beside_parent
            case AttemptFinished(id, outcome) if attempt := self._attempts.pop(id, None):
                graph = attempt.graph
                self._finish(attempt, outcome)
        if graph and not graph.running and (graph.stopping or not graph.open):
            self._end(graph)
        while may_start and (self._start_in_parents_slot() or self._start_one()):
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
        if any(
            queue and kind.need not in (Need.COORDINATOR, Need.ANYWHERE)
            for kind, queue in graph.queues.items()
        ):
            slots = min(slots, len(elapsed))  # Memory, or its kinds of worker, may leave it fewer.
        return pace * max(0, sum(work.values()) / max(1, slots), *paths)

    def _add(self, spec: GraphAdded) -> Graph:
        parent = self._parent_beside(spec)
        after = parent.graph.readiness.priority(parent.step) if parent else 0
        stragglers = parent.graph.stragglers if parent else Stragglers()
        graph = self._graphs[spec.graph] = Graph(spec, Readiness(spec.nodes, after), stragglers)
        self._nest(spec, +1)
        self._check(graph, graph.readiness.want(spec.wanted))
        return graph

    def _end(self, graph: Graph) -> None:
        del self._graphs[graph.spec.graph]
        self._nest(graph.spec, -1)
        self._commands.append(GraphEnded(graph.spec.graph, graph.readiness.complete))

    def _parent_beside(self, spec: GraphAdded) -> Attempt | None:
        return self._attempts.get(spec.parent or 0) if spec.beside_parent else None

    def _nest(self, spec: GraphAdded, change: int) -> None:
        """An attempt holds no slot while it waits for a graph. It takes it back even if none is free."""
        if not spec.beside_parent and (attempt := self._attempts.get(spec.parent or 0)):
            if not attempt.nested:
                self._occupy(attempt, -1)
            attempt.nested += change
            if not attempt.nested:
                self._occupy(attempt, +1)

    def _occupy(self, attempt: Attempt, change: int) -> None:
        build = attempt.graph.spec.build
        self._placement.occupy(attempt.place.host, attempt.share, attempt.is_filler, change)
        self._user_use[attempt.graph.spec.user] += change
        self._build_use[build] += change
        if not self._build_use[build]:
            del self._build_use[build]
        if attempt.graph.steps[attempt.step].run.alone:
            (self._held_alone.add if change > 0 else self._held_alone.discard)(build)

    def _check(self, graph: Graph, steps: list[int]) -> None:
        graph.open += len(steps)
        graph.unanswered.update(steps)
        for step in steps:
            heapq.heappush(graph.checks, (-graph.readiness.priority(step), step))
        if not graph.stopping:
            self._commands += [
                Check(graph.spec.graph, step, graph.readiness.priority(step)) for step in steps
            ]

    def _advance(self, graph: Graph, step: int, result: Verdict) -> None:
        """The one place where a step changes state."""
        match result:
            case Run():
                graph.steps.setdefault(step, Step(result, graph.corrections[result.family])).run = result
                self._enqueue(graph, step)
                return
            case Done(seconds, peak):
                if peak and (state := graph.steps.get(step)) and state.run.family:
                    state.correction.add(with_headroom(peak), state.run.memory)
                graph.measured += seconds
                graph.estimated += graph.spec.nodes[step].seconds if seconds else 0
                graph.steps.pop(step, None)
                self._check(graph, graph.readiness.settle(step))
            case Recheck(after):
                self._check(graph, graph.readiness.defer(step, after))
            case Failed():
                self._commands.append(GiveUp(graph.spec.graph, step))
                graph.stopping |= not graph.spec.keep_going
        graph.open -= 1

    def _finish(self, attempt: Attempt, outcome: Outcome) -> None:
        graph, step = attempt.graph, attempt.step
        state = graph.steps[step]
        if not attempt.nested:
            self._occupy(attempt, -1)
        if attempt.second:
            self._placement.occupy(attempt.second.host, attempt.share, False, -1)
        for id in [id for id, each in self._staged_first.items() if each.place.host == attempt.place.host]:
            del self._staged_first[id]
        if (parent := self._parent_beside(graph.spec)) and parent.borrower is attempt:
            parent.borrower = None
        if isinstance(outcome, Done) and outcome.peak:
            seconds = attempt.elapsed if attempt.second else outcome.seconds
            graph.stragglers.note(attempt.place.name, seconds, graph.spec.nodes[step].seconds)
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

    def _enqueue(self, graph: Graph, step: int) -> None:
        state = graph.steps[step]
        run, weight = state.run, state.share.memory.bit_length()
        pool, transfer = graph.spec.nodes[step].pool, int(run.transfer * 10).bit_length()
        kind = Kind(run.need, run.toolchain, run.slots, weight, state.reservation.least, pool, transfer)
        heapq.heappush(graph.queues[kind], (-graph.readiness.priority(step), step))

    def _demand(
        self, graph: Graph, queue: list[tuple[float, int]], of_all: Counter[Need] | None = None
    ) -> Demand:
        """`of_all` counts the steps that wait, in every build."""
        state, node = graph.steps[queue[0][1]], graph.spec.nodes[queue[0][1]]
        run, refusers, pool = state.run, graph.refusals[state.run.toolchain] | state.run.refusers, node.pool
        waiting = sum(len(each) for kind, each in graph.queues.items() if kind.need is run.need)
        stays_home = run.need is Need.ANYWHERE and run.transfer >= self._wait_at_home(
            node.seconds * (waiting - 1)
        )
        sizes = (
            len(queue),
            of_all[run.need] if of_all else waiting,
            stays_home,
            not self._build_use[graph.spec.build],
        )
        depth = graph.spec.pools.get(pool, 0)
        full = {host for host, used in graph.pool_use[pool].items() if used >= depth} if depth else ()
        return Demand(run.need, state.share, state.reservation.least, refusers, state.lost_at, full, *sizes)

    def _wait_at_home(self, queued_seconds: float) -> float:
        """Roughly how long it takes until the coordinator has done that work, and what it runs now."""
        running = [each for each in self._attempts.values() if Need.COORDINATOR in each.place.serves]
        seconds = sum(max(each.graph.spec.nodes[each.step].seconds, each.elapsed) for each in running)
        return (seconds + queued_seconds) / (running[0].place.slots if running else 1)

    def _start_in_parents_slot(self) -> bool:
        """Whatever else waits. The parent may hold a lock that all the others on its host are waiting for."""
        for graph in self._graphs.values():
            parent = self._parent_beside(graph.spec)
            for queue in graph.queues.values() if parent and not (parent.borrower or graph.stopping) else ():
                assert parent
                for place in self._placement.able(self._demand(graph, queue)) if queue else ():
                    if place.host == parent.place.host:
                        share = graph.steps[step := heapq.heappop(queue)[1]].share.at(place)
                        parent.borrower = self._start(graph, step, place, share, lent=1)
                        return True
        return False

    def _start_one(self) -> bool:
        """Start the most urgent step that has a place, from the user and the build that hold least."""
        heads = [
            (
                (graph.spec.in_background, self._user_use[graph.spec.user]),
                self._build_use[graph.spec.build],
                queue[0],
                key,
                queue,
            )
            for key, graph in self._graphs.items()
            if not graph.stopping and (graph.spec.beside_parent or graph.spec.build not in self._held_alone)
            for queue in graph.queues.values()
            if queue
        ]
        waiting = Counter[Need]()
        for *_, (_, step), key, queue in heads:
            waiting[self._graphs[key].steps[step].run.need] += len(queue)
        if not heads:
            return False
        *_, key, most_urgent = min(heads)  # Only that is staged here, or it would keep the others out.
        is_quick = self._stages_quick and _is_quick(self._graphs[key], most_urgent)
        if not self._placement.has_room(waiting, any(not use for _, use, *_ in heads), is_quick):
            return False
        cuda_waits = any(self._waits_for_cuda(self._graphs[key], queue) for *_, key, queue in heads)
        draining = set()
        claims: Claims = {}
        for _, use, (rank, step), key, queue in sorted(heads):
            graph = self._graphs[key]
            if self._is_checking_above(graph, rank) and self._placement.free_slots() == 1:
                return False  # Or a step that has just become ready would always lose its turn.
            if graph.steps[step].run.alone and use:
                draining.add(graph.spec.build)
            if graph.spec.build in draining and not graph.spec.beside_parent:
                continue
            demand = replace(self._demand(graph, queue, waiting), is_quick=is_quick and queue is most_urgent)
            if place := self._placement.choose(demand, cuda_waits, claims):
                heapq.heappop(queue)
                attempt = self._start(
                    graph, step, place, self._share(graph, step, place), place.host in claims
                )
                if demand.is_first and self._placement.is_overfull(place):
                    self._staged_first[self._last_attempt] = attempt
                return True
        return False

    def _is_checking_above(self, graph: Graph, rank: float) -> bool:
        while graph.checks and graph.checks[0][1] not in graph.unanswered:
            heapq.heappop(graph.checks)
        return bool(graph.checks) and graph.checks[0][0] < rank

    def _waits_for_cuda(self, graph: Graph, queue: list[tuple[float, int]]) -> bool:
        """A step that only its pool holds back must not keep C++ off the CUDA workers."""
        if graph.steps[queue[0][1]].run.need not in CUDA:
            return False
        demand = self._demand(graph, queue)
        return not demand.full or any(place.host not in demand.full for place in self._placement.able(demand))

    def _share(self, graph: Graph, step: int, place: Place) -> Share:
        """One that can use more slots gets those that would idle, or its path's share of all the work."""
        share, most = graph.steps[step].share.at(place), graph.steps[step].run.most_slots
        if most <= share.slots:
            return share
        work = sum(sum(each.readiness.seconds_left.values()) for each in self._graphs.values())
        path = graph.readiness.priority(step) - graph.readiness.after
        needed = round(self._placement.compiling_slots() * path / work) if work > 0 else 0
        idle = self._placement.free_slots() // sum(each.open - each.running for each in self._graphs.values())
        return self._placement.widened(place, share, min(most, max(needed, idle)))

    def _duplicate_if_slow(self, id: int) -> None:
        attempt = self._attempts[id]
        graph, place = attempt.graph, attempt.place
        run = graph.steps[attempt.step].run
        is_job = Need.COORDINATOR not in place.serves and run.need is not Need.DEVICE
        if not is_job or attempt.second or graph.stopping or not self._placement.has_room([run.need]):
            return
        demand = replace(self._demand(graph, [(0, attempt.step)]), share=attempt.share)
        idle = [each for each in self._placement.idle(demand) if each.host != place.host]
        last_run = graph.spec.nodes[attempt.step].seconds if run.is_timed else None
        rivals = graph.stragglers.rivals(place.name, (each.name for each in idle), attempt.elapsed, last_run)
        if second := next((each for each in idle if each.name in rivals), None):
            attempt.second = second
            self._placement.occupy(second.host, attempt.share, False, +1)
            self._commands.append(Duplicate(graph.spec.graph, id, second.name))

    def _start(
        self, graph: Graph, step: int, place: Place, share: Share, is_filler: bool = False, lent: int = 0
    ) -> Attempt:
        """`lent` of its slots are its parent's."""
        self._last_attempt += 1
        held = Share(share.slots - lent, share.memory)
        attempt = self._attempts[self._last_attempt] = Attempt(graph, step, place, held, is_filler)
        self._occupy(attempt, +1)
        graph.running += 1
        graph.pool_use[graph.spec.nodes[step].pool][place.host] += 1
        number = graph.steps[step].failures + 1
        is_coordinator = Need.COORDINATOR in place.serves
        self._commands.append(
            Start(graph.spec.graph, step, self._last_attempt, number, place.name, *share, is_coordinator)
        )
        return attempt


def _is_quick(graph: Graph, queue: list[tuple[float, int]]) -> bool:
    """Whether the queue is long, and its first step likely to be over at once."""
    pace = graph.measured / graph.estimated if graph.estimated else 1
    return len(queue) > _LONG_QUEUE and graph.spec.nodes[queue[0][1]].seconds * pace < QUICK_SECONDS
