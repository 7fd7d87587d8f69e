"""What the tracer costs in one build: strace's CPU time, and the coordinator's for reading the traces."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.sheet import Sheet

LOGGED = {"ORCH_LOG_LEVEL": "debug"}  # The coordinator then tells what each reading took.
_POLL_SECONDS = 0.1
_READING = re.compile(r"reading a trace took ([\d.]+) s")


@dataclass
class TracerCost:
    strace: Counter[str] = field(default_factory=Counter)  # in milliseconds, by kind of step
    reading: float = 0
    unsampled: float = 0  # the most that strace can have used between its last sample and its end

    @property
    def seconds(self) -> float:
        return self.strace.total() / 1000 + self.reading + self.unsampled

    def tell(self, sheet: Sheet) -> None:
        for kind, milliseconds in self.strace.most_common():
            sheet.row(f"strace, for {kind}", f"{milliseconds / 1000:.1f} s of CPU")
        sheet.row("strace, between samples", f"at most {self.unsampled:.1f} s")
        sheet.row("reading the traces", f"{self.reading:.1f} s")


@contextmanager
def measured(coordinator: psutil.Process, log: Callable[[], str]) -> Iterator[TracerCost]:
    """strace ends with its sandbox, and nothing collects its times, so they are sampled."""
    cost, ended, start = TracerCost(), threading.Event(), len(log())
    latest: dict[tuple[int, float], tuple[str, float]] = {}

    def sample() -> None:
        while not ended.wait(_POLL_SECONDS):
            for pid in _below(coordinator.pid):
                with suppress(psutil.Error, OSError):
                    if Path(f"/proc/{pid}/comm").read_text() == "strace\n":
                        process = psutil.Process(pid)
                        kind = latest.get(key := (pid, process.create_time()), (_kind(process.cmdline()),))[0]
                        latest[key] = (kind, sum(process.cpu_times()[:2]))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield cost
    finally:
        ended.set()
        sampler.join()
    for kind, seconds in latest.values():
        cost.strace[kind] += round(1000 * seconds)
    readings = list(map(float, _READING.findall(log()[start:])))
    cost.reading, cost.unsampled = sum(readings), len(readings) / 2 * _POLL_SECONDS


def busy_seconds() -> float:
    """Of the whole machine, so far."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def _below(pid: int) -> Iterator[int]:
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, file.read_text().split()):
                yield child
                yield from _below(child)


def _kind(argv: list[str]) -> str:
    text = " ".join(argv)
    if "ulimit -n" in text:
        return "links"
    if "-DCMAKE_MAKE_PROGRAM" in text:
        return "configure"
    if " --wheel " in text or "bdist_wheel" in text or "get_requires_for_build" in text:
        return "the project's backend"
    return "generators" if " -c cd " in text else "the rest"
