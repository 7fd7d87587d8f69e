"""The workers that are present, and the jobs that each holds. Celery is the only way a job starts."""

import asyncio
import contextlib
import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import count

from orchestrator.coordinator.broker import Broker
from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.errors import UsageError
from orchestrator.observe.metrics import Metrics
from orchestrator.schedule.protocol import DEVICES, Need, Place, PlaceJoined, PlaceJudged, PlaceLeft
from orchestrator.wire.jobs import PROTOCOL, WORKER_NAME, Figures, Job, JobResult, Order, renewal_seconds
from orchestrator.wire.messages import Worker

_TICKS_PER_LEASE = 20
_FAULTS_IN_A_ROW = 3
_SET_ASIDE_SECONDS = 60
_ABORT_SECONDS = 2.5
_LATE_SECONDS = 4
_PICK_UP_SECONDS = 20
_NO_BROKER = "the broker cannot be reached"
_log = logging.getLogger(__name__)


class NameTakenError(UsageError):
    pass


@dataclass
class _Member:
    worker: Worker
    orders: asyncio.Queue[Order | None] = field(default_factory=asyncio.Queue)  # None dismisses it
    differences: dict[str, str] = field(default_factory=dict)  # by toolchain
    silent_ticks: int = 0
    faults: int = 0  # in a row
    taken: float = math.inf  # the number of the oldest job that it has picked up since its last renewal
    figures: Figures = field(default_factory=Figures)


@dataclass
class _Held:
    job: Job
    worker: str
    result: asyncio.Future[JobResult]
    offer: Future[bool]
    number: int = field(default_factory=count().__next__)
    has_started: bool = False
    unlisted: int = 0  # renewals in a row that left it out


