"""Runs the scheduler over steps whose times are known. Checks and transfers take no time."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from orchestrator.schedule import protocol
from orchestrator.schedule.protocol import Node, Place, Run
from orchestrator.schedule.scheduler import Scheduler


def simulate(
    nodes: Sequence[Node],
    runs: Sequence[tuple[Run, float] | None],
    pools: Mapping[str, int],
    places: Iterable[Place],
) -> float:
    """The seconds, or infinity if a step finds no place. `runs` has each step's needs and true time."""
    scheduler, now = Scheduler(stages_quick=False), 0.0
    pending: deque[protocol.Event] = deque(map(protocol.PlaceJoined, places))
    pending.append(protocol.GraphAdded(0, "", nodes, range(len(nodes)), pools))
    checks: list[tuple[float, int]] = []
    running: list[tuple[float, int, float]] = []
    times = [run[1] if run else 0 for run in runs]
    while pending or checks or running:
        if pending:
            event = pending.popleft()
        elif checks:  # The most urgent first, as the coordinator answers them.
            _, step = heapq.heappop(checks)
            event = protocol.StepChecked(0, step, run[0] if (run := runs[step]) else protocol.Done())
        else:
            now, attempt, seconds = heapq.heappop(running)
            event = protocol.AttemptFinished(attempt, protocol.Done(seconds))
        for command in scheduler.handle(event):
            match command:
                case protocol.Check(_, step, priority):
                    heapq.heappush(checks, (-priority, step))
                case protocol.Start(_, step, attempt):
                    heapq.heappush(running, (now + times[step], attempt, times[step]))
                case protocol.GraphEnded():
                    return now
    return math.inf
