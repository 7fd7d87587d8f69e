"""Ends an attempt that says nothing about its step."""

from dataclasses import replace

from orchestrator.action.model import Result, Status
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.observe.recorder import Recorder
from orchestrator.rules.plan import Plan
from orchestrator.schedule.protocol import Lost, Outcome, Recheck, Refused, Starved
from orchestrator.wire.messages import Attempt


def drop(recorder: Recorder, attempt: Attempt, reason: str, waits: tuple[int, ...] = ()) -> Outcome:
    """The step is checked again, once the steps in `waits` have settled."""
    recorder.finished(replace(attempt, outcome="dropped", reason=reason))
    return Recheck(waits)


def set_aside(build: ManifestBuild, plan: Plan, attempt: Attempt, result: Result) -> Outcome:
    recorder = build.engine.recorder
    attempt = replace(attempt, outcome="dropped", reason=build.engine.root.for_user(result.reason))
    if result.status in (Status.KILLED, Status.EVICTED):
        starved = Starved(result.peak, result.status is Status.KILLED)
        reason = "it was killed for memory" if starved.killed else "its worker ran short of memory"
        recorder.finished(replace(attempt, reason=reason, fault="memory"))
        build.costing.starved(plan, starved, attempt.reserved)
        return starved
    if result.status is Status.WORKER_FAULT:
        recorder.finished(replace(attempt, fault="lost"))
        return Lost()
    recorder.finished(attempt)
    return Refused() if result.status is Status.WORKER_DIFFERS else Recheck(())
