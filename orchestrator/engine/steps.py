"""One pass over a manifest: it has each step checked, makes its attempts, and judges their results."""

import time
from collections.abc import Mapping, Set
from dataclasses import replace
from itertools import islice

from orchestrator.action.model import Mode, Result, Status
from orchestrator.engine import unscheduled
from orchestrator.engine.costing import LazyNodes
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.manifest_pass import ManifestPass
from orchestrator.engine.refusals import Refusals
from orchestrator.engine.set_aside import drop, set_aside
from orchestrator.engine.shared_step import SharedStep
from orchestrator.engine.step_attempt import RunNested, StepAttempt
from orchestrator.engine.step_checks import StepChecks
from orchestrator.errors import ClusterError, OrchError
from orchestrator.rules.plan import Plan
from orchestrator.schedule.protocol import (
    Done,
    Failed,
    Outcome,
    Recheck,
    Start,
    Verdict,
)
from orchestrator.store.tree import Entry
from orchestrator.wire.messages import Attempt
from orchestrator.workspace import failed_outputs

_COPIES_NAMED = 3


class Steps:
    def __init__(self, build: ManifestBuild, run_nested: RunNested, only: Set[int] | None = None) -> None:
        """With `only`, the other steps are left for a later pass."""
        self._build = build
        self._run_nested = run_nested
        self._root = build.engine.root
        self._index = self._root.workspace.index
        self._fleet = build.engine.fleet
        self._recorder = build.engine.recorder
        self._manifest = build.manifest
        self._keys = build.keys
        self._up_to_date = build.up_to_date
        self._explainer = build.explainer
        self._auditor = build.auditor
        self._pass = ManifestPass(build)
        self._checks = StepChecks(build, self._pass)
        self.nodes = LazyNodes(build.costing, self._manifest, self._pass.skipped)
        self.wanted = sorted(self._pass.scheduled if only is None else self._pass.scheduled & only)
        self.pools: Mapping[str, int] = self._manifest.graph.pools
        self.failures: list[OrchError] = []
        self._refusals = Refusals(self._fleet, self._recorder)
        self._unreported: dict[int, Attempt] = {}
        self._left: dict[int, dict[str, Entry]] = {}
        self._attempts: dict[int, StepAttempt] = {}
        self._repeated: set[int] = set()  # steps that have run again, without the files of later ones

    async def check(self, index: int) -> Verdict:
        return await self._checks.check(index)

    async def first_outdated(self) -> str:
        return await self._checks.first_outdated()

    async def attempt(self, start: Start) -> Outcome:
        plan = self._pass.plans[start.step]
        worker = start.worker
        attempt = Attempt(
            str(start.attempt), plan.label, plan.stage, worker, start.number, reserved=start.memory
        )
        self._recorder.started(attempt)
        if self._root.request.verbose:
            attempt = replace(attempt, command=plan.step.command, folder=plan.folder)
        unchanged = start.step in self._pass.unchanged and start.number == 1
        run, started = (
            StepAttempt(self._build, plan, self._pass.modes.get(start.step, Mode()), unchanged),
            time.monotonic(),
        )
        self._attempts[start.attempt] = run
        try:
            result = await run.run(start, self._run_nested)
        except BaseException:
            self._recorder.finished(replace(attempt, outcome="dropped", reason="stopped"))
            self._explainer.spent(plan, time.monotonic() - started, "stopped")
            raise
        finally:
            del self._attempts[start.attempt]
        attempt = replace(
            attempt,
            worker=result.worker or worker,
            seconds=result.seconds or time.monotonic() - started,
            memory=result.peak,
            held=result.held,
        )
        self._refusals.take(plan, attempt, result)
        if result.succeeded:
            return await self._succeed(plan, attempt, run, result)
        if result.status is Status.FAILED:
            return self._fail(plan, attempt, result)
        return self._set_aside(plan, attempt, result)

    def duplicate(self, attempt: int, worker: str) -> None:
        if run := self._attempts.get(attempt):
            run.second_worker.set_result(worker)

    def failed(self, step: int, final: bool) -> None:
        attempt, left = self._unreported.pop(step), self._left.pop(step, {})
        if attempt.outcome == "dropped":
            verb = "compile" if attempt.stage == "compile" else "run"
            cause = f"no worker could {verb} {attempt.step}: {attempt.reason}"
            self.failures.append(ClusterError(cause, "Mend that, and submit again. `orch doctor` may help."))
        else:
            self._recorder.finished(replace(attempt, outcome="failed" if final else "retried"))
            if final:
                tries = f" in {attempt.number} attempts" if attempt.number > 1 else ""
                self.failures.append(OrchError(f"{attempt.step} failed{tries} ({attempt.reason})"))
        if final:
            failed_outputs.add(self._root.workspace, left)
            self._recorder.count(attempt.stage, self._pass.plans[step].name, "failed")
            self._pass.ordering.generating.discard(step)

    def forecast(self, seconds: float) -> None:
        copies = self._fleet.copying(self._recorder.id).items()
        told = (
            f"{name} is copying its inputs: {done:,} of {total:,} files" for name, (done, total) in copies
        )
        self._recorder.tell_of("copies", "; ".join(islice(told, _COPIES_NAMED)))
        if why := self._fleet.unstarted(self._recorder.id):
            self._recorder.note(f"Compiles are held up: {why}. `orch doctor` may tell more.", warning=True)
        self._pass.tell_progress(seconds)

    def stranded(self, step: int, patience: float) -> OrchError:
        return self._refusals.explain(self._pass.plans[step], patience)

    def unreached(self) -> set[int]:
        return self._pass.scheduled - self._pass.ordering.settled

    async def _succeed(self, plan: Plan, attempt: Attempt, run: StepAttempt, result: Result) -> Outcome:
        key, step, changed = await run.key(result), plan.step.index, result.changed
        result = replace(result, volatile=self._up_to_date.volatile(plan, result, key))
        if plan.stage == "codegen":
            unscheduled.note_objects(self._root, self._recorder, plan, changed.written)
        if not plan.pure:
            self._pass.late_writes.generated(plan.step, (*changed.written, *changed.deleted))
        unordered, waits = self._pass.order(plan, key)
        if self._keys.is_affected(
            plan, key, result.changed_meanwhile.union(self._index.changes_after(result.ended_at))
        ):
            doubt = "a file that it read changed meanwhile"
        elif run.built_on_its_last_run(result):
            doubt = "it must start without the files of its last run"
            result = replace(result, mode=replace(result.mode, rewinds=True))
        elif step not in self._repeated and run.saw_later_steps(key):
            doubt = "it must start without the files of later steps"
            self._repeated.add(step)
        elif not waits and self._auditor.wants_again(
            plan, key.digest, result, self._up_to_date.outputs_of(result)
        ):
            doubt = "the audit builds it again"
        else:
            doubt = ""
        self._pass.modes[step] = result.mode
        usual = self._explainer.usual_seconds(plan) if result.cache_hit else 0
        self._up_to_date.remember(
            plan, result, key, max(attempt.seconds + result.saved_seconds, usual), not doubt
        )
        self._build.account_for(plan, attempt.seconds, result)
        if doubt:
            return drop(self._recorder, attempt, doubt, waits)
        position = self._index.position
        if not (plan.pure or waits):
            shared = SharedStep(self._build, plan, key.command)
            if not await shared.ran(result, run.children, run.kept_files, attempt.seconds):
                self._up_to_date.void(plan)
                return drop(self._recorder, attempt, "its first run's files take the place of these")
        outcome = "cached" if result.cache_hit else "ran"
        self._pass.report(replace(attempt, outcome=outcome), result.output)
        if waits:
            self._recorder.count(plan.stage, plan.name, outcome)
            return Recheck(waits)
        self._pass.settle(plan, key, unordered, outcome, position)
        return Done(attempt.seconds, 0 if result.cache_hit else max(1, result.peak))

    def _fail(self, plan: Plan, attempt: Attempt, result: Result) -> Outcome:
        if plan.source or plan.stage == "compile":
            waits = self._pass.ordering.excuse(plan.step, result.observed, result.changed_meanwhile)
            if waits is not None:
                return drop(self._recorder, attempt, "it ran before a generator that it needs", waits)
        is_last = result.final or attempt.number >= self._build.retry_of(plan)[0].attempts
        if is_last and self._build.engine.sharing.failed(plan.name, plan.label):
            return drop(self._recorder, replace(attempt, output=result.output), result.reason)
        self._explainer.spent(plan, attempt.seconds, "failed")
        self._auditor.failed(plan)
        output, command = self._root.for_user(result.output), plan.step.command
        self._unreported[plan.step.index] = replace(
            attempt, output=output, reason=result.reason, command=command, folder=self._manifest.folder
        )
        self._left[plan.step.index] = result.changed.returned
        return Failed(attempt.seconds, result.final)

    def _set_aside(self, plan: Plan, attempt: Attempt, result: Result) -> Outcome:
        if result.status is Status.WORKER_FAULT:
            reason = self._root.for_user(result.reason)
            self._unreported[plan.step.index] = replace(attempt, outcome="dropped", reason=reason)
        elif result.status is Status.NEEDS_MODE:
            self._pass.modes[plan.step.index] = result.mode
        return set_aside(self._build, plan, attempt, result)
