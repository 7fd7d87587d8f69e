"""What to expect of a step, and to reserve for it: what it last took, or else an estimate."""

import os
from collections.abc import Container
from functools import cached_property
from itertools import filterfalse

from orchestrator.execute import nvcc
from orchestrator.graph.model import Step
from orchestrator.schedule.protocol import Node, Starved, with_headroom
from orchestrator.stages import estimates
from orchestrator.stages.context import Context
from orchestrator.stages.manifest import Manifest
from orchestrator.stages.plan import Plan
from orchestrator.store.costs import Cost

_LINK_MEMORY = 3  # times its inputs' size: GNU ld holds those, its tables and the output


class LazyNodes(dict[int, Node]):
    """Made as the scheduler asks for them, less the steps that are settled from the start."""

    def __init__(self, costing: "Costing", manifest: Manifest, settled: Container[int]) -> None:
        self._costing, self._steps, self._settled = costing, manifest.steps, settled

    def __missing__(self, step: int) -> Node:
        node, is_settled = self._costing.node(self._steps[step]), self._settled.__contains__
        if self._settled:
            needs, validations = (
                tuple(filterfalse(is_settled, each)) for each in (node.needs, node.validations)
            )
            node = Node(needs, validations, node.seconds, node.pool)
        return self.setdefault(step, node)


class Costing:
    def __init__(self, context: Context, manifest: Manifest) -> None:
        self._context = context
        self._manifest = manifest
        self._owner = (
            context.made.project or os.path.basename(context.request.checkout),
            context.request.config,
        )
        self._floors: dict[str, int] = {}

    def node(self, step: Step) -> Node:
        producers = map(self._manifest.graph.producer, step.validations)
        validations = tuple(producer.index for producer in producers if producer)
        return Node(self._manifest.needs[step.index], validations, self._seconds(step), step.pool)

    def _seconds(self, step: Step) -> float:
        if step.phony:
            return 0
        name = self._manifest.name(step)
        if record := self._context.workspace.ledger.records.get(name):
            return record.seconds
        first = self._manifest.absolute(step.inputs[0]) if step.inputs else ""
        command = step.command if first.endswith(".cu") else ""
        return self._known_seconds.get(name) or estimates.seconds(self._context.files, first, command)

    def slots(self, plan: Plan) -> int:
        if not plan.is_cuda:
            return plan.make_jobs or 1
        before, after = nvcc.added_flags(self._context.environment.variables)
        return estimates.threads(" ".join((before, *plan.argv, after)))

    def memory(self, plan: Plan) -> int:
        if peak := self._last(plan.name).memory:
            return with_headroom(peak)
        if plan.make_jobs:
            return plan.make_jobs * estimates.CXX_MEMORY
        if plan.source:
            return estimates.memory(plan.source, plan.is_cuda, self.slots(plan))
        entries = map(self._context.files.entry, plan.inputs if plan.link and plan.link.driver else ())
        return _LINK_MEMORY * sum(entry.size for entry in entries if entry)

    def ran(self, plan: Plan, seconds: float, peak: int) -> None:
        """One that ended before it was first sampled is known to be small."""
        self._put(plan.name, Cost(seconds, max(1, peak, self._floors.get(plan.name, 0))))

    def starved(self, plan: Plan, starved: Starved, reserved: int) -> None:
        """A kill by the kernel shows a need that sampling may miss, so the next success does not undo it.

        Only the first kill's reservation counts: the later ones are guesses, and the killer may be another.
        """
        last = self._last(plan.name)
        if starved.killed:
            self._floors[plan.name] = max(starved.peak, self._floors.get(plan.name, reserved))
        peak = max(starved.peak, self._floors.get(plan.name, 0))
        if peak > (last.memory or reserved) or starved.killed:
            self._put(plan.name, Cost(last.seconds, peak))

    @cached_property
    def _known_seconds(self) -> dict[str, float]:
        return self._context.costs.seconds(*self._owner)

    def _last(self, name: str) -> Cost:
        return self._context.costs.get(*self._owner, name)

    def _put(self, name: str, cost: Cost) -> None:
        self._context.costs.put(*self._owner, name, cost)
        self._context.recorder.beat.ask(self._context.costs.save)
