"""Keeps a worker in the cluster: joining, renewing its lease, coming back after a break, and draining."""

import contextlib
import logging
import threading
import time
from pathlib import Path

import grpc

from orchestrator.errors import ClusterError
from orchestrator.host import heartbeat
from orchestrator.wire.jobs import renewal_seconds
from orchestrator.wire.messages import Worker
from workers.coordinator_client import CoordinatorClient
from workers.jobs import Jobs

_RETRY_SECONDS = 0.5
_NAME_SECONDS = 20  # for the coordinator to notice that an earlier holder of the name is dead
_REFUSALS = ("UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_ARGUMENT", "UNIMPLEMENTED")
_log = logging.getLogger(__name__)


class Membership:
    def __init__(self, worker: Worker, coordinator: CoordinatorClient, jobs: Jobs, folder: Path) -> None:
        self._folder = folder
        self._worker = worker
        self._coordinator = coordinator
        self._jobs = jobs
        self._joined = self._has_joined = self._draining = False
        self.ended = threading.Event()
        self.refusal: ClusterError | None = None

    def attend(self) -> None:
        """Until the worker has drained, or is refused."""
        name_taken = 0
        try:
            while not self._draining:
                try:
                    self._listen()
                except grpc.RpcError as error:
                    name_taken = name_taken + 1 if error.code() is grpc.StatusCode.ALREADY_EXISTS else 0
                    is_another = not self._has_joined and name_taken * _RETRY_SECONDS > _NAME_SECONDS
                    if error.code().name in _REFUSALS or is_another:
                        self.refusal = ClusterError(f"the coordinator refused this worker: {error.details()}")
                        return
                    if name_taken == 1:
                        _log.warning("the name %s is in use: waiting for it", self._worker.name)
                if self._joined and not self._draining:
                    _log.warning("lost the coordinator: trying until it is back")
                self._joined = False
                self._jobs.registry.stop_all()  # The coordinator has given them up.
                time.sleep(0 if self._draining else _RETRY_SECONDS)
        finally:
            self.ended.set()

    def renew(self) -> None:
        pause = 0.0
        while not self.ended.wait(pause):
            pause = _RETRY_SECONDS / 2
            if self._joined:
                with contextlib.suppress(grpc.RpcError, OSError):
                    lease = self._coordinator.renew(
                        self._worker.name, self._jobs.registry.started(), self._jobs.figures()
                    )
                    heartbeat.beat(self._folder)
                    pause = renewal_seconds(lease)

    def drain(self) -> None:
        """Take no new job, and end once those in hand are done. Asked twice, end at once."""
        if self._joined and not self._draining:
            self._draining = True
            _log.info("draining: finishing the jobs in hand. Signal again to stop at once")
            with contextlib.suppress(grpc.RpcError):
                self._coordinator.drain(self._worker)
                return
        self.ended.set()

    def _listen(self) -> None:
        for order in self._coordinator.attend(self._worker):
            if order.job:
                self._jobs.registry.add(order.job)
            elif order.abort:
                self._jobs.abort(order.abort)
            elif order.drain:
                self._draining = True
            else:
                self._joined = self._has_joined = True
                _log.info(
                    "%s joined (slots: %d)",
                    self._worker.name,
                    self._worker.slots,
                    extra={"worker": self._worker.name},
                )
