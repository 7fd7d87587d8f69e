"""Eight compiles of about 600 MB among forty light ones, on one worker with 8 slots and 2 GB.

`python -m benchmarks.memory` exits with 1 if a build fails, or the second retries or passes the budget.
"""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.sheet import Sheet, fill
from tests.support.driver import heavy_source
from tests.support.machines import Network

HEAVY, LIGHT, MEGABYTES, BUDGET = 8, 40, 600, 2 << 30
_CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfile(GLOB all *.c)\nadd_library(parts ${all})\n"


def _held(worker: psutil.Process) -> int:
    """By its jobs, measured apart from Orch."""
    total = 0
    for process in worker.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


def _build(network: Network, worker: psutil.Process, project: Path, what: str) -> tuple[int, int]:
    """The most that its jobs held, and its retries."""
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(network.client.submit, project, "--clean", "--no-cache")
        while not build.done():
            peak = max(peak, _held(worker))
            time.sleep(0.05)
    result = build.result().json
    largest = max(each["memory"] for each in network.client.run("logs", result["id"], "--json").json)
    retries = result["faults"]["memory"] + result["faults"]["lost"]
    print(
        f"{what}: {result['seconds']:.0f} s, {retries} retries, "
        f"at most {peak >> 20:,} of {BUDGET >> 20:,} MB, the largest compile {largest >> 20:,} MB",
        flush=True,
    )
    return peak, retries


def measure(sheet: Sheet) -> None:
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder, "machines")) as network:
        (project := Path(folder, "project")).mkdir()
        (project / "CMakeLists.txt").write_text(_CMAKE)
        for number in range(HEAVY + LIGHT):
            name = f"part_{number:02}"  # The heavy ones are first in line, and nothing shows what they need.
            (project / f"{name}.c").write_text(
                heavy_source(name, MEGABYTES) if number < HEAVY else f"int {name};\n"
            )
        network.coordinator()
        worker = network.worker("one", "--slots=8", f"--memory={BUDGET >> 30}G").program()
        _build(network, worker, project, "first build")
        peak, retries = _build(network, worker, project, "second build")
    sheet.at_most("its memory", [peak / 2**20], BUDGET >> 20, " MB")
    sheet.row("its retries", f"{retries}; target: none", not retries)


if __name__ == "__main__":
    sys.exit(fill(measure))
