"""Gathers the results of quick jobs, so that one call reports several."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.wire.batches import BATCH
from orchestrator.wire.jobs import JobResult
from workers.coordinator_client import Enclosure

_HOLD_SECONDS = 0.5


@dataclass
class _Batch:
    rows: list[tuple[JobResult, Enclosure, float]] = field(default_factory=list)  # with when each came
    sent: threading.Event = field(default_factory=threading.Event)


class Outbox:
    def __init__(self, report: Callable[[Sequence[tuple[JobResult, Enclosure]]], None]) -> None:
        self._report = report
        self._batch = _Batch()
        self._lock = threading.Lock()

    def send(self, result: JobResult, enclosure: Enclosure = None, may_wait: bool = False) -> None:
        """Returns once the call that carries it has ended. Only the thread that makes it gets its error."""
        with self._lock:
            batch = self._batch
            batch.rows.append((result, enclosure, time.monotonic()))
            may_wait &= len(batch.rows) < BATCH
        if may_wait and batch.sent.wait(_HOLD_SECONDS):
            return
        with self._lock:
            if is_first := batch is self._batch:
                self._batch = _Batch()
        if not is_first:
            batch.sent.wait()
            return
        try:
            now = time.monotonic()
            self._report([(replace(each, held=now - came), files) for each, files, came in batch.rows])
        finally:
            batch.sent.set()
