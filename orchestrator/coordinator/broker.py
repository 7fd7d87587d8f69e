"""Hands jobs' ids to workers through Celery."""

import asyncio

from celery import Celery
from kombu.exceptions import OperationalError

from orchestrator.wire.broker import TASK, configure_celery, queue_of

_RESEND_SECONDS = 1
_OFFERS = 20


class Broker:
    def __init__(self, url: str) -> None:
        self._celery = configure_celery(Celery("orch", set_as_current=False), url)

    async def offer(self, worker: str, job: str, taken: asyncio.Event) -> str:
        """Again and again, for a broker may lose all that it holds. Returns the fault, if it is not taken."""
        sending = None
        for _ in range(_OFFERS):
            if not sending or sending.done():
                sending = asyncio.ensure_future(asyncio.to_thread(self._send, worker, job))
            try:
                async with asyncio.timeout(_RESEND_SECONDS):
                    await taken.wait()
                return ""
            except TimeoutError:
                was_sent = sending.done() and sending.result()
        return f"the worker {worker} did not pick up the job" if was_sent else "the broker cannot be reached"

    def _send(self, worker: str, job: str) -> bool:
        try:
            self._celery.send_task(TASK, [job], queue=queue_of(worker), retry=False)
        except OperationalError:
            return False
        return True
