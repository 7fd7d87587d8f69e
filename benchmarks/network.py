"""Measure what a network costs: the bytes that a worker gets, and how busy slots stay behind a delay."""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sheet import Sheet, fill
from orchestrator.client.api import Api
from orchestrator.client.link import Link
from orchestrator.errors import OrchError
from tests.support.machines import Network

FILES, MOST_BYTES = 50_000, 100_000
UNRELATED, DATA_BYTES, MOST_FIRST_BYTES = 200_000, 2 << 30, 10_000_000
DELAY, COMPILES, LEAST_BUSY = 0.02, 40, 0.9

_CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(p CXX)
file(GLOB all *.cc)
add_library(all_ OBJECT ${all})
"""
# About a second of the compiler's time, and no file to read.
_SLOW = """
constexpr long f() {
  long s = NUMBER;
  for (int i = 0; i < 900; i++) for (int j = 0; j < 900; j++) s += j;
  return s;
}
""".lstrip()


def bytes_for_an_edit(scratch: Path) -> dict[str, int]:
    project = scratch / "large"
    for number in range(FILES):
        (folder := project / "include" / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.h").write_text(f"inline int value_{number} = {number};\n" * 20 * (number > 0))
    for number in range(8):
        (project / f"{number}.cc").write_text(f'#include "include/0/0.h"\nint source_{number};\n')
    (project / "CMakeLists.txt").write_text(_CMAKE)
    with Network(scratch / "edit") as network:
        network.coordinator()
        workers = {name: network.worker(name, "--slots", "1") for name in ("one", "two")}
        network.client.submit(project)
        before = {name: worker.received() for name, worker in workers.items()}
        (project / "include/0/0.h").write_text("int edited;\n")
        if network.client.submit(project).json["workers"].keys() != workers.keys():
            raise OrchError("not every worker took a job")
        return {name: worker.received() - before[name] for name, worker in workers.items()}


def bytes_for_a_first_compile(scratch: Path) -> int:
    """The unrelated files are headers, and lie in an include folder with the data."""
    project = scratch / "cluttered"
    for number in range(UNRELATED):
        (folder := project / str(number // 500)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.h").write_text(f"inline int value_{number} = {number};\n")
    with (project / "data.bin").open("wb") as data:
        data.writelines(os.urandom(1 << 20) for _ in range(DATA_BYTES >> 20))
    (project / "one.cc").write_text("#include <0/0.h>\n")
    (project / "CMakeLists.txt").write_text(f"{_CMAKE}include_directories(.)\n")
    with Network(scratch / "first") as network:
        network.coordinator()
        worker = network.worker("one")
        if network.client.submit(project).json["workers"] != {"one": 1}:
            raise OrchError("the worker did not compile")
        return worker.received()


def busy_share(scratch: Path, delay: float) -> tuple[float, float, float]:
    """The share of the time that slots ran a job, a job's mean seconds, and the seconds for all."""
    project = scratch / f"slow-{delay}"
    project.mkdir()
    (project / "CMakeLists.txt").write_text(_CMAKE)
    for number in range(COMPILES):
        (project / f"{number}.cc").write_text(
            _SLOW.replace("NUMBER", str(number)) + "constexpr long v = f(); long w = v;\n"
        )
    with Network(scratch / f"delay-{delay}") as network:
        network.coordinator()
        network.worker("far", "--slots", "2", delay=delay)
        time.sleep(2)  # for Celery to have connected
        id = network.client.submit(project).json["id"]
        events = list(Api(Link(network.address, token=network.tokens["client"])).events(id))
    started = min(event.time for event in events if event.started and event.started.worker)
    jobs = [
        (event.time, event.finished.seconds) for event in events if event.finished and event.finished.worker
    ]
    seconds, held = max(jobs)[0] - started, sum(held for _, held in jobs)
    return held / (2 * seconds), held / len(jobs), seconds


def measure(sheet: Sheet) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print(f"a first compile among {UNRELATED:,} files and {DATA_BYTES >> 30} GB of data", flush=True)
        moved = bytes_for_a_first_compile(Path(folder))
        sheet.at_most("sent to the worker", [moved / 1e6], MOST_FIRST_BYTES / 1e6, " MB")
    with tempfile.TemporaryDirectory() as folder:
        print(f"a one-line edit among {FILES:,} files", flush=True)
        moved = max(bytes_for_an_edit(Path(folder)).values())
        sheet.at_most("sent to a worker", [moved / 1000], MOST_BYTES / 1000, " kB")
        near, far = busy_share(Path(folder), 0), busy_share(Path(folder), DELAY)
    for name, (share, each, seconds) in (("no delay", near), (f"{DELAY * 1000:.0f} ms each way", far)):
        print(f"{name}: slots {share:.1%} busy, {each:.2f} s a job, {seconds:.1f} s in all")
    for what, share in (("slots busy behind the delay", far[0]), ("throughput behind it", near[2] / far[2])):
        sheet.row(what, f"{share:.1%}; target: at least {LEAST_BUSY:.0%}", share >= LEAST_BUSY)


if __name__ == "__main__":
    sys.exit(fill(measure))
