"""Which workers could not stand in for which toolchain, and what to say when none is left."""

from collections import defaultdict

from orchestrator.errors import ClusterError
from orchestrator.schedule.protocol import Need
from orchestrator.stages.attempts import Dropped, Result
from orchestrator.stages.context import Context
from orchestrator.stages.plan import Plan
from orchestrator.wire.messages import Worker

_WORKERS_NAMED = 20


class Refusals:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._reasons: dict[str, dict[str, str]] = defaultdict(dict)  # by proof, then by worker

    def take(self, plan: Plan, worker: str, result: Result | Dropped) -> None:
        name, reasons = plan.toolchain.name if plan.toolchain else "", self._reasons[plan.proof]
        if isinstance(result, Dropped) and result.differs and worker not in reasons:
            reasons[worker] = result.reason
            self._context.fleet.note_proof(worker, name, result.reason)
            self._context.recorder.note(f"{worker} gets no {name} compiles: {result.reason}.", warning=True)
        elif isinstance(result, Result) and worker not in reasons:
            self._context.fleet.note_proof(worker, name, "")

    def explain(self, plan: Plan, patience: float) -> ClusterError:
        needs, workers = (
            plan.toolchain.name if plan.toolchain else "a compiler",
            self._context.fleet.workers(),
        )
        if patience:
            self._context.recorder.note(f"Waiting up to {patience:g} s for a worker with {needs}.")
        rows = [
            ("needs", needs),
            *((worker.name, self._why(plan, worker)) for worker in workers[:_WORKERS_NAMED]),
        ]
        width = max(len(name) for name, _ in rows)
        cause = "\n".join(
            [f"no worker can compile {plan.label}", *(f"  {name:{width}}  {text}" for name, text in rows)]
        )
        if not workers:
            return ClusterError(cause, "Start one with the `orch worker` line that the coordinator printed.")
        return ClusterError(cause, "Start a matching worker, or pin `toolchain` in orch.toml.")

    def _why(self, plan: Plan, worker: Worker) -> str:
        if worker.draining:
            return "is leaving"
        if reason := self._reasons[plan.proof].get(worker.name):
            toolkits = f"; it has {', '.join(worker.toolkits)}" * (
                bool(worker.toolkits) and plan.need is Need.CUDA
            )
            return reason + toolkits
        return "has no nvcc" if worker.installs_cuda else "takes no CUDA jobs"
