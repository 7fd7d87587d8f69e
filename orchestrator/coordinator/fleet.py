"""The workers that are present, and the jobs that each holds. Celery is the only way a job starts."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from celery import Celery
from kombu.exceptions import OperationalError

from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.errors import UsageError
from orchestrator.schedule.protocol import Need, Place, PlaceJoined, PlaceLeft
from orchestrator.wire.broker import TASK, configure_celery, queue_of
from orchestrator.wire.jobs import Job, JobResult
from orchestrator.wire.messages import Worker

_CLAIM_SECONDS = 20
_ABORT_SECONDS = 2.5
_log = logging.getLogger(__name__)


@dataclass
class _Member:
    worker: Worker
    aborts: asyncio.Queue[str] = field(default_factory=asyncio.Queue)


@dataclass
class _Held:
    job: Job
    worker: str
    result: asyncio.Future[JobResult]
    claimed: bool = False


class Fleet:
    def __init__(self, broker: str, dispatcher: Dispatcher, hosts: dict[str, str]) -> None:
        """`hosts` names, for a worker that shares its slots with another place, their common budget."""
        self._celery = configure_celery(Celery("orch", set_as_current=False), broker)
        self._dispatcher = dispatcher
        self._hosts = hosts
        self._members: dict[str, _Member] = {}
        self._jobs: dict[str, _Held] = {}

    def workers(self) -> list[Worker]:
        return [
            replace(member.worker, running=sum(held.worker == name for held in self._jobs.values()))
            for name, member in sorted(self._members.items())
        ]

    @contextlib.contextmanager
    def attending(self, worker: Worker) -> Iterator[asyncio.Queue[str]]:
        """The worker gets jobs until this ends. Yields the ids of those to abort, and "" to dismiss it."""
        if worker.name in self._members or not worker.name or not worker.slots:
            raise UsageError(f"a worker needs slots and a name of its own, not {worker.name!r}")
        member = self._members[worker.name] = _Member(worker)
        serves = frozenset([Need.COMPILER, Need.CUDA] if worker.cuda else [Need.COMPILER])
        host = self._hosts.get(worker.name, worker.name)
        self._dispatcher.send(PlaceJoined(Place(worker.name, host, worker.slots, serves, bool(worker.gpus))))
        try:
            yield member.aborts
        finally:
            del self._members[worker.name]
            self._dispatcher.send(PlaceLeft(worker.name))
            for id, held in self._jobs.items():
                if held.worker == worker.name:
                    self.report(JobResult(id, fault=f"the worker {worker.name} went away"))

    def dismiss(self) -> None:
        for member in self._members.values():
            member.aborts.put_nowait("")

    async def run(self, worker: str, job: Job) -> JobResult:
        """Cancelling aborts the job, and waits briefly for the worker to have killed it."""
        if worker not in self._members:
            return JobResult(job.id, fault=f"the worker {worker} went away")
        held = self._jobs[job.id] = _Held(job, worker, asyncio.get_running_loop().create_future())
        try:
            await asyncio.to_thread(self._celery.send_task, TASK, [job.id], queue=queue_of(worker))
            await asyncio.wait([held.result], timeout=_CLAIM_SECONDS)
            if not held.claimed:  # The broker lost the message.
                self.report(JobResult(job.id, fault=f"the worker {worker} did not pick up the job"))
            return await asyncio.shield(held.result)
        except OperationalError as error:
            _log.warning("cannot reach the broker: %s", error)
            return JobResult(job.id, fault="the broker cannot be reached")
        except asyncio.CancelledError:
            if held.claimed and worker in self._members:
                self._members[worker].aborts.put_nowait(job.id)
                await asyncio.wait([held.result], timeout=_ABORT_SECONDS)
            raise
        finally:
            del self._jobs[job.id]

    def claim(self, id: str) -> Job | None:
        """Only once, so that a message which the broker delivers twice runs once."""
        held = self._jobs.get(id)
        if not held or held.claimed or held.result.done():
            return None
        held.claimed = True
        return held.job

    def has_jobs_in(self, workspace: str) -> bool:
        return any(held.job.needs.workspace == workspace for held in self._jobs.values())

    def report(self, result: JobResult) -> None:
        if (held := self._jobs.get(result.id)) and not held.result.done():
            held.result.set_result(result)
