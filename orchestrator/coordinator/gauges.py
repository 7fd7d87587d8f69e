"""The metrics that are read off the cluster at each scrape."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector as Source

from orchestrator.coordinator.builds import Builds
from orchestrator.coordinator.collector import Collector
from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.coordinator.fleet import Fleet
from orchestrator.observe.metrics import KINDS
from orchestrator.schedule.protocol import Need, Place
from orchestrator.wire.jobs import Figures
from orchestrator.wire.messages import Worker

_POOLS = ("coordinator", "cpu", "cuda", "device")


@dataclass(eq=False)
class ClusterGauges(Source):
    builds: Builds
    dispatcher: Dispatcher
    fleet: Fleet
    collector: Collector

    def collect(self) -> Iterator[Metric]:
        states = _zeros(("queued", "running")) | Counter(self.builds.active_states())
        yield _gauge("active_builds", "Builds that have not ended.", "state", states)
        workers = {(pool, state): 0 for pool in _POOLS[1:3] for state in ("ready", "draining", "set-aside")}
        workers |= Counter((_POOLS[1 + each.cuda], _state(each)) for each in self.fleet.workers())
        yield _gauge("workers", "Workers that are present.", "pool state", workers)
        queued, running = self.dispatcher.scheduler.census.steps()
        yield _gauge("queue_steps", "Steps that are ready, and wait for a slot.", "kind", _by_kind(queued))
        yield _gauge(
            "running_steps", "Steps that have a slot, or are next for one.", "kind", _by_kind(running)
        )
        wanted = _by_kind(self.dispatcher.scheduler.census.wanted_slots())
        yield _gauge("wanted_slots", "The slots that would let every ready step run now.", "kind", wanted)
        yield from self._capacity()
        yield _gauge("store_bytes", "What the coordinator keeps.", "kind", self.collector.sizes)
        yield _gauge("store_cap_bytes", "The caps on that.", "store", self.collector.caps)
        disk = shutil.disk_usage(self.builds.folder)
        yield _gauge("disk_bytes", "The disk of ORCH_HOME.", "state", {"used": disk.used, "free": disk.free})

    def _capacity(self) -> Iterator[Metric]:
        slots = _zeros((pool, state) for pool in _POOLS for state in ("used", "free"))
        memory = _zeros((pool, state) for pool in _POOLS[:3] for state in ("reserved", "free"))
        # An embedded worker comes after the coordinator, whose slots it shares. They count once, as its.
        for place, used in {
            place.host: (place, used) for place, used in self.dispatcher.scheduler.load()
        }.values():
            pool, (used_slots, reserved) = _pool(place), used.at(place)
            slots[pool, "used"] += used_slots
            slots[pool, "free"] += place.slots - used_slots
            if place.memory:
                memory[pool, "reserved"] += reserved
                memory[pool, "free"] += place.memory - reserved
        yield _gauge("slots", "Slots of the places that take new steps.", "pool state", slots)
        yield _gauge("memory_bytes", "Their memory.", "pool state", memory)


@dataclass(eq=False)
class WorkerGauges(Source):
    worker: Worker
    figures: Figures

    def collect(self) -> Iterator[Metric]:
        worker, own = self.worker, self.figures
        for name, text, used, free in (
            ("slots", "Its slots.", own.slots_used, worker.slots - own.slots_used),
            (
                "memory_bytes",
                "Its --memory, as its jobs hold it.",
                own.memory_used,
                worker.memory - own.memory_used,
            ),
            ("disk_bytes", "The disk of its ORCH_HOME.", own.disk_used, own.disk_free),
        ):
            yield _gauge(f"worker_{name}", text, "state", {"used": used, "free": max(0, free)})
        jobs = CounterMetricFamily("orch_worker_jobs", "Jobs that it has reported.", labels=["outcome"])
        for outcome in ("ran", "cached", "failed", "dropped"):
            jobs.add_metric([outcome], own.jobs.get(outcome, 0))
        yield jobs
        yield CounterMetricFamily("orch_worker_busy_seconds", "Its finished jobs' time.", own.busy_seconds)


def _gauge(name: str, text: str, labels: str, values: Mapping[Any, int]) -> Metric:
    """A key is a tuple if there are several labels."""
    family = GaugeMetricFamily(f"orch_{name}", text, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


def _zeros(keys: Iterable[Any]) -> dict[Any, int]:
    return dict.fromkeys(keys, 0)


def _by_kind(counts: Counter[Need]) -> dict[str, int]:
    return {kind: sum(counts[need] for need in KINDS if KINDS[need] == kind) for kind in _POOLS}


def _state(worker: Worker) -> str:
    return "draining" if worker.draining else "set-aside" if worker.set_aside else "ready"


def _pool(place: Place) -> str:
    return next(
        KINDS[need]
        for need in (Need.CUDA, Need.COMPILER, Need.DEVICE, Need.COORDINATOR)
        if need in place.serves
    )
