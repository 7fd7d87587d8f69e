"""A first submit, with no cluster running: googletest with its samples, against CMake and ninja.

Orch's time is all that a user waits for: the cluster's start with empty caches, the upload, configure, the
build, the install step and the fetch.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.peers import Peers
from benchmarks.sheet import Sheet, fill, spread
from tests.support.driver import SLOTS, Driver

_WORKLOAD = "googletest"


def _time_orch(source: Path, scratch: Path, defines: list[str]) -> tuple[float, float]:
    """Seconds until configure starts, and until the end."""
    with Driver(scratch / "home", {"ORCH_SLOTS": str(SLOTS)}) as orch:
        started = time.time()
        result = orch.submit(source, *defines, "--out", scratch / "out")
        ended = time.time()
        return next(each.time for each in orch.events(result) if each.started) - started, ended - started


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, source = parser.parse_args().rounds, workloads.fetch(_WORKLOAD)
    defines = [*workloads.defines(_WORKLOAD), "-DCMAKE_BUILD_TYPE=Release"]
    waits, whole, bare = [], [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as scratch:
            configure, build = Peers(source, Path(scratch, "peers"), defines, SLOTS).build("ninja")
            wait, seconds = _time_orch(source, Path(scratch), defines)
        waits.append(wait)
        whole.append(seconds / (configure + build))
        bare.append(seconds / build)
    sheet.at_most("until configure starts", waits, 3, " s")
    sheet.row("against CMake and ninja", spread(whole))
    sheet.at_most("against ninja alone", bare, 1.25)


if __name__ == "__main__":
    sys.exit(fill(measure))
