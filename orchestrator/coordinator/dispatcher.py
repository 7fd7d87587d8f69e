"""Carries out the scheduler's commands, and tells it what came of them."""

import asyncio
import heapq
import itertools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.engine.work import Work
from orchestrator.observe.metrics import Metrics
from orchestrator.observe.profile import Vertex
from orchestrator.observe.recorder import Recorder
from orchestrator.schedule import protocol
from orchestrator.schedule.scheduler import Scheduler

_CHECKERS = 3  # While one hit's files are copied, the next step's key is worked out.
_LOOKS_A_SECOND = 4
_PLACES = {
    **dict.fromkeys((protocol.Need.COORDINATOR, protocol.Need.ANYWHERE), "the coordinator"),
    **dict.fromkeys((protocol.Need.CUDA, protocol.Need.PINNED_CUDA), "a CUDA worker"),
    protocol.Need.COMPILER: "a worker",
    protocol.Need.DEVICE: "a worker with a device",
}
_STRETCH_SECONDS = 0.002  # of checks, before the loop gets a turn


@dataclass
class _Running:
    work: Work
    recorder: Recorder
    waiting: dict[int, tuple[protocol.Run, float]] = field(default_factory=dict)  # steps, and since when
    ran: dict[int, Vertex] = field(default_factory=dict)
    checks: list[tuple[float, int]] = field(default_factory=list)
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    attempts: dict[int, asyncio.Task[protocol.Outcome]] = field(default_factory=dict)
    began: dict[int, float] = field(default_factory=dict)  # by attempt
    succeeded: bool = False
    error: BaseException | None = None


