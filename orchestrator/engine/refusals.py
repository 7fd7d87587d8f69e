"""Which places have failed a step, by toolchain, memory or faults, and what to say when none is left."""

from collections import defaultdict

from orchestrator.action.model import Result, Status
from orchestrator.errors import ClusterError
from orchestrator.executors.workers import Workers
from orchestrator.observe.recorder import Recorder
from orchestrator.rules.plan import Plan
from orchestrator.schedule.protocol import Need
from orchestrator.units import size
from orchestrator.wire.messages import Attempt, Worker

_WORKERS_NAMED = 20


class Refusals:
    def __init__(self, fleet: Workers, recorder: Recorder) -> None:
        self._fleet = fleet
        self._recorder = recorder
        self._reasons: dict[str, dict[str, str]] = defaultdict(dict)  # by proof, then by worker
        self._peaks: dict[str, int] = {}  # of the steps that have run out of memory
        self._killed_at: dict[str, int] = {}  # the most that those held which got SIGKILL

    def take(self, plan: Plan, attempt: Attempt, result: Result) -> None:
        if result.status in (Status.KILLED, Status.EVICTED):
            self._peaks[plan.name] = max(result.peak, attempt.reserved)
            if result.status is Status.KILLED:
                self._killed_at[plan.name] = max(result.peak, self._killed_at.get(plan.name, 0))
            else:
                self._killed_at.pop(plan.name, None)
        elif attempt.worker:
            self._take_proof(plan, attempt.worker, result)
            self._take_fault(attempt.worker, result)

    def refusers(self, plan: Plan) -> frozenset[str]:
        return frozenset(self._reasons[plan.proof])

    def _take_fault(self, worker: str, result: Result) -> None:
        if result.succeeded or result.failed:
            self._fleet.note_fault(worker, "")
        elif result.status is Status.WORKER_FAULT and self._fleet.note_fault(worker, result.reason):
            self._recorder.note(
                f"{worker} keeps failing its jobs, and is set aside. `orch workers` says why.", warning=True
            )

    def _take_proof(self, plan: Plan, worker: str, result: Result) -> None:
        name, reasons = plan.toolchain.name if plan.toolchain else plan.proof, self._reasons[plan.proof]
        work = f"{name} compiles" if plan.toolchain else name
        if result.status is Status.WORKER_DIFFERS and worker not in reasons:
            reasons[worker] = result.reason
            self._fleet.note_proof(worker, name, result.reason)
            self._recorder.note(f"{worker} gets no {work}: {result.reason}.", warning=bool(plan.toolchain))
        elif (result.succeeded or result.failed) and worker not in reasons:
            self._fleet.note_proof(worker, name, "")

    def explain(self, plan: Plan, patience: float) -> ClusterError:
        needs, workers = (
            plan.toolchain.name if plan.toolchain else "a compiler",
            self._fleet.workers(),
        )
        peak = self._peaks.get(plan.name, 0)
        if (held := self._killed_at.get(plan.name, peak)) < peak / 2:
            return ClusterError(
                f"{plan.label} keeps getting SIGKILL, although it held only {size(held)} of the {size(peak)} "
                "reserved for it",
                "Look for other programs that take the memory, and for a wrapper or watchdog that kills it.",
            )
        if peak:
            needs += f" and more than {size(peak)} of memory"
        if peak and plan.need is Need.COORDINATOR:
            cause = f"{plan.label} ran out of memory with the coordinator's {size(peak)} to itself"
            return ClusterError(cause, "Free some, or run the coordinator on a larger machine.")
        if patience:
            self._recorder.note(f"Waiting up to {patience:g} s for a worker with {needs}.")
        rows = [
            ("needs", needs + (", perhaps far more: it was stopped there" if peak else "")),
            *((worker.name, self._why(plan, worker)) for worker in workers[:_WORKERS_NAMED]),
        ]
        width = max(len(name) for name, _ in rows)
        cause = "\n".join(
            [f"no worker can compile {plan.label}", *(f"  {name:{width}}  {text}" for name, text in rows)]
        )
        if not workers:
            return ClusterError(cause, "Start one with the `orch worker` line that the coordinator printed.")
        if not peak:
            return ClusterError(cause, "Start a matching worker, or pin `toolchain` in orch.toml.")
        if self._fleet.is_remote(workers[0].name):
            return ClusterError(cause, "Start a worker with a larger --memory, or split the source.")
        return ClusterError(cause, "Raise ORCH_MEMORY if the machine has more, or split the source.")

    def _why(self, plan: Plan, worker: Worker) -> str:
        if worker.draining:
            return "is leaving"
        if worker.memory <= self._peaks.get(plan.name, 0):
            return f"has {size(worker.memory)}"
        if reason := self._reasons[plan.proof].get(worker.name):
            toolkits = (
                f"; it has {', '.join(worker.toolkits)}" if worker.toolkits and plan.need is Need.CUDA else ""
            )
            return reason + toolkits
        return "has no nvcc" if worker.installs_cuda else "takes no CUDA jobs"
