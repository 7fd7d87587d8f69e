"""One pass over a manifest: checks each step when its inputs are ready, and makes its attempts."""

import asyncio
import contextlib
import os
import secrets
import time
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import partial
from itertools import islice

from orchestrator.engine import unscheduled
from orchestrator.engine.costing import LazyNodes
from orchestrator.engine.facts import Action, Command
from orchestrator.engine.late_writes import LateWrites
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.ordering import Ordering, Writers
from orchestrator.engine.refusals import Refusals
from orchestrator.engine.split_link import SplitLink
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors import remote
from orchestrator.executors.attempts import Dropped, Result
from orchestrator.executors.local import LocalAttempt, place_of
from orchestrator.executors.shims.nesting import Build
from orchestrator.ninja.dyndep import Discovered, parse_dyndep
from orchestrator.ninja.model import Step
from orchestrator.observe.accounts import SCCACHE
from orchestrator.rules.plan import Plan
from orchestrator.schedule.protocol import Done, Failed, Lost, Need, Outcome, Recheck, Refused, Start, Verdict
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.tree import Entry
from orchestrator.wire.messages import Attempt
from orchestrator.workspace import failed_outputs
from orchestrator.workspace.lock import LockHold

_COPIES_NAMED = 3


class Steps:
    def __init__(self, build: ManifestBuild, build_nested: Build, only: Set[int] | None = None) -> None:
        """With `only`, the other steps are left for a later pass."""
        self._build = build
        self._build_nested = build_nested
        self._context = build.context
        self._manifest = build.manifest
        self._keys = build.keys
        self._up_to_date = build.up_to_date
        self._explainer = build.explainer
        self._auditor = build.auditor
        self._costing = build.costing
        self._recorder = self._context.recorder
        self._index = self._context.workspace.index
        self._clean_steps = clean_steps = build.clean_steps
        self._began = self._index.position
        if self._context.files.forgettings:
            clean_steps.mark_all_dirty()
        to_schedule = clean_steps.to_schedule()
        self._skipped = clean_steps.wanted - to_schedule
        for step in clean_steps.dirty() if clean_steps.lines else ():
            clean_steps.settled_outputs.forget(self._manifest.outputs(self._manifest.steps[step]))
        self.nodes = LazyNodes(self._costing, self._manifest, self._skipped)
        self._to_schedule = to_schedule
        self.wanted = sorted(to_schedule if only is None else to_schedule & only)
        self.pools: Mapping[str, int] = self._manifest.graph.pools
        self.failures: list[OrchError] = []
        self._total = sum(not self._manifest.is_inert(self._manifest.steps[step]) for step in to_schedule)
        self._ordering = Ordering(self._context, self._manifest, self._skipped)
        self._refusals = Refusals(self._context)
        self._plans: dict[int, Plan] = {}
        self._dyndeps: dict[str, dict[str, Discovered]] = {}
        self._unreported: dict[int, Attempt] = {}
        self._left: dict[int, dict[str, Entry]] = {}
        self._direct: set[int] = set()
        self._unchanged: set[int] = set()  # steps that run again although their key is the same
        self._done = 0
        self._late_writes = LateWrites(self._index, self._manifest)

    async def check(self, step: int) -> Verdict:
        return await self._check(self._manifest.steps[step])

    async def _check(self, step: Step) -> Verdict:
        if self._manifest.is_inert(step):
            self._require_inputs(step)
            self._clean_steps.dirty().discard(step.index)
            self._ordering.settled.add(step.index)
            return Done()
        if self._clean_steps.is_clean(step.index) and not self._context.files.forgettings:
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
        plan = await self._build.planner.plan(step, discovered)
        command = self._keys.command(plan)
        if not self._auditor.suspects(plan) and (
            verdict := await self._as_current(plan, command) or await self._from_cache(plan, command)
        ):
            return verdict
        await self._explainer.missed(plan, command, self._auditor.suspects(plan))
        self._plans[step.index] = plan
        if not plan.pure:
            self._ordering.generating.add(step.index)
        if self._up_to_date.nests(plan):
            self._direct.add(step.index)
        return await self._build.run_of(plan)

    async def _as_current(self, plan: Plan, command: Command) -> Verdict | None:
        if (reads := self._up_to_date.last_reads(plan.name)) is None:
            return None
        action = await self._keys.prepared_action(plan, reads, command)
        unordered, waits = self._order(plan, action)
        if waits:
            return Recheck(waits)
        if self._up_to_date.is_current(plan, action):
            self._explainer.current(plan)
            return self._settle(plan, action, unordered, "current", self._index.position)
        unchanged = self._up_to_date.is_unchanged(plan, action)
        (self._unchanged.add if unchanged else self._unchanged.discard)(plan.step.index)
        return None

    async def _from_cache(self, plan: Plan, command: Command) -> Verdict | None:
        async for hit in self._up_to_date.cached(plan, command):
            action, found = hit.action, hit.result
            unordered, waits = self._order(plan, action)
            if waits:
                return Recheck(waits)
            if self._auditor.draws(plan, action.key, "the action cache", found.outputs, found.bare):
                break
            position = self._index.position
            with contextlib.suppress(BadBlobError):
                await remote.receive(self._context, plan, found.outputs)
                self._explainer.hit(plan, action, found.seconds)
                self._up_to_date.remember_hit(plan, hit)
                if found.printed:
                    attempt = Attempt(f"hit-{secrets.token_hex(6)}", plan.label, plan.stage, outcome="cached")
                    self._report(attempt, Result(found.printed))
                return self._settle(plan, action, unordered, "cached", position)
        return None

    async def attempt(self, start: Start) -> Outcome:
        plan = self._plans[start.step]
        worker = "" if plan.need is Need.COORDINATOR else start.place
        attempt = Attempt(
            str(start.attempt), plan.label, plan.stage, worker, start.number, reserved=start.memory
        )
        self._recorder.started(attempt)
        hold = LockHold(self._context.lock, exclusive=self._is_direct(plan) and not plan.pure)
        started = time.monotonic()
        try:
            if self._is_direct(plan) or not worker:
                await hold.acquire()
            started = time.monotonic()
            result = await self._run(plan, worker, start, hold)
        except BaseException:
            self._recorder.finished(replace(attempt, outcome="dropped", reason="stopped"))
            self._explainer.spent(plan, time.monotonic() - started, "stopped")
            raise
        finally:
            hold.release()
        attempt = replace(attempt, seconds=time.monotonic() - started)
        self._refusals.take(plan, attempt, result)
        if isinstance(result, Dropped):
            return self._drop(plan, attempt, result)
        attempt = replace(attempt, seconds=result.seconds or attempt.seconds, memory=result.peak)
        return self._fail(plan, attempt, result) if result.reason else self._succeed(plan, attempt, result)

    def failed(self, step: int, final: bool) -> None:
        attempt, left = self._unreported.pop(step), self._left.pop(step, {})
        if attempt.outcome == "dropped":
            cause = f"no worker could compile {attempt.step}: {attempt.reason}"
            self.failures.append(ClusterError(cause, "Mend that, and submit again. `orch doctor` may help."))
        else:
            self._recorder.finished(replace(attempt, outcome="failed" if final else "retried"))
            tries = f" in {attempt.number} attempts" * (attempt.number > 1)
            self.failures += [OrchError(f"{attempt.step} failed{tries} ({attempt.reason})")] * final
        if final:
            failed_outputs.add(self._context.workspace, left)
            self._recorder.count(attempt.stage, self._plans[step].name, "failed")
            self._ordering.generating.discard(step)

    def forecast(self, seconds: float) -> None:
        copies = self._context.fleet.copying(self._recorder.id).items()
        told = (
            f"{name} is copying its inputs: {done:,} of {total:,} files" for name, (done, total) in copies
        )
        self._recorder.tell_of("copies", "; ".join(islice(told, _COPIES_NAMED)))
        if why := self._context.fleet.unstarted(self._recorder.id):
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
            plan = await self._build.planner.plan(step, self._discovered(step))
            action = await self._keys.prepared_action(plan, reads)
            if self._keys.is_affected(plan, action, late):
                unordered = self._ordering.unordered(step, action.observed.paths())
                self._warn_of_missing_dependencies(plan, unordered)
                if not self._up_to_date.is_current(plan, action):
                    self._clean_steps.dirty().add(step.index)
                    return plan.label
        return ""

    def unreached(self) -> set[int]:
        return self._to_schedule - self._ordering.settled

    async def _run(self, plan: Plan, worker: str, start: Start, hold: LockHold) -> Result | Dropped:
        context = self._context
        for output in plan.outputs:
            if place := place_of(context, output):
                context.workspace.make_folder(place.rpartition("/")[0], plan.name)
        if direct := self._is_direct(plan):
            self._up_to_date.void(plan)
        if worker:
            afresh = context.request.no_cache or self._auditor.suspects(plan)
            return await remote.run_job(
                context, self._build.shipper, plan, start, self._keys.compiler_environment.digest, afresh
            )
        unchanged = plan.step.index in self._unchanged and start.number == 1
        undo = partial(
            self._build.rewind.changes, plan, self._up_to_date.last_reads(plan.name) or (), unchanged
        )
        timeout = self._build.retry_of(plan)[1]
        attempt = LocalAttempt(context, plan, start.number, timeout, undo, unchanged)
        if direct:
            return await attempt.run_directly(hold, start.attempt, self._build_nested)
        return await attempt.run(SplitLink(self._build, plan.split_link) if plan.split_link else None)

    def _succeed(self, plan: Plan, attempt: Attempt, result: Result) -> Outcome:
        reads = self._up_to_date.reads_of(plan, result)
        action = self._keys.action(plan, reads)
        if plan.stage == "codegen" and (plan.make_jobs or result.compiled or result.stateful):
            unscheduled.note_objects(self._context, plan.label, plan.name, result.written)
        if not plan.pure:
            self._late_writes.generated(plan.step, (*result.written, *result.deleted))
        unordered, waits = self._order(plan, action)
        sound = not self._keys.is_affected(plan, action, result.changed_meanwhile)
        outputs = self._up_to_date.outputs_of(result)
        again = sound and not waits and self._auditor.wants_again(plan, action.key, result, outputs)
        seconds = max(attempt.seconds + result.spared, self._explainer.usual_seconds(plan) * result.cache_hit)
        self._up_to_date.remember(plan, result, action, seconds, sound and not again)
        self._explainer.spent(plan, attempt.seconds, SCCACHE if result.cache_hit else "ran")
        if result.spared:
            self._explainer.spared_the_link(plan, result.spared)
        elif not result.cache_hit:
            self._costing.ran(plan, attempt.seconds, result.peak)
        if action.observed.volatile:
            self._explainer.never_reusable(plan, action.observed.volatile)
        if again:
            return self._drop(plan, attempt, Dropped("the audit builds it again"))
        if not sound:
            return self._drop(plan, attempt, Dropped("a file that it read changed meanwhile"), waits)
        outcome = "cached" if result.cache_hit else "ran"
        self._report(replace(attempt, outcome=outcome), result)
        if waits:
            self._recorder.count(plan.stage, plan.name, outcome)
            return Recheck(waits)
        self._settle(plan, action, unordered, outcome, self._index.position)
        return Done(attempt.seconds, 0 if result.cache_hit else max(1, result.peak))

    def _fail(self, plan: Plan, attempt: Attempt, result: Result) -> Outcome:
        if plan.source or plan.stage == "compile":
            waits = self._ordering.excuse(
                plan.step, result.output, result.reads or (), result.changed_meanwhile
            )
            if waits is not None:
                return self._drop(plan, attempt, Dropped("it ran before a generator that it needs"), waits)
        self._explainer.spent(plan, attempt.seconds, "failed")
        self._auditor.failed(plan)
        output, command = self._context.for_user(result.output), plan.step.command
        self._unreported[plan.step.index] = replace(
            attempt, output=output, reason=result.reason, command=command, folder=self._manifest.folder
        )
        self._left[plan.step.index] = result.left
        return Failed(attempt.seconds, result.final)

    def _drop(self, plan: Plan, attempt: Attempt, dropped: Dropped, waits: tuple[int, ...] = ()) -> Outcome:
        attempt = replace(attempt, outcome="dropped", reason=self._context.for_user(dropped.reason))
        if starved := dropped.starved:
            self._recorder.finished(replace(attempt, fault="memory", memory=starved.peak))
            self._costing.starved(plan, starved, attempt.reserved)
            return starved
        self._recorder.finished(replace(attempt, fault="lost" * (dropped.fault and not dropped.differs)))
        if dropped.differs:
            return Refused()
        if dropped.fault:
            self._unreported[plan.step.index] = attempt
            return Lost()
        if dropped.needs_direct:
            self._direct.add(plan.step.index)
        return Recheck(waits)

    def _settle(self, plan: Plan, action: Action, unordered: Writers, outcome: str, position: int) -> Done:
        index = plan.step.index
        self._plans.pop(index, None)
        self._ordering.settled.add(index)
        self._ordering.generating.discard(index)
        if plan.pure:
            self._late_writes.checked(plan.step, position, action.observed.names)
            self._warn_of_missing_dependencies(plan, unordered)
        meanwhile = set(self._index.changes_after(position)).difference(self._up_to_date.written(plan))
        is_sure = not (unordered or self._keys.is_affected(plan, action, meanwhile))
        self._build.note_settled(plan, action, is_sure)
        self._recorder.count(plan.stage, plan.name, outcome)
        return self._advance()

    def _advance(self) -> Done:
        self._done += 1
        self._recorder.progress(self._manifest.scope, self._done, max(self._done, self._total))
        return Done()

    def _report(self, attempt: Attempt, result: Result) -> None:
        self._recorder.finished(replace(attempt, output=self._context.for_user(result.output)))

    def _warn_of_missing_dependencies(self, plan: Plan, unordered: Writers) -> None:
        if plan.source and not plan.step.dyndep:
            for writer, path in unordered.items():
                self._build.warn_of_missing_dependency(plan, writer, path)

    def _order(self, plan: Plan, action: Action) -> tuple[Writers, tuple[int, ...]]:
        """The writers that a pure step does not declare, and those of them that it must still wait for."""
        unordered = self._ordering.unordered_in(plan.step, action.observed.contents) if plan.pure else {}
        return unordered, self._ordering.wait_for_all(plan.step, unordered)

    def _is_direct(self, plan: Plan) -> bool:
        return plan.step.index in self._direct or not self._context.sandbox.bwrap

    def _require_inputs(self, step: Step) -> None:
        for path in (*step.inputs, *step.order_only):
            if not self._manifest.graph.producer(path):
                absolute = self._manifest.absolute(path)
                if not self._context.files.entry(absolute) and absolute not in self._manifest.by_output:
                    raise OrchError(
                        self._context.for_user(
                            f"{step.where}: {step.outputs[0]} needs {absolute}, which is missing"
                        ),
                        "No step makes it. If git ignores the file, add it to `include` in orch.toml.",
                    )

    def _discovered(self, step: Step) -> Discovered | None:
        if not step.dyndep:
            return None
        if step.dyndep not in self._dyndeps:
            text = os.fsdecode(self._context.files.read(self._manifest.absolute(step.dyndep)))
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
