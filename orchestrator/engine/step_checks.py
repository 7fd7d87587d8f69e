"""Finds out whether a step whose inputs are ready is current, is cached, or has to run."""

import asyncio
import contextlib
import os
import secrets

from orchestrator.action.key import Command
from orchestrator.action.reads import paths_read
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.manifest_pass import ManifestPass
from orchestrator.engine.shared_step import SharedStep
from orchestrator.errors import OrchError
from orchestrator.executors import remote
from orchestrator.ninja.dyndep import Discovered, parse_dyndep
from orchestrator.ninja.model import Step
from orchestrator.rules.plan import Plan
from orchestrator.schedule.protocol import (
    Done,
    Recheck,
    Verdict,
)
from orchestrator.store.blobs import BadBlobError
from orchestrator.wire.messages import Attempt


class StepChecks:
    def __init__(self, build: ManifestBuild, manifest_pass: ManifestPass) -> None:
        self._build = build
        self._pass = manifest_pass
        self._root = build.engine.root
        self._index = self._root.workspace.index
        self._manifest = build.manifest
        self._clean_steps = build.clean_steps
        self._keys = build.keys
        self._up_to_date = build.up_to_date
        self._explainer = build.explainer
        self._auditor = build.auditor
        self._dyndeps: dict[str, dict[str, Discovered]] = {}

    async def check(self, index: int) -> Verdict:
        step = self._manifest.steps[index]
        if self._manifest.is_inert(step):
            self._require_inputs(step)
            self._clean_steps.dirty().discard(step.index)
            self._pass.ordering.settled.add(step.index)
            return Done()
        if self._clean_steps.is_clean(step.index) and not self._root.files.forgettings:
            self._pass.ordering.settled.add(step.index)
            if step.index in self._clean_steps.pure:
                self._pass.late_writes.checked(step, self._index.position)
            return self._pass.advance()
        self._require_inputs(step)
        discovered = self._discovered(step)
        if discovered:
            unordered = self._pass.ordering.unordered(step, map(self._manifest.absolute, discovered.inputs))
            if waits := self._pass.ordering.wait_for_all(step, unordered):
                return Recheck(waits)
        plan = await self._build.plan(step, discovered)
        command = self._keys.command(plan)
        if not self._auditor.suspects(plan) and (
            verdict := await self._as_current(plan, command) or await self._from_cache(plan, command)
        ):
            return verdict
        await self._explainer.missed(plan, command, self._auditor.suspects(plan))
        self._pass.plans[step.index] = plan
        if not plan.pure:
            self._pass.ordering.generating.add(step.index)
        return await self._build.run_of(plan, self._pass.modes.get(step.index))

    async def first_outdated(self) -> str:
        """A pure step that settled before a generator, which does not depend on it, changed what it reads."""
        for index in self._clean_steps.dirty() & self._pass.skipped & self._clean_steps.pure:
            self._pass.late_writes.checked(self._manifest.steps[index], self._pass.began)
        for step, late in self._pass.late_writes.suspects(self._clean_steps.dirty()):
            await asyncio.sleep(0)
            if not (reads := self._up_to_date.last_reads(self._manifest.name(step))):
                continue
            plan = await self._build.plan(step, self._discovered(step))
            key = await self._keys.prepared_key(plan, reads)
            if self._keys.is_affected(plan, key, late):
                unordered = self._pass.ordering.unordered(step, paths_read(reads))
                self._pass.warn_of_missing_dependencies(plan, unordered)
                if not self._up_to_date.is_current(plan, key):
                    self._clean_steps.dirty().add(step.index)
                    return plan.label
        return ""

    async def _as_current(self, plan: Plan, command: Command) -> Verdict | None:
        if (reads := self._up_to_date.last_reads(plan.name)) is None:
            return None
        key = await self._keys.prepared_key(plan, reads, command)
        unordered, waits = self._pass.order(plan, key)
        if waits:
            return Recheck(waits)
        if self._up_to_date.is_current(plan, key):
            self._explainer.current(plan)
            return self._pass.settle(plan, key, unordered, "current", self._index.position)
        self._pass.modes.setdefault(plan.step.index, self._up_to_date.mode(plan, key))
        unchanged = self._up_to_date.is_unchanged(plan, key) and not self._up_to_date.is_volatile(plan)
        (self._pass.unchanged.add if unchanged else self._pass.unchanged.discard)(plan.step.index)
        return None

    async def _from_cache(self, plan: Plan, command: Command) -> Verdict | None:
        if not plan.pure:
            return await self._from_another_workspace(plan, command)
        async for hit in self._up_to_date.cached(plan, command):
            key, found = hit.key, hit.result
            unordered, waits = self._pass.order(plan, key)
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
                return self._pass.settle(plan, key, unordered, "cached", position)
        return None

    async def _from_another_workspace(self, plan: Plan, command: Command) -> Verdict | None:
        step, position = SharedStep(self._build, plan, command), self._index.position
        if not (found := await step.find()):
            return None
        unordered, waits = self._pass.order(plan, found.key)
        if waits:
            return Recheck(waits)
        try:
            result = await step.replay(found, position)
        except BadBlobError:
            return None
        if not result:
            return Recheck(())
        key = self._keys.key(plan, self._keys.reads_of(plan, result))
        self._pass.late_writes.generated(plan.step, (*result.changed.written, *result.changed.deleted))
        self._explainer.hit(plan, key, found.effects.seconds)
        self._up_to_date.remember(plan, result, key, found.effects.seconds, True)
        self._report_hit(plan, result.output)
        return self._pass.settle(plan, key, unordered, "cached", self._index.position)

    def _report_hit(self, plan: Plan, output: str) -> None:
        if output:
            self._pass.report(
                Attempt(f"hit-{secrets.token_hex(6)}", plan.label, plan.stage, outcome="cached"), output
            )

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
                    self._pass.ordering.discover(producer, map(self._manifest.absolute, discovered.outputs))
        for output in step.outputs:
            if output in self._dyndeps[step.dyndep]:
                return self._dyndeps[step.dyndep][output]
        raise OrchError(
            f"{step.where}: {step.dyndep} does not mention {step.outputs[0]}", "Mend what writes it."
        )
