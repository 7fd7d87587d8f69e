"""What the passes over one manifest share: plans, keys, estimates and retry rules."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from pathspec import GitIgnoreSpec

from orchestrator.action.key import Key
from orchestrator.action.model import Mode, Result
from orchestrator.engine.audit import Auditor
from orchestrator.engine.children import Children
from orchestrator.engine.clean_steps import CleanSteps
from orchestrator.engine.costing import Costing
from orchestrator.engine.engine import Engine
from orchestrator.engine.explainer import Explainer
from orchestrator.engine.rewind import Rewind
from orchestrator.engine.step_keys import StepKeys
from orchestrator.engine.up_to_date import UpToDateCheck
from orchestrator.ninja.dyndep import Discovered
from orchestrator.ninja.model import Step
from orchestrator.observe.accounts import SCCACHE
from orchestrator.rules import portable
from orchestrator.rules.plan import Plan, Planner
from orchestrator.rules.toolchains import Toolchains
from orchestrator.schedule.protocol import Need, Retry, Run
from orchestrator.wire.messages import Worker

_WARNINGS_PER_GENERATOR = 3


class ManifestBuild:
    def __init__(self, engine: Engine, clean_steps: CleanSteps, children: Children | None = None) -> None:
        """For a nested build, `children` collects what its steps relied on."""
        root, recorder, caches = engine.root, engine.recorder, engine.caches
        self.engine = engine
        self.clean_steps = clean_steps
        self._children = children
        manifest = self.manifest = clean_steps.manifest
        toolchains, shared_plans = Toolchains(root, caches.toolchains), caches.plans.setdefault(manifest, {})
        self.planner = Planner(
            root, manifest, toolchains, engine.fleet.workers, clean_steps.plan_inputs, shared_plans
        )
        self.rewind = Rewind(root, manifest)
        self.keys = StepKeys(root, self.rewind, clean_steps.precompiled)
        self.up_to_date = UpToDateCheck(
            root, caches.actions, recorder, manifest, self.keys, self.rewind, engine.sharing.exportable
        )
        self.explainer = Explainer(
            root, caches.actions, recorder, self.keys, self.up_to_date, self.planner.label, engine.sharing
        )
        self.auditor = Auditor(root.request.audit, caches.actions, recorder)
        self.costing = Costing(root, caches.costs, recorder, manifest)
        self._rules = [
            (GitIgnoreSpec.from_lines([rule.pattern or "*"]), rule) for rule in root.request.retries
        ]
        self._warned: set[tuple[str, str]] = set()
        self._warnings: Counter[str] = Counter()

    async def plan(self, step: Step, discovered: Discovered | None = None) -> Plan:
        plan = await self.planner.plan(step, discovered)
        if plan.toolchain and (native := plan.toolchain.native) and plan.need is not Need.COORDINATOR:
            self.engine.recorder.note(f"`native` is the coordinator's CPU: {native[0]}, with its features.")
        return plan

    def note_settled(self, plan: Plan, key: Key, is_sure: bool) -> None:
        """Unless it `is_sure`, the next pass checks the step again."""
        files, recorder, clean_steps = self.engine.root.files, self.engine.recorder, self.clean_steps
        recorder.stages[plan.name] = plan.stage
        is_volatile = self.up_to_date.is_volatile(plan)
        self.keys.settle(plan, key, is_volatile)
        if plan.architectures:
            clean_steps.architectures[plan.step.index] = plan.architectures
        if plan.toolchain and plan.toolchain.name:
            clean_steps.toolchains[plan.toolchain.name] = plan.toolchain.fingerprint
        if self._children:
            self._children.steps.add(plan.name)
            self._children.built.add(plan, key, is_volatile)
            self._children.nested_architectures.update(plan.architectures)
        if is_sure and self.up_to_date.is_current_for_good(plan, key):
            line, written = recorder.accounts[plan.name], self.up_to_date.written(plan)
            clean_steps.settle(files, self.keys.view(plan), plan, key, line, written)

    def account_for(self, plan: Plan, seconds: float, result: Result) -> None:
        self.explainer.spent(plan, seconds, SCCACHE if result.cache_hit else "ran")
        if result.saved_seconds:
            self.explainer.link_was_cached(plan, result.saved_seconds)
        elif not result.cache_hit:
            self.costing.ran(plan, seconds, result.peak, result.threads)
        if result.volatile:
            self.explainer.never_reusable(plan, result.volatile)

    def count_unchecked(self, unreached: Iterable[int]) -> None:
        """Each clean step counts as current, unless the pass ended before reaching it."""
        lines, recorder = dict(self.clean_steps.lines), self.engine.recorder
        for step in unreached:
            lines.pop(self.manifest.name(self.manifest.steps[step]), None)
        recorder.stages.update({name: line.stage for name, line in lines.items()})
        recorder.toolchains.update(self.clean_steps.toolchains)
        recorder.count_current(lines)

    async def run_of(self, plan: Plan, mode: Mode | None = None) -> Run:
        run = await self._run_of(plan)
        is_plain = plan.need is Need.COORDINATOR and (mode or Mode()) == Mode()
        if not (is_plain and self._remote_workers()) or self.why_at_home(plan):
            return run
        transfer = portable.transfer_seconds(
            plan, self.engine.root.files, self.up_to_date.last_reads(plan.name) or ()
        )
        return replace(run, need=Need.ANYWHERE, transfer=transfer)

    def why_at_home(self, plan: Plan) -> str:
        """For a step that is no worker's compile. Empty if a worker may take it."""
        kind = "a link" if plan.link else "a generator"
        if obstacle := portable.obstacle(plan):
            return obstacle
        if self.engine.recorder.mask.has_credentials:
            return f"{kind} of a build that has a credential"
        if not (workers := self._remote_workers()):
            return f"{kind}, and no worker is on another machine"
        if not (self.engine.root.sandbox.has_overlays and any(worker.sandbox for worker in workers)):
            return f"{kind}, which a worker takes only if it and the coordinator have the sandbox"
        return ""

    def _remote_workers(self) -> list[Worker]:
        workers = () if self.engine.sharing.is_second_run else self.engine.fleet.workers()
        return [worker for worker in workers if self.engine.fleet.is_remote(worker.name)]

    async def _run_of(self, plan: Plan) -> Run:
        alone = not (self.engine.root.sandbox.has_overlays or plan.pure or self._remote_workers())
        memory, family = await self.costing.memory(plan)
        return Run(
            plan.need,
            self.retry_of(plan)[0],
            alone,
            plan.proof,
            self.costing.slots(plan),
            memory,
            family,
            most_slots=self.costing.most_slots(plan),
            is_timed=bool(self.costing.last_seconds(plan)),
        )

    def retry_of(self, plan: Plan) -> tuple[Retry, float]:
        """How a step is retried, and its timeout. A link has none, nor has make unless a rule names it."""
        if plan.retried:
            names = [plan.label, *map(self.engine.root.files.relative, plan.outputs)]
            for pattern, rule in self._rules:
                if any(map(pattern.match_file, names)):
                    timeout = math.inf if plan.link or (plan.make_jobs and not rule.pattern) else rule.timeout
                    return Retry(rule.attempts, rule.wait, rule.give_up_after), timeout
        return Retry(), math.inf

    def warn_of_missing_dependency(self, plan: Plan, writer: Step, path: str) -> None:
        maker = self.planner.label_of(writer)
        if (plan.name, maker) in self._warned:
            return
        self._warned.add((plan.name, maker))
        self._warnings[maker] += 1
        if self._warnings[maker] > _WARNINGS_PER_GENERATOR:
            text = f"More compiles read what the step {maker} generates, and do not depend on it."
        else:
            text = (
                f"Missing dependency: {plan.label} reads {self.planner.label(path)}, "
                f"but does not depend on the step {maker} that generates it. "
                "Orch orders them; declare it with add_dependencies()."
            )
        self.engine.recorder.note(text, warning=True)
