"""Time a cold build of googletest with its samples, by Orch and by CMake with ninja, in turns.

Orch's time is all that a user waits for: the cluster's start with empty caches, the upload, configure, the
build, the install step and the fetch. Ninja gets the same number of slots.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.driver import Driver
from orchestrator.errors import OrchError

TARGET = 1.25
_WORKLOAD = "googletest"


def time_ninja(source: Path, scratch: Path, defines: list[str], slots: int) -> tuple[float, float]:
    """Seconds for configure, and for the build."""
    times = [time.monotonic()]
    configure = [
        "cmake",
        "-GNinja",
        "-S",
        str(source),
        "-B",
        str(scratch),
        "-DCMAKE_BUILD_TYPE=Release",
        *defines,
    ]
    for command in (configure, ["ninja", "-C", str(scratch), f"-j{slots}"]):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        times.append(time.monotonic())
    return times[1] - times[0], times[2] - times[1]


def time_orch(source: Path, scratch: Path, defines: list[str], slots: int) -> float:
    with Driver(scratch / "home", {"ORCH_SLOTS": str(slots)}) as orch:
        started = time.monotonic()
        orch.submit(source, *defines, "--out", scratch / "out")
        return time.monotonic() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, slots = parser.parse_args().rounds, len(os.sched_getaffinity(0))
    try:
        source = workloads.fetch(_WORKLOAD)
        defines = [f"-D{key}={value}" for key, value in workloads.options(_WORKLOAD).items()]
        whole, bare = [], []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as scratch:
                configure, build = time_ninja(source, Path(scratch, "ninja"), defines, slots)
                seconds = time_orch(source, Path(scratch), defines, slots)
            whole.append(seconds / (configure + build))
            bare.append(seconds / build)
            print(f"cmake {configure:.1f} s, ninja -j{slots} {build:.1f} s, orch {seconds:.1f} s", flush=True)
    except OrchError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    ratio = statistics.median(bare)
    print(f"cold build: {statistics.median(whole):.2f} of cmake and ninja together")
    print(f"            {ratio:.2f} of ninja alone (target: at most {TARGET})")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
