"""Drives the real scheduler with a recorded build, on simulated workers."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from orchestrator.schedule import simulation
from orchestrator.schedule.protocol import Need, Node, Place, Run, with_headroom
from tests.support.recording import Recorded, Recording

TARGET = 1.05  # times the lower bound, for a build with history
_NEEDS = {"compile": Need.COMPILER, "cuda": Need.CUDA, "other": Need.COORDINATOR}


def places(slots: int, per_worker: int, memory: int) -> list[Place]:
    """The coordinator shares the first worker's machine, so that `slots` counts all that can run."""
    serves = frozenset([Need.COMPILER, Need.CUDA])
    workers = [
        Place(str(first), str(first), min(per_worker, slots - first), serves, memory=memory)
        for first in range(0, slots, per_worker)
    ]
    return [
        Place("coordinator", "0", workers[0].slots, frozenset([Need.COORDINATOR]), memory=memory),
        *workers,
    ]


def simulate(build: Recording, cluster: Sequence[Place], expected: Sequence[float]) -> float:
    """The build's seconds. `expected` is what the scheduler believes of each step's time."""
    nodes = [
        Node(tuple(step.needs), (), seconds, step.pool)
        for step, seconds in zip(build.steps, expected, strict=True)
    ]
    runs = [
        (Run(_NEEDS[step.kind], memory=with_headroom(step.megabytes << 20)), step.seconds)
        if step.kind
        else None
        for step in build.steps
    ]
    return simulation.simulate(nodes, runs, build.pools, cluster)


def lower_bound(steps: Sequence[Recorded], slots: int) -> float:
    """No schedule beats the critical path. Nor can steps that start at h or later, and are followed by t or
    more, be done before h + t + their work over the slots."""
    order = list(TopologicalSorter({index: step.needs for index, step in enumerate(steps)}).static_order())
    heads, tails = [0.0] * len(steps), [0.0] * len(steps)
    for index in order:
        heads[index] = max((heads[need] + steps[need].seconds for need in steps[index].needs), default=0)
    for index in reversed(order):
        for need in steps[index].needs:
            tails[need] = max(tails[need], steps[index].seconds + tails[index])
    rows = sorted(zip(tails, heads, (step.seconds for step in steps), strict=True), reverse=True)
    bound = max(map(sum, rows))
    for earliest in set(heads):
        work = 0.0
        for tail, head, seconds in rows:
            if head >= earliest:
                work += seconds
                bound = max(bound, earliest + tail + work / slots)
    return bound
