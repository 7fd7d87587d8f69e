"""Hands jobs' ids to workers through Celery."""

import asyncio
import logging
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor

from celery import Celery
from kombu.exceptions import OperationalError

from orchestrator.wire.broker import TASK, configure_celery, queue_of

_log = logging.getLogger(__name__)
_SENDERS = 8  # for a broker that is far away
_Offers = dict[str, Future[bool]]  # by job


class Broker:
    """The jobs that a worker is offered in one turn of the event loop share a message."""

    def __init__(self, url: str) -> None:
        self._celery = configure_celery(Celery("orch", set_as_current=False), url)
        self._senders = ThreadPoolExecutor(_SENDERS)
        self._due: dict[str, _Offers] = defaultdict(dict)  # by worker

    def offer(self, worker: str, job: str) -> Future[bool]:
        """Whether the broker took it. Nothing need wait for that, since it may still lose it."""
        if not self._due:
            asyncio.get_running_loop().call_soon(self._flush)
        return self._due[worker].setdefault(job, Future())

    def _flush(self) -> None:
        while self._due:
            self._senders.submit(self._send, *self._due.popitem())

    def _send(self, worker: str, offers: _Offers) -> None:
        if not (jobs := [job for job, offer in offers.items() if offer.set_running_or_notify_cancel()]):
            return
        is_taken = False
        try:
            self._celery.send_task(
                TASK, jobs, task_id=jobs[0], queue=queue_of(worker), retry=False, argsrepr="", kwargsrepr=""
            )
            is_taken = True
        except OperationalError:
            pass  # It is down. The jobs are offered again, and at last fail with that cause.
        except Exception as error:
            _log.error("the broker did not take the jobs of the worker %s: %r", worker, error)
        for job in jobs:
            offers[job].set_result(is_taken)
