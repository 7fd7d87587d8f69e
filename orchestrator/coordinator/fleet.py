"""The workers that are present, and the jobs that each holds. Celery is the only way a job starts."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from celery import Celery
from kombu.exceptions import OperationalError

from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.errors import UsageError
from orchestrator.schedule.protocol import DEVICES, Need, Place, PlaceJoined, PlaceLeft
from orchestrator.wire.broker import TASK, configure_celery, queue_of
from orchestrator.wire.jobs import PROTOCOL, WORKER_NAME, Job, JobResult
from orchestrator.wire.messages import Worker

_CLAIM_SECONDS = 20
_ABORT_SECONDS = 2.5
_log = logging.getLogger(__name__)


class NameTakenError(UsageError):
    pass


@dataclass
class _Member:
    worker: Worker
    aborts: asyncio.Queue[str] = field(default_factory=asyncio.Queue)
    differences: dict[str, str] = field(default_factory=dict)  # by toolchain


@dataclass
class _Held:
    job: Job
    worker: str
    result: asyncio.Future[JobResult]
    claimed: bool = False


class Fleet:
    def __init__(self, broker: str, dispatcher: Dispatcher, hosts: dict[str, str]) -> None:
        """`hosts` names, for a worker on this machine, the place whose slots it shares."""
        self._celery = configure_celery(Celery("orch", set_as_current=False), broker)
        self._dispatcher = dispatcher
        self._hosts = hosts
        self._members: dict[str, _Member] = {}
        self._jobs: dict[str, _Held] = {}

    def workers(self) -> list[Worker]:
        running = Counter(held.worker for held in self._jobs.values())
        return [
            replace(member.worker, running=running[name], differences=tuple(member.differences.values()))
            for name, member in sorted(self._members.items())
        ]

    def is_remote(self, worker: str) -> bool:
        return worker not in self._hosts

    def note_proof(self, worker: str, toolchain: str, difference: str) -> None:
        """What `orch workers` says of a worker. It is tried again in every build."""
        if member := self._members.get(worker):
            member.differences.pop(toolchain, None)
            if difference:
                member.differences[toolchain] = f"{toolchain}: {difference}"

    @contextlib.contextmanager
    def attending(self, worker: Worker) -> Iterator[asyncio.Queue[str]]:
        """The worker gets jobs until this ends. Yields the ids of those to abort, and "" to dismiss it."""
        self._admit(worker)
        member = self._members[worker.name] = _Member(replace(worker, draining=False))
        offers = {Need.COMPILER: True, Need.CUDA: worker.cuda, Need.PINNED_CUDA: worker.installs_cuda}
        serves = frozenset(need for need, offered in offers.items() if offered)
        host, stages = self._hosts.get(worker.name, worker.name), self.is_remote(worker.name)
        self._dispatcher.send(
            PlaceJoined(Place(worker.name, host, worker.slots, serves, bool(worker.gpus), stages))
        )
        if worker.gpus:
            devices = worker.name + DEVICES
            self._dispatcher.send(
                PlaceJoined(Place(devices, devices, len(worker.gpus), frozenset([Need.DEVICE])))
            )
        _log.info("%s joined (slots: %d)", worker.name, worker.slots)
        try:
            yield member.aborts
        finally:
            _log.info("%s left", worker.name)
            del self._members[worker.name]
            self._withdraw(worker.name)
            for id, held in self._jobs.items():
                if held.worker == worker.name:
                    self.report(JobResult(id, fault=f"the worker {worker.name} went away"))

    def drain(self, worker: str) -> None:
        if member := self._members.get(worker):
            member.worker = replace(member.worker, draining=True)
            self._withdraw(worker)
            self._release_if_drained(worker)

    def _withdraw(self, worker: str) -> None:
        for place in (worker, worker + DEVICES):
            self._dispatcher.send(PlaceLeft(place))

    def _release_if_drained(self, worker: str) -> None:
        member = self._members.get(worker)
        if member and member.worker.draining and all(held.worker != worker for held in self._jobs.values()):
            member.aborts.put_nowait("")

    def _admit(self, worker: Worker) -> None:
        if worker.protocol != PROTOCOL:
            raise UsageError(
                f"it speaks protocol {worker.protocol}, and the coordinator speaks {PROTOCOL}",
                "Install the same version of Orch on both.",
            )
        if not (
            WORKER_NAME.fullmatch(worker.name)
            and worker.slots
            and all(map(str.isdecimal, worker.architectures))
        ):
            raise UsageError("a worker needs a plain name, slots, and numbers for architectures")
        if worker.name in self._members:
            raise NameTakenError(f"another worker is named {worker.name}", "Give this one a --name.")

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
        except OperationalError:
            return JobResult(job.id, fault="the broker cannot be reached")
        except asyncio.CancelledError:
            if held.claimed and worker in self._members:
                self._members[worker].aborts.put_nowait(job.id)
                await asyncio.wait([held.result], timeout=_ABORT_SECONDS)
            raise
        finally:
            del self._jobs[job.id]
            self._release_if_drained(worker)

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
