"""A coordinator and workers on simulated machines, with a checkout whose compilers are FAKE."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.frameworks import compilers, tracing
from benchmarks.frameworks.checkout import Framework
from tests.support.machines import Machine, Network


@dataclass(frozen=True)
class Replay:
    framework: Framework
    folder: Path
    network: Network
    coordinator: psutil.Process
    workers: list[Machine]
    log: Callable[[], str]


@contextmanager
def cluster(framework: Framework, pace: float, workers: int, slots: int) -> Iterator[Replay]:
    """Only the coordinator's Python environments outlast it."""
    folder, machines = compilers.check_out(framework), framework.store.with_name("machines")
    compilers.set_pace(framework, pace)
    pythons, kept = machines / "coordinator/home/coordinator/pythons", machines.with_name("pythons")
    shutil.rmtree(machines, ignore_errors=True)
    for each in (pythons.parent, kept):
        each.mkdir(parents=True, exist_ok=True)
    kept.rename(pythons)
    try:
        with Network(machines) as network:
            coordinator = network.coordinator("--cache=off", isolated=False, **tracing.LOGGED)
            flags = (f"--slots={slots // workers}", "--memory=256G")
            started = [network.worker(f"w{number}", *flags) for number in range(workers)]
            yield Replay(framework, folder, network, coordinator.program(), started, lambda: coordinator.log)
    finally:
        pythons.rename(kept)
        shutil.rmtree(machines)
