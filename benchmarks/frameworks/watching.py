"""Follows one build, and its coordinator's CPU and answers meanwhile."""

import threading
import time
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.sheet import seconds
from orchestrator.client import Client
from orchestrator.errors import OrchError
from orchestrator.wire.messages import Attempt, Build, Event
from tests.support.driver import Driver


@dataclass
class Watched:
    build: Build
    events: list[Event] = field(default_factory=list)
    samples: list[tuple[float, float]] = field(default_factory=list)  # the time, and the CPU's seconds so far
    answers: list[float] = field(default_factory=list)  # the seconds that each `orch status` took

    def cpu(self, start: float, end: float) -> float:
        """From the last sample before `start` to the first after `end`."""
        first, last = bisect(self.samples, (start,)) - 1, bisect(self.samples, (end,))
        return self.samples[min(last, len(self.samples) - 1)][1] - self.samples[max(first, 0)][1]

    def compiling(self) -> tuple[float, float]:
        """When the first compile started, and the last ended."""
        started = (event.time for event in self.events if event.started and event.started.stage == "compile")
        return min(started), max(self.ends())

    def cpu_for_a_compile(self) -> float:
        """In milliseconds, with all else that the coordinator does meanwhile."""
        return 1000 * self.cpu(*self.compiling()) / self.build.steps["compile"].ran

    def attempts(self) -> list[Attempt]:
        return [event.finished for event in self.events if event.finished]

    def packed(self) -> float:
        """When the wheel was there, and had only to be verified."""
        return max(each.time for each in self.events if each.finished and each.finished.stage != "verify")

    def ends(self) -> list[float]:
        return [event.time for event in self.events if event.finished and event.finished.stage == "compile"]


def watch(
    client: Driver,
    coordinator: psutil.Process,
    folder: Path,
    *flags: str,
    asks_status: bool = True,
) -> Watched:
    submitted = client.submit(folder, "--detach", *flags).json["id"]
    found = Client(client.variables["ORCH_COORDINATOR"], client.variables["ORCH_TOKEN"]).find(submitted)
    watched, ended = Watched(found.build), threading.Event()

    def sample() -> None:
        while not ended.wait(0.02):
            watched.samples.append((time.time(), sum(coordinator.cpu_times()[:2])))

    def ask() -> None:
        if client.run("status", submitted, "--json").json["id"] != submitted:
            raise OrchError("`orch status` tells of another build")

    def keep_asking() -> None:
        while asks_status and not ended.wait(1):
            watched.answers.append(seconds(ask))

    with ThreadPoolExecutor() as pool:
        helpers = [pool.submit(sample), pool.submit(keep_asking)]
        try:
            for event in found.events():
                watched.events.append(event)
        finally:
            ended.set()
            watched.build = found.cancel()
    for helper in helpers:
        helper.result()
    if failure := watched.build.failure:
        outputs = [
            each.finished.output[-2000:] for each in watched.events if each.finished and each.finished.reason
        ]
        raise OrchError("\n".join([failure.cause, *outputs[-2:]]))
    return watched