class Fleet:
    def __init__(
        self, broker: str, dispatcher: Dispatcher, hosts: dict[str, str], lease: float, metrics: Metrics
    ) -> None:
        """`hosts` names, for a worker on this machine, the place whose slots it shares."""
        self.lease = lease
        self._broker = Broker(broker)
        self._dispatcher = dispatcher
        self._hosts = hosts
        self._unsandboxed: set[str] = set()  # An attempt may ask after its worker has left.
        self._metrics = metrics
        self._members: dict[str, _Member] = {}
        self._jobs: dict[str, _Held] = {}

    def workers(self) -> list[Worker]:
        running = Counter(held.worker for held in self._jobs.values())
        return [
            replace(member.worker, running=running[name], differences=tuple(member.differences.values()))
            for name, member in sorted(self._members.items())
        ]

    def builds_on(self, worker: str) -> list[str]:
        """One for each job that it holds."""
        return [held.job.build for held in self._jobs.values() if held.worker == worker]

    def places(self) -> list[Place]:
        return [place for place, _ in self._dispatcher.scheduler.load()]

    def figures(self, worker: str) -> tuple[Worker, Figures] | None:
        member = self._members.get(worker)
        return (member.worker, member.figures) if member else None

    def copying(self, build: str) -> dict[str, tuple[int, int]]:
        """The workers where a job of the build waits for files: how many each has, and wants."""
        names = {
            held.worker for held in self._jobs.values() if held.job.build == build
        } & self._members.keys()
        figures = ((name, self._members[name].figures) for name in sorted(names))
        return {name: (each.files_copied, each.files_wanted) for name, each in figures if each.files_wanted}

    def unstarted(self, build: str) -> str:
        """Why jobs of the build have not started, if that is taking long."""
        for held in self._jobs.values():
            is_late = held.unlisted * renewal_seconds(self.lease) >= _LATE_SECONDS
            if held.job.build == build and is_late and not held.has_started:
                is_sent = held.offer.done() and held.offer.result()
                return f"{held.worker} has not picked up its job" if is_sent else _NO_BROKER
        return ""

    def is_remote(self, worker: str) -> bool:
        return worker not in self._hosts

    def has_sandbox(self, worker: str) -> bool:
        return worker not in self._unsandboxed

    def note_proof(self, worker: str, toolchain: str, difference: str) -> None:
        """What `orch workers` says of a worker. It is tried again in every build."""
        if member := self._members.get(worker):
            member.differences.pop(toolchain, None)
            if difference:
                member.differences[toolchain] = f"{toolchain}: {difference}"

    def note_fault(self, worker: str, fault: str) -> bool:
        """What came of its last job. Returns whether that has set it aside."""
        if not (member := self._members.get(worker)):
            return False
        member.faults = member.faults + 1 if fault else 0
        if member.faults < _FAULTS_IN_A_ROW or member.worker.set_aside or len(self._members) == 1:
            return False
        _log.warning("%s is set aside: %s", worker, fault, extra={"worker": worker})
        self._judge(member, fault)
        asyncio.get_running_loop().call_later(_SET_ASIDE_SECONDS, self._judge, member, "")
        return True

    def _judge(self, member: _Member, fault: str) -> None:
        member.worker = replace(member.worker, set_aside=fault)
        if self._members.get(member.worker.name) is member:
            self._dispatcher.send(PlaceJudged(member.worker.name, bool(fault)))

    def renew(self, worker: str, jobs: Collection[str], figures: Figures) -> None:
        """One renewal may have been on its way when a job started. Two cannot."""
        if member := self._members.get(worker):
            member.silent_ticks, member.figures = 0, figures
            for id, held in self._jobs.items():
                if held.worker == worker:
                    if id in jobs:
                        self._note_start(held)
                    # It waits its turn behind an older one, and more offers would only lengthen the queue.
                    is_queued = not held.has_started and member.taken < held.number
                    held.unlisted = 0 if id in jobs or is_queued else held.unlisted + 1
                    if held.unlisted > 1 and not held.result.done():
                        self._chase(member, held)
            member.taken = math.inf

    def _note_start(self, held: _Held) -> None:
        if not held.has_started and (member := self._members.get(held.worker)):
            held.has_started, member.taken = True, min(member.taken, held.number)

    def _chase(self, member: _Member, held: _Held) -> None:
        """A job is offered again and again, since a broker may lose all that it holds."""
        id, name = held.job.id, held.worker
        if held.has_started:
            fault = f"the worker {name} lost the job"
        elif held.unlisted * renewal_seconds(self.lease) < _PICK_UP_SECONDS:
            if held.offer.done():
                held.offer = self._broker.offer(name, id)
            return
        elif held.offer.done() and held.offer.result():
            fault = f"the worker {name} did not pick up the job"
        else:
            fault = _NO_BROKER
        member.orders.put_nowait(Order(abort=id))
        self.report(JobResult(id, fault=fault))

    async def _expire(self, member: _Member) -> None:
        """It counts ticks, not time, so that a coordinator which stood still blames no worker."""
        while member.silent_ticks < _TICKS_PER_LEASE:
            await asyncio.sleep(self.lease / _TICKS_PER_LEASE)
            member.silent_ticks += 1
        _log.warning(
            "%s has been silent for %g s",
            member.worker.name,
            self.lease,
            extra={"worker": member.worker.name},
        )
        member.orders.put_nowait(None)

    @contextlib.contextmanager
    def attending(self, worker: Worker) -> Iterator[asyncio.Queue[Order | None]]:
        """The worker gets jobs until this ends."""
        self._admit(worker)
        (self._unsandboxed.discard if worker.sandbox else self._unsandboxed.add)(worker.name)
        member = self._members[worker.name] = _Member(replace(worker, draining=False, set_aside=""))
        offers = {Need.COMPILER: True, Need.CUDA: worker.cuda, Need.PINNED_CUDA: worker.installs_cuda}
        offers[Need.ANYWHERE] = self.is_remote(worker.name)
        serves = frozenset(need for need, offered in offers.items() if offered)
        host, stages = self._hosts.get(worker.name, worker.name), self.is_remote(worker.name)
        self._dispatcher.send(
            PlaceJoined(
                Place(worker.name, host, worker.slots, serves, bool(worker.gpus), stages, worker.memory)
            )
        )
        if worker.gpus:
            devices = worker.name + DEVICES
            self._dispatcher.send(
                PlaceJoined(Place(devices, devices, len(worker.gpus), frozenset([Need.DEVICE])))
            )
        _log.info("%s joined (slots: %d)", worker.name, worker.slots, extra={"worker": worker.name})
        expiring = asyncio.create_task(self._expire(member))
        try:
            yield member.orders
        finally:
            expiring.cancel()
            _log.info("%s left", worker.name, extra={"worker": worker.name})
            self._metrics.lost_leases.inc(not member.worker.draining)
            del self._members[worker.name]
            self._withdraw(worker.name)
            for id, held in self._jobs.items():
                if held.worker == worker.name:
                    self.report(JobResult(id, fault=f"the worker {worker.name} went away"))

    def drain(self, worker: str) -> None:
        if member := self._members.get(worker):
            member.worker = replace(member.worker, draining=True)
            member.orders.put_nowait(Order(drain=True))
            self._withdraw(worker)
            self._release_if_drained(worker)

    def _withdraw(self, worker: str) -> None:
        for place in (worker, worker + DEVICES):
            self._dispatcher.send(PlaceLeft(place))

    def _release_if_drained(self, worker: str) -> None:
        member = self._members.get(worker)
        if member and member.worker.draining and all(held.worker != worker for held in self._jobs.values()):
            member.orders.put_nowait(None)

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
            member.orders.put_nowait(None)

    async def run(self, worker: str, job: Job) -> JobResult:
        """Cancelling aborts the job, and waits briefly for the worker to have killed it."""
        if self.is_remote(worker):  # A proxy's address may hold a password.
            variables = {
                k: v for k, v in job.environment.variables.items() if not k.lower().endswith("_proxy")
            }
            job = replace(job, environment=replace(job.environment, variables=variables))
        if not (member := self._members.get(worker)):
            return JobResult(job.id, fault=f"the worker {worker} went away")
        member.orders.put_nowait(Order(job))
        result = asyncio.get_running_loop().create_future()
        held = self._jobs[job.id] = _Held(job, worker, result, self._broker.offer(worker, job.id))
        try:
            return await asyncio.shield(held.result)
        except asyncio.CancelledError:
            member.orders.put_nowait(Order(abort=job.id))
            await asyncio.wait([held.result], timeout=_ABORT_SECONDS)
            raise
        finally:
            held.offer.cancel()
            del self._jobs[job.id]
            self._release_if_drained(worker)

    def has_jobs_in(self, workspace: str, worker: str) -> bool:
        return any(
            (held.job.needs.workspace, held.worker) == (workspace, worker) for held in self._jobs.values()
        )

    def report(self, result: JobResult) -> None:
        if (held := self._jobs.get(result.id)) and not held.result.done():
            if not result.fault:
                self._note_start(held)
            held.result.set_result(result)
