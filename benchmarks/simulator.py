"""Drive the real scheduler with a recorded build's times and memory, on simulated workers.

`python -m benchmarks.simulator [NAME ...]` exits with 1 if a build with history takes over 1.05 times the
lower bound. Checks, transfers and the network take no time here.
"""

import argparse
import sys
from collections.abc import Sequence
from graphlib import TopologicalSorter

from benchmarks import recording
from benchmarks.recording import Recorded, Recording
from orchestrator.config import caps
from orchestrator.errors import OrchError
from orchestrator.schedule import simulation
from orchestrator.schedule.protocol import Need, Node, Place, Run, with_headroom

TARGET = 1.05
_HEADING = "build            steps  slots     bound  with history  first build  manifest order"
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


def main() -> int:
    known = recording.names()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=known)
    parser.add_argument("--slots", type=int, nargs="+", default=[16, 128, 2000])
    parser.add_argument("--worker-slots", type=int, default=16)
    parser.add_argument("--worker-memory", default="64G")
    arguments = parser.parse_args()
    if unknown := set(arguments.names).difference(known):
        parser.error(f"unknown recording {min(unknown)!r}: choose from {', '.join(known)}")
    if min(*arguments.slots, arguments.worker_slots) < 1:
        parser.error("slots start at 1")
    try:
        memory = caps.size("--worker-memory", arguments.worker_memory)
    except OrchError as error:
        parser.error(error.cause)
    print(_HEADING)
    worst = 0.0
    for name in arguments.names:
        build = recording.load(name)
        steps = build.steps
        # With nothing to tell steps apart, the scheduler takes them in the manifest's order.
        beliefs = [step.seconds for step in steps], [step.estimate for step in steps], [0.0] * len(steps)
        for slots in arguments.slots:
            cluster, bound = places(slots, arguments.worker_slots, memory), lower_bound(steps, slots)
            again, first, plain = (simulate(build, cluster, each) / bound for each in beliefs)
            count, worst = sum(bool(step.kind) for step in steps), max(worst, again)
            print(
                f"{name:16}{count:>6}{slots:>7}{bound:>8.1f} s{again:>14.3f}{first:>13.3f}{plain:>16.3f}",
                flush=True,
            )
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
