"""Runs one command as a graph of its own, so that it takes a slot like any other step."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from orchestrator.errors import ClusterError, OrchError
from orchestrator.execute.process import Finished
from orchestrator.observe.accounts import MOST_CAUSES, Line
from orchestrator.schedule.protocol import Done, Failed, Need, Node, Outcome, Run, Start, Verdict
from orchestrator.stages.context import Context
from orchestrator.wire.messages import Attempt


class SingleStep:
    nodes = (Node(seconds=1),)
    wanted = (0,)
    pools: Mapping[str, int] = MappingProxyType({})

    def __init__(
        self,
        context: Context,
        stage: str,
        label: str,
        command: str,
        run: Callable[[], Awaitable[Finished]],
        causes: Sequence[str],
    ) -> None:
        self._causes = causes[:MOST_CAUSES]
        self._context = context
        self._attempt = Attempt("", label, stage)
        self._command = command
        self._run = run

    async def check(self, step: int) -> Verdict:
        return Run(Need.COORDINATOR)

    async def attempt(self, start: Start) -> Outcome:
        recorder = self._context.recorder
        attempt = replace(self._attempt, id=str(start.attempt))
        recorder.started(attempt)
        finished = await self._run()
        attempt = replace(
            attempt, outcome="ran", seconds=finished.seconds, output=self._context.for_user(finished.output)
        )
        if finished.status:
            attempt = replace(attempt, outcome="failed", reason=finished.reason, command=self._command)
        recorder.finished(attempt)
        recorder.count(attempt.stage, attempt.step, attempt.outcome)
        recorder.accounts[f"<{attempt.step}>"] = Line(
            attempt.step,
            attempt.stage,
            outcome=attempt.outcome,
            seconds=attempt.seconds,
            causes=self._causes,
            roots=self._causes,
        )
        return Failed() if finished.status else Done()

    def failed(self, step: int, final: bool) -> None:
        """`attempt` has reported it."""

    def stranded(self, step: int, patience: float) -> OrchError:
        return ClusterError("the coordinator has no slot", "Start it with --slots 1 or more.")
