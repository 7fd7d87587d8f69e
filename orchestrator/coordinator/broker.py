"""Hands jobs' ids to workers through Celery."""

from concurrent.futures import Future, ThreadPoolExecutor

from celery import Celery
from kombu.exceptions import OperationalError

from orchestrator.wire.broker import TASK, configure_celery, queue_of

_SENDERS = 8  # for a broker that is far away


class Broker:
    def __init__(self, url: str) -> None:
        self._celery = configure_celery(Celery("orch", set_as_current=False), url)
        self._senders = ThreadPoolExecutor(_SENDERS)

    def offer(self, worker: str, job: str) -> Future[bool]:
        """Whether the broker took it. Nothing need wait for that, since it may still lose it."""
        return self._senders.submit(self._send, worker, job)

    def _send(self, worker: str, job: str) -> bool:
        try:
            self._celery.send_task(
                TASK, [job], task_id=job, queue=queue_of(worker), retry=False, argsrepr="", kwargsrepr=""
            )
        except OperationalError:
            return False
        return True
