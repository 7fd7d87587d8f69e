"""Compare the parser's commands with `ninja -t commands`, line for line, on real projects.

`python -m benchmarks.parser_oracle [WORKLOAD ...]` configures each one, builds nothing, and exits
with 1 if a line differs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from benchmarks import workloads
from orchestrator.errors import OrchError
from orchestrator.ninja.model import Graph
from orchestrator.ninja.parser import parse


def compare(graph: Graph, build: Path, targets: Sequence[str]) -> tuple[int, int]:
    """How many lines ninja prints for `targets` (none: the defaults), and how many of ours differ."""
    listing = subprocess.check_output(["ninja", "-t", "commands", *targets], cwd=build)
    theirs = os.fsdecode(listing).split("\n")[:-1]
    steps = graph.closure(targets or graph.defaults)
    ours = [line for step in steps if not step.phony for line in step.command.split("\n")]
    different = [(mine, other) for mine, other in zip_longest(ours, theirs) if mine != other]
    for mine, other in different[:3]:
        print(f"  orch:  {mine!r}\n  ninja: {other!r}", file=sys.stderr)
    return len(theirs), len(different)


def check(name: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        build = Path(scratch, "build")
        workloads.configure(name, workloads.copy(name, Path(scratch, "source")), build)
        graph = parse("build.ninja", lambda file: os.fsdecode((build / file).read_bytes()))
        default, default_wrong = compare(graph, build, [])
        every, every_wrong = compare(graph, build, [step.outputs[0] for step in graph.steps])
    wrong = default_wrong + every_wrong
    print(f"{name:18}{len(graph.steps):>8}{default:>18}{every:>14}{wrong:>11}", flush=True)
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads.WORKLOADS))
    names = parser.parse_args().workloads
    print(f"{'workload':18}{'steps':>8}{'default commands':>18}{'all commands':>14}{'different':>11}")
    agreed = []
    for name in names:
        try:
            agreed.append(check(name))
        except OrchError as error:
            print(f"{name}: error: {error}", file=sys.stderr)
            agreed.append(False)
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
