"""The table of docs/performance.md. It runs each row's benchmark, and exits with 1 on a miss."""

import argparse
import subprocess
import sys
from typing import NamedTuple

from benchmarks.sheet import MISSED, TARGET


class Row(NamedTuple):
    work: str
    command: str
    measures: tuple[str, ...]  # of those that the benchmark prints
    needs_frameworks: bool = True


ROWS = {
    "cold": Row("ONNX Runtime, cold", "rivals --only cold", ("its CPU, against the tools'", "slots busy")),
    "checkout": Row("A new checkout of it", "rivals --only checkout", ("times as fast as the best",)),
    "commit": Row("The same at the next commit", "rivals --only commit", ("times as fast as the best",)),
    "wide": Row(
        "PyTorch on 128 slots",
        "replay pytorch --only wide",
        ("against the bound", "against distcc", "the coordinator, a compile"),
    ),
    "tenfold": Row(
        "Ten times its compiles",
        "replay pytorch --only tenfold",
        ("time to compile", "the coordinator's CPU", "its memory", "a worker's memory"),
    ),
    "develop": Row("One edit by `orch develop`, on each", "replay --only develop", ("beyond its own",)),
    "tiny": Row("2,000 tiny sources", "cold --projects example --peers sccache", ("against sccache",), False),
    "incremental": Row(
        "3,000 steps", "incremental 3000", ("nothing changed: more by", "one edit: more by"), False
    ),
}


def _measure(row: Row, folder: list[str]) -> list[str]:
    """The lines with its measures. All that the benchmark prints is passed on."""
    module, *words = row.command.split()
    start = (
        ["benchmarks.frameworks.system", *folder, module]
        if row.needs_frameworks
        else [f"benchmarks.{module}"]
    )
    found = []
    with subprocess.Popen(
        [sys.executable, "-m", *start, *words], stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            if line.strip().startswith(row.measures) and TARGET in line:
                found.append(" ".join(line.split()))
    is_whole = all(any(line.startswith(name) for line in found) for name in row.measures)
    return found if is_whole else [*found, f"it ended early, with exit status {process.returncode} {MISSED}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=ROWS)
    parser.add_argument("--folder", help="where the frameworks' system lies")
    asked = parser.parse_args()
    folder = ["--folder", asked.folder] if asked.folder else []
    results = {ROWS[name].work: _measure(ROWS[name], folder) for name in asked.only or ROWS}
    print("\n| Work | Result |\n|---|---|")
    for work, lines in results.items():
        print(*(f"| {work} | {line} |" for line in lines), sep="\n")
    return int(any(line.endswith(MISSED) for lines in results.values() for line in lines))


if __name__ == "__main__":
    sys.exit(main())
