"""One pass over a manifest: checks each step when its inputs are ready, and makes its attempts."""

import asyncio
import contextlib
import os
import secrets
import time
from collections.abc import Mapping, Set
from dataclasses import replace
from itertools import islice

from orchestrator.action.key import Command, Key
from orchestrator.action.model import Mode, Result, Status
from orchestrator.action.reads import paths_read
from orchestrator.engine import unscheduled
from orchestrator.engine.costing import LazyNodes
from orchestrator.engine.late_writes import LateWrites
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.ordering import Ordering, Writers
from orchestrator.engine.refusals import Refusals
from orchestrator.engine.set_aside import drop, set_aside
from orchestrator.engine.shared_step import SharedStep
from orchestrator.engine.step_attempt import RunNested, StepAttempt
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors import remote
from orchestrator.ninja.dyndep import Discovered, parse_dyndep
from orchestrator.ninja.model import Step
from orchestrator.rules.plan import Plan
from orchestrator.schedule.protocol import (
    Done,
    Failed,
    Outcome,
    Recheck,
    Start,
    Verdict,
)
from orchestrator.store.blobs import BadBlobError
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
        self._fleet = build.engine.fleet
        self._manifest = build.manifest
        self._keys = build.keys
        self._up_to_date = build.up_to_date
        self._explainer = build.explainer
        self._auditor = build.auditor
        self._costing = build.costing
        self._recorder = build.engine.recorder
        self._index = self._root.workspace.index
        self._clean_steps = clean_steps = build.clean_steps
        self._began = self._index.position
        if self._root.files.forgettings:
            clean_steps.mark_all_dirty()
        to_schedule = clean_steps.to_schedule()
        self._skipped = clean_steps.wanted - to_schedule
        self.nodes = LazyNodes(self._costing, self._manifest, self._skipped)
        self._to_schedule = to_schedule
        self.wanted = sorted(to_schedule if only is None else to_schedule & only)
        self.pools: Mapping[str, int] = self._manifest.graph.pools
        self.failures: list[OrchError] = []
        self._total = sum(not self._manifest.is_inert(self._manifest.steps[step]) for step in to_schedule)
        self._ordering = Ordering(self._root, self._manifest, self._skipped)
        self._refusals = Refusals(self._fleet, self._recorder)
        self._plans: dict[int, Plan] = {}
        self._dyndeps: dict[str, dict[str, Discovered]] = {}
        self._unreported: dict[int, Attempt] = {}
        self._left: dict[int, dict[str, Entry]] = {}
        self._attempts: dict[int, StepAttempt] = {}
        self._modes: dict[int, Mode] = {}
        self._repeated: set[int] = set()  # steps that have run again, without the files of later ones
        self._unchanged: set[int] = set()  # steps that run again although their key is the same
        self._done = 0
        self._late_writes = LateWrites(self._index, self._manifest)

    async def check(self, index: int) -> Verdict:
        step = self._manifest.steps[index]
        if self._manifest.is_inert(step):
            self._require_inputs(step)
            self._clean_steps.dirty().discard(step.index)
            self._ordering.settled.add(step.index)
            return Done()
        if self._clean_steps.is_clean(step.index) and not self._root.files.forgettings:
            self._ordering.settled.add(step.index)
            if step.index in self._clean_steps.pure:
                self._late_writes.checked(step, self._index.position)
            return self._advance()
        self._require_inputs(step)
        discovered = self._discovered(step)
        if discovered:
            unordered = self._ordering.unordered(step, map(self._manifest.absolute, discovered.inputs))
            if waits := self._ordering.wait_for_all(step, unordered):
                return Recheck(waits)
        plan = await self._build.plan(step, discovered)
        command = self._keys.command(plan)
        if not self._auditor.suspects(plan) and (
            verdict := await self._as_current(plan, command) or await self._from_cache(plan, command)
        ):
            return verdict
        await self._explainer.missed(plan, command, self._auditor.suspects(plan))
        self._plans[step.index] = plan
        if not plan.pure:
            self._ordering.generating.add(step.index)
        return await self._build.run_of(plan, self._modes.get(step.index))

    async def _as_current(self, plan: Plan, command: Command) -> Verdict | None:
        if (reads := self._up_to_date.last_reads(plan.name)) is None:
            return None
        key = await self._keys.prepared_key(plan, reads, command)
        unordered, waits = self._order(plan, key)
        if waits:
            return Recheck(waits)
        if self._up_to_date.is_current(plan, key):
            self._explainer.current(plan)
            return self._settle(plan, key, unordered, "current", self._index.position)
        self._modes.setdefault(plan.step.index, self._up_to_date.mode(plan, key))
        unchanged = self._up_to_date.is_unchanged(plan, key) and not self._up_to_date.is_volatile(plan)
        (self._unchanged.add if unchanged else self._unchanged.discard)(plan.step.index)
        return None

    async def _from_cache(self, plan: Plan, command: Command) -> Verdict | None:
        if not plan.pure:
            return await self._from_another_workspace(plan, command)
        async for hit in self._up_to_date.cached(plan, command):
            key, found = hit.key, hit.result
            unordered, waits = self._order(plan, key)
            if waits:
                return Recheck(waits)
            if self._auditor.draws(plan, key.digest, "the action cache", found.outputs, found.bare):
                break
            position = self._index.position
            with contextlib.suppress(BadBlobError):
                await remote.receive(self._root, plan, found.outputs, is_hit=True)
                self._explainer.hit(plan, key, found.seconds)
                self._up_to_date.remember_hit(plan, hit)
                self._report_hit(plan, found.printed)
                return self._settle(plan, key, unordered, "cached", position)
        return None

    async def _from_another_workspace(self, plan: Plan, command: Command) -> Verdict | None:
        step, position = SharedStep(self._build, plan, command), self._index.position
        if not (found := await step.find()):
            return None
        unordered, waits = self._order(plan, found.key)
        if waits:
            return Recheck(waits)
        try:
            result = await step.replay(found, position)
        except BadBlobError:
            return None
        if not result:
            return Recheck(())
        key = self._keys.key(plan, self._keys.reads_of(plan, result))
        self._late_writes.generated(plan.step, (*result.changed.written, *result.changed.deleted))
        self._explainer.hit(plan, key, found.effects.seconds)
        self._up_to_date.remember(plan, result, key, found.effects.seconds, True)
        self._report_hit(plan, result.output)
        return self._settle(plan, key, unordered, "cached", self._index.position)

    async def attempt(self, start: Start) -> Outcome:
        plan = self._plans[start.step]
        worker = start.worker
        attempt = Attempt(
            str(start.attempt), plan.label, plan.stage, worker, start.number, reserved=start.memory
        )
        self._recorder.started(attempt)
        if self._root.request.verbose:
            attempt = replace(attempt, command=plan.step.command, folder=plan.folder)
        unchanged = start.step in self._unchanged and start.number == 1
        run, started = (
            StepAttempt(self._build, plan, self._modes.get(start.step, Mode()), unchanged),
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
            tries = f" in {attempt.number} attempts" * (attempt.number > 1)
            self.failures += [OrchError(f"{attempt.step} failed{tries} ({attempt.reason})")] * final
        if final:
            failed_outputs.add(self._root.workspace, left)
            self._recorder.count(attempt.stage, self._plans[step].name, "failed")
            self._ordering.generating.discard(step)

    def forecast(self, seconds: float) -> None:
        copies = self._fleet.copying(self._recorder.id).items()
        told = (
            f"{name} is copying its inputs: {done:,} of {total:,} files" for name, (done, total) in copies
        )
        self._recorder.tell_of("copies", "; ".join(islice(told, _COPIES_NAMED)))
        if why := self._fleet.unstarted(self._recorder.id):
            self._recorder.note(f"Compiles are held up: {why}. `orch doctor` may tell more.", warning=True)
        self._recorder.progress(self._manifest.scope, self._done, max(self._done, self._total), seconds)

    def stranded(self, step: int, patience: float) -> OrchError:
        return self._refusals.explain(self._plans[step], patience)

    async def first_outdated(self) -> str:
        """A pure step that settled before a generator, which does not depend on it, changed what it reads."""
        for index in self._clean_steps.dirty() & self._skipped & self._clean_steps.pure:
            self._late_writes.checked(self._manifest.steps[index], self._began)
        for step, late in self._late_writes.suspects(self._clean_steps.dirty()):
            await asyncio.sleep(0)
            if not (reads := self._up_to_date.last_reads(self._manifest.name(step))):
                continue
            plan = await self._build.plan(step, self._discovered(step))
            key = await self._keys.prepared_key(plan, reads)
            if self._keys.is_affected(plan, key, late):
                unordered = self._ordering.unordered(step, paths_read(reads))
                self._warn_of_missing_dependencies(plan, unordered)
                if not self._up_to_date.is_current(plan, key):
                    self._clean_steps.dirty().add(step.index)
                    return plan.label
        return ""

    def unreached(self) -> set[int]:
        return self._to_schedule - self._ordering.settled

    async def _succeed(self, plan: Plan, attempt: Attempt, run: StepAttempt, result: Result) -> Outcome:
        key, step, changed = await run.key(result), plan.step.index, result.changed
        result = replace(result, volatile=self._up_to_date.volatile(plan, result, key))
        if plan.stage == "codegen":
            unscheduled.note_objects(self._root, self._recorder, plan, changed.written)
        if not plan.pure:
            self._late_writes.generated(plan.step, (*changed.written, *changed.deleted))
        unordered, waits = self._order(plan, key)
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
        self._modes[step] = result.mode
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
        self._report(replace(attempt, outcome=outcome), result.output)
        if waits:
            self._recorder.count(plan.stage, plan.name, outcome)
            return Recheck(waits)
        self._settle(plan, key, unordered, outcome, position)
        return Done(attempt.seconds, 0 if result.cache_hit else max(1, result.peak))

    def _fail(self, plan: Plan, attempt: Attempt, result: Result) -> Outcome:
        if plan.source or plan.stage == "compile":
            waits = self._ordering.excuse(plan.step, result.observed, result.changed_meanwhile)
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
            self._modes[plan.step.index] = result.mode
        return set_aside(self._build, plan, attempt, result)

    def _settle(self, plan: Plan, key: Key, unordered: Writers, outcome: str, position: int) -> Done:
        index = plan.step.index
        self._plans.pop(index, None)
        self._ordering.settled.add(index)
        self._ordering.generating.discard(index)
        if plan.pure:
            self._late_writes.checked(plan.step, position, key.observed.names)
            self._warn_of_missing_dependencies(plan, unordered)
        meanwhile = set(self._index.changes_after(position)).difference(self._up_to_date.written(plan))
        is_sure = not (unordered or self._keys.is_affected(plan, key, meanwhile))
        self._build.note_settled(plan, key, is_sure)
        self._recorder.count(plan.stage, plan.name, outcome)
        return self._advance()

    def _advance(self) -> Done:
        self._done += 1
        self._recorder.progress(self._manifest.scope, self._done, max(self._done, self._total))
        return Done()

    def _report_hit(self, plan: Plan, output: str) -> None:
        if output:
            self._report(
                Attempt(f"hit-{secrets.token_hex(6)}", plan.label, plan.stage, outcome="cached"), output
            )

    def _report(self, attempt: Attempt, output: str) -> None:
        self._recorder.finished(replace(attempt, output=self._root.for_user(output)))

    def _warn_of_missing_dependencies(self, plan: Plan, unordered: Writers) -> None:
        if plan.source and not plan.step.dyndep:
            for writer, path in unordered.items():
                self._build.warn_of_missing_dependency(plan, writer, path)

    def _order(self, plan: Plan, key: Key) -> tuple[Writers, tuple[int, ...]]:
        """The writers that a step does not declare, and those of them that it must still wait for."""
        unordered = self._ordering.unordered_in(plan.step, key.observed.contents)
        return unordered, self._ordering.wait_for_all(plan.step, unordered)

    def _require_inputs(self, step: Step) -> None:
        for path in (*step.inputs, *step.order_only):
            if not self._manifest.graph.producer(path):
                absolute = self._manifest.absolute(path)
                if not self._root.files.entry(absolute) and absolute not in self._manifest.by_output:
                    raise OrchError(
                        self._root.for_user(
                            f"{step.where}: {step.outputs[0]} needs {absolute}, which is missing"
                        ),
                        "No step makes it. If git ignores the file, add it to `include` in orch.toml.",
                    )

    def _discovered(self, step: Step) -> Discovered | None:
        if not step.dyndep:
            return None
        if step.dyndep not in self._dyndeps:
            text = os.fsdecode(self._root.files.read(self._manifest.absolute(step.dyndep)))
            self._dyndeps[step.dyndep] = parse_dyndep(step.dyndep, text)
            for output, discovered in self._dyndeps[step.dyndep].items():
                if producer := self._manifest.graph.producer(output):
                    self._ordering.discover(producer, map(self._manifest.absolute, discovered.outputs))
        for output in step.outputs:
            if output in self._dyndeps[step.dyndep]:
                return self._dyndeps[step.dyndep][output]
        raise OrchError(
            f"{step.where}: {step.dyndep} does not mention {step.outputs[0]}", "Mend what writes it."
        )
