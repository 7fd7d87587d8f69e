"""Drive the real scheduler with a recorded build's times and memory, on simulated workers.

`python -m benchmarks.simulator [NAME ...]` exits with 1 if a build with history takes over 1.05 times the
lower bound. Checks, transfers and the network take no time here.
"""

import argparse
import sys

from orchestrator.config import caps
from orchestrator.errors import OrchError
from tests.support import recording
from tests.support.simulation import TARGET, lower_bound, places, simulate

_HEADING = "build            steps  slots     bound  with history  first build  manifest order"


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
