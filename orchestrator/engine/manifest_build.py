"""What the passes over one manifest share: plans, keys, estimates and retry rules."""

import math
from collections import Counter
from collections.abc import Iterable

from pathspec import GitIgnoreSpec

from orchestrator.context import Context
from orchestrator.engine.audit import Auditor
from orchestrator.engine.clean_steps import CleanSteps
from orchestrator.engine.costing import Costing
from orchestrator.engine.explainer import Explainer
from orchestrator.engine.facts import Action
from orchestrator.engine.key import Keys
from orchestrator.engine.rewind import Rewind
from orchestrator.engine.up_to_date import UpToDateCheck
from orchestrator.executors.shipping import Shipper
from orchestrator.ninja.model import Step
from orchestrator.rules.plan import Plan, Planner
from orchestrator.schedule.protocol import Retry, Run
from orchestrator.workspace.database import ONCE

_WARNINGS_PER_GENERATOR = 3


class ManifestBuild:
    def __init__(self, context: Context, clean_steps: CleanSteps) -> None:
        self.context = context
        self.clean_steps = clean_steps
        manifest = self.manifest = clean_steps.manifest
        self.planner = Planner(context, manifest, clean_steps.texts)
        self.rewind = Rewind(context, manifest)
        self.keys = Keys(context, self.rewind, clean_steps.settled_outputs)
        self.shipper = Shipper(context)
        self.up_to_date = UpToDateCheck(context, manifest, self.keys, self.rewind)
        self.explainer = Explainer(context, self.keys, self.up_to_date, self.planner.label)
        self.auditor = Auditor(context)
        self.costing = Costing(context, manifest)
        self.settled: dict[str, str] = {}  # each step's stage, by name
        self.paths: set[str] = set()  # for a nested build: what its results depend on
        self._groups_in_paths: set[str] = set()
        self.volatile = False  # one of its steps can never be current
        self._rules = [
            (GitIgnoreSpec.from_lines([rule.pattern or "*"]), rule) for rule in context.request.retries
        ]
        self._warned: set[tuple[str, str]] = set()
        self._warnings: Counter[str] = Counter()

    def note_settled(self, plan: Plan, action: Action, is_sure: bool) -> None:
        """Unless it `is_sure`, the next pass checks the step again."""
        context, clean_steps, toolchain = self.context, self.clean_steps, plan.toolchain
        self.settled[plan.name] = context.made.settled[plan.name] = plan.stage
        clean_steps.settled_outputs.forget(plan.outputs)
        self.keys.settle(plan, action)
        if plan.architectures:
            clean_steps.architectures[plan.step.index] = plan.architectures
        if toolchain and toolchain.name:
            clean_steps.toolchains[toolchain.name] = toolchain.fingerprint
        if not context.depth:
            if plan.pure:  # Its outputs may have a new stamp, though it did not run.
                clean_steps.touch(map(context.files.locate, plan.outputs))
            if is_sure and self.up_to_date.is_current_for_good(plan, action):
                written = self.up_to_date.written(plan)
                clean_steps.settle(context.files, plan, action, context.recorder.accounts[plan.name], written)
        else:
            found = (each.path for each in action.observed.found)
            self.paths.update(
                plan.inputs, plan.named, plan.search, found, toolchain.tools if toolchain else ()
            )
            for group in action.reads.groups:
                if group.digest not in self._groups_in_paths:
                    self._groups_in_paths.add(group.digest)
                    self.paths.update(group.paths)
            self.volatile |= self.context.workspace.database.records[plan.name].key.startswith(ONCE)

    def count_unchecked(self, unreached: Iterable[int]) -> None:
        """Each clean step counts as current, unless the pass ended before reaching it."""
        lines, made = dict(self.clean_steps.lines), self.context.made
        for step in unreached:
            lines.pop(self.manifest.name(self.manifest.steps[step]), None)
        made.settled.update({name: line.stage for name, line in lines.items()})
        made.toolchains.update(self.clean_steps.toolchains)
        self.context.recorder.count_current(lines)

    async def run_of(self, plan: Plan) -> Run:
        alone = not self.context.sandbox.bwrap and not plan.pure
        memory, family = await self.costing.memory(plan)
        return Run(
            plan.need, self.retry_of(plan)[0], alone, plan.proof, self.costing.slots(plan), memory, family
        )

    def retry_of(self, plan: Plan) -> tuple[Retry, float]:
        """How a step is retried, and its timeout. A link has none, nor has make unless a rule names it."""
        if plan.retried:
            names = [plan.label, *map(self.context.files.relative, plan.outputs)]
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
        self.context.recorder.note(text, warning=True)
