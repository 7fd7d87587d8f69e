"""What the passes over one manifest share: plans, keys, estimates and retry rules."""

import math
from collections import Counter

from pathspec import GitIgnoreSpec

from orchestrator.graph.model import Step
from orchestrator.schedule.protocol import Node, Retry, Run
from orchestrator.stages.audit import Auditor
from orchestrator.stages.context import Context
from orchestrator.stages.costing import Costing
from orchestrator.stages.currency import Currency
from orchestrator.stages.explainer import Explainer
from orchestrator.stages.facts import Action
from orchestrator.stages.key import Keys
from orchestrator.stages.manifest import Manifest
from orchestrator.stages.plan import Plan, Planner
from orchestrator.stages.rewind import Rewind
from orchestrator.stages.shipping import Shipper
from orchestrator.workspace.ledger import ONCE

_WARNINGS_PER_GENERATOR = 3


class Building:
    def __init__(self, context: Context, manifest: Manifest) -> None:
        self.context = context
        self.manifest = manifest
        self.planner = Planner(context, manifest)
        self.rewind = Rewind(context, manifest)
        self.keys = Keys(context, self.rewind.seen_by)
        self.shipper = Shipper(context)
        self.currency = Currency(context, manifest, self.keys, self.rewind)
        self.explainer = Explainer(context, self.keys, self.currency, self.planner.label)
        self.auditor = Auditor(context)
        self.costing = Costing(context, manifest)
        self.nodes = [self._node(step) for step in manifest.steps]
        self.settled: dict[str, str] = {}  # each step's stage, by name
        self.architectures: set[str] = set()
        self.paths: set[str] = set()  # for a nested build: what its results stand on
        self.volatile = False  # one of its steps can never be current
        self._is_restless = False
        self._rules = [
            (GitIgnoreSpec.from_lines([rule.pattern or "*"]), rule) for rule in context.request.retries
        ]
        self._warned: set[tuple[str, str]] = set()
        self._warnings: Counter[str] = Counter()

    def note_settled(self, plan: Plan, action: Action) -> None:
        made, toolchain = self.context.made, plan.toolchain
        self.settled[plan.name] = made.settled[plan.name] = plan.stage
        self._is_restless |= not self.currency.is_current_for_good(plan, action)
        self.architectures.update(plan.architectures)
        if toolchain and toolchain.name:
            made.toolchains[toolchain.name] = toolchain.fingerprint
        if self.context.depth:
            self.paths.update(
                plan.inputs, plan.named, plan.search, action.paths, toolchain.tools if toolchain else ()
            )
            self.volatile |= self.context.workspace.ledger.records[plan.name].key.startswith(ONCE)

    def is_at_rest(self) -> bool:
        """Whether another build would have nothing to run, and nothing to warn of."""
        return not (self._is_restless or self._warned)

    def run_of(self, plan: Plan) -> Run:
        alone, costing = not self.context.sandbox.bwrap and not plan.pure, self.costing
        return Run(
            plan.need, self.retry_of(plan)[0], alone, plan.proof, costing.slots(plan), costing.memory(plan)
        )

    def retry_of(self, plan: Plan) -> tuple[Retry, float]:
        """How a step is retried, and each attempt's timeout. A link or make has none: it may take hours."""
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

    def _node(self, step: Step) -> Node:
        producers = map(self.manifest.graph.producer, step.validations)
        validations = tuple(producer.index for producer in producers if producer)
        return Node(self.manifest.needs[step.index], validations, self.costing.seconds(step), step.pool)
