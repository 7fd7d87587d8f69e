"""Carries out the scheduler's commands, and tells it what came of them."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.schedule import protocol
from orchestrator.schedule.scheduler import Scheduler
from orchestrator.stages.context import Work

_CHECKERS = 3  # While one hit's files are copied, the next step's key is worked out.


@dataclass
class _Running:
    work: Work
    checks: list[tuple[float, int]] = field(default_factory=list)
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    attempts: dict[int, asyncio.Task[protocol.Outcome]] = field(default_factory=dict)
    began: dict[int, float] = field(default_factory=dict)  # by attempt
    succeeded: bool = False
    error: BaseException | None = None


class Dispatcher:
    def __init__(self, worker_wait: Callable[[], float]) -> None:
        """A step that no worker can take fails its build after `worker_wait()` seconds."""
        self._worker_wait = worker_wait
        self._scheduler = Scheduler()
        self._graphs: dict[int, _Running] = {}
        self._numbers = itertools.count(1)

    async def run(self, build: str, work: Work, keep_going: bool, parent: int | None) -> bool:
        """Whether every wanted step succeeded. However this ends, no attempt outlives it."""
        graph = next(self._numbers)
        running = self._graphs[graph] = _Running(work)
        checkers = [asyncio.create_task(self._check(graph, running)) for _ in range(_CHECKERS)]
        lookout = asyncio.create_task(self._look_out(graph, running))
        self.send(protocol.GraphAdded(graph, build, work.nodes, work.wanted, work.pools, keep_going, parent))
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
        if running.error:
            raise running.error
        return running.succeeded

    def send(self, event: protocol.Event) -> None:
        for command in self._scheduler.handle(event):
            running = self._graphs[command.graph]
            match command:
                case protocol.Check(_, step, priority):
                    heapq.heappush(running.checks, (-priority, step))
                    running.wake.set()
                case protocol.Start():
                    self._start(running, command)
                case protocol.Abort(_, attempt):
                    running.attempts[attempt].cancel()
                case protocol.Delay(graph, step, seconds):
                    running.work.failed(step, final=False)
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
                while running.checks:
                    _, step = heapq.heappop(running.checks)
                    self.send(protocol.StepChecked(graph, step, await running.work.check(step)))
                    await asyncio.sleep(0)
                running.wake.clear()
        except Exception as error:
            self._abandon(graph, running, error)

    async def _look_out(self, graph: int, running: _Running) -> None:
        """For the time left, and for steps that no place can take."""
        waited = 0
        while True:
            await asyncio.sleep(1)
            elapsed = {attempt: time.monotonic() - began for attempt, began in running.began.items()}
            running.work.forecast(self._scheduler.seconds_left(graph, elapsed))
            stranded = self._scheduler.stranded(graph)
            waited = waited + 1 if stranded else 0
            if waited > self._worker_wait():
                return self._abandon(graph, running, running.work.stranded(stranded[0], 0))
            if waited == 2:
                running.work.stranded(stranded[0], self._worker_wait())

    def _start(self, running: _Running, start: protocol.Start) -> None:
        def finished(task: asyncio.Task[protocol.Outcome]) -> None:
            outcome: protocol.Outcome = protocol.Lost()
            if not task.cancelled():
                if error := task.exception():
                    self._abandon(start.graph, running, error)
                else:
                    outcome = task.result()
            del running.attempts[start.attempt], running.began[start.attempt]
            self.send(protocol.AttemptFinished(start.attempt, outcome))

        running.began[start.attempt] = time.monotonic()
        running.attempts[start.attempt] = asyncio.create_task(running.work.attempt(start))
        running.attempts[start.attempt].add_done_callback(finished)

    def _abandon(self, graph: int, running: _Running, error: BaseException) -> None:
        running.error = running.error or error
        self.send(protocol.GraphCancelled(graph))