class Dispatcher:
    def __init__(self, worker_wait: Callable[[], float], metrics: Metrics) -> None:
        """A step that no worker can take fails its build after `worker_wait()` seconds."""
        self._worker_wait = worker_wait
        self._metrics = metrics
        self.scheduler = Scheduler()
        self._graphs: dict[int, _Running] = {}
        self._numbers = itertools.count(1)

    async def run(
        self, build: Recorder, work: Work, keep_going: bool, parent: int | None, beside_parent: bool = False
    ) -> bool:
        """Whether every wanted step succeeded. However this ends, no attempt outlives it."""
        graph = next(self._numbers)
        running = self._graphs[graph] = _Running(work, build)
        checkers = [asyncio.create_task(self._check(graph, running)) for _ in range(_CHECKERS)]
        lookout = asyncio.create_task(self._look_out(graph, running, beside_parent))
        self.send(
            protocol.GraphAdded(
                graph,
                build.id,
                work.nodes,
                work.wanted,
                work.pools,
                keep_going,
                parent,
                beside_parent,
                build.is_in_background,
                build.user,
            )
        )
        try:
            await running.ended.wait()
        finally:
            self.send(protocol.GraphCancelled(graph))
            for task in (*checkers, lookout):
                task.cancel()
            await asyncio.wait(checkers)
            await running.ended.wait()
            del self._graphs[graph]
            work.forecast(0)
            build.wait_for(graph, "")
            build.profile.add(work.nodes, work.pools, running.ran, parent)
            build.profile.places.update((place.name, place) for place, _ in self.scheduler.load())
        if running.error:
            raise running.error
        return running.succeeded

    def send(self, event: protocol.Event) -> None:
        for command in self.scheduler.handle(event):
            running = self._graphs[command.graph]
            match command:
                case protocol.Check(_, step, priority):
                    heapq.heappush(running.checks, (-priority, step))
                    running.wake.set()
                case protocol.Start():
                    self._start(running, command)
                case protocol.Duplicate(_, attempt, place):
                    running.work.duplicate(attempt, place)
                case protocol.Abort(_, attempt):
                    running.attempts[attempt].cancel()
                case protocol.Delay(graph, step, seconds):
                    running.work.failed(step, final=False)
                    running.waiting[step] = (running.waiting[step][0], time.monotonic() + seconds)
                    asyncio.get_running_loop().call_later(
                        seconds, self.send, protocol.DelayElapsed(graph, step)
                    )
                case protocol.GiveUp(_, step):
                    running.work.failed(step, final=True)
                case protocol.GraphEnded(_, succeeded):
                    running.succeeded = succeeded
                    running.ended.set()

    async def _check(self, graph: int, running: _Running) -> None:
        """The most urgent steps first, so that workers start on them while the rest are checked."""
        try:
            while await running.wake.wait():
                rested = time.monotonic()
                while running.checks:
                    _, step = heapq.heappop(running.checks)
                    if isinstance(verdict := await running.work.check(step), protocol.Run):
                        running.waiting[step] = (verdict, time.monotonic())
                    self.send(protocol.StepChecked(graph, step, verdict))
                    if isinstance(verdict, protocol.Run) or time.monotonic() - rested > _STRETCH_SECONDS:
                        await asyncio.sleep(0)
                        rested = time.monotonic()
                running.wake.clear()
        except Exception as error:
            self._abandon(graph, running, error)

    async def _look_out(self, graph: int, running: _Running, is_beside_parent: bool) -> None:
        """For slow jobs, for the time left, and for steps that no place can take."""
        waited = 0
        while True:
            for _ in range(_LOOKS_A_SECOND):
                await asyncio.sleep(1 / _LOOKS_A_SECOND)
                if elapsed := {attempt: time.monotonic() - began for attempt, began in running.began.items()}:
                    self.send(protocol.TimePassed(graph, elapsed))
                if not is_beside_parent:  # There may be hundreds of those.
                    self._tell_of_waiting(graph, running.recorder)
            running.work.forecast(self.scheduler.seconds_left(graph, elapsed))
            stranded = self.scheduler.stranded(graph)
            waited = waited + 1 if stranded else 0
            if waited > self._worker_wait():
                return self._abandon(graph, running, running.work.stranded(stranded[0], 0))
            if waited == 2:
                running.work.stranded(stranded[0], self._worker_wait())

    def _tell_of_waiting(self, graph: int, recorder: Recorder) -> None:
        def others(need: protocol.Need | None) -> dict[str, int]:
            found = Counter[str]()
            for (user, build), count in (
                self.scheduler.census.holders(need).items() if self._graphs.keys() - {graph} else ()
            ):
                found[user or "someone"] += 0 if build == recorder.id else count
            return dict(sorted((+found).items()))

        recorder.share_with(others(None))
        if not (need := self.scheduler.census.blocked_on(graph)):
            recorder.wait_for(graph, "")
        elif self.scheduler.stranded(graph):
            recorder.wait_for(graph, f"{_PLACES[need]} that can take its steps")
        else:
            held = ", ".join(f"{user} has {count:,} steps there" for user, count in others(need).items())
            recorder.wait_for(graph, f"a slot on {_PLACES[need]}{': ' if held else ''}{held}")

    def _start(self, running: _Running, start: protocol.Start) -> None:
        def finished(task: asyncio.Task[protocol.Outcome]) -> None:
            outcome: protocol.Outcome = protocol.Lost()
            if not task.cancelled():
                if error := task.exception():
                    self._abandon(start.graph, running, error)
                else:
                    outcome = task.result()
            del running.attempts[start.attempt], running.began[start.attempt]
            running.waiting[start.step] = (run, time.monotonic())
            self.send(protocol.AttemptFinished(start.attempt, outcome))

        running.recorder.wait_for(start.graph, "")
        run, since = running.waiting.pop(start.step)
        self._metrics.started(run.need, max(0, time.monotonic() - since))
        vertex = Vertex([], [], run.need.name, run.slots, running.work.nodes[start.step].pool)
        running.ran.setdefault(start.step, vertex).attempts.append(
            f"{running.recorder.profile.prefix}{start.attempt}"
        )
        running.began[start.attempt] = time.monotonic()
        running.attempts[start.attempt] = asyncio.create_task(running.work.attempt(start))
        running.attempts[start.attempt].add_done_callback(finished)

    def _abandon(self, graph: int, running: _Running, error: BaseException) -> None:
        running.error = running.error or error
        self.send(protocol.GraphCancelled(graph))
