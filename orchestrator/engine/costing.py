"""What to expect of a step, and to reserve for it: what it last took, or else an estimate."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cache, partial
from itertools import filterfalse

from orchestrator.compilers import nvcc
from orchestrator.ninja.model import Step
from orchestrator.observe.recorder import Recorder
from orchestrator.rules import estimates
from orchestrator.rules.manifest import Manifest
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import QUICK_SECONDS, Correction, Node, Starved, with_headroom
from orchestrator.store.costs import Cost, Costs
from orchestrator.workspace.execution_root import ExecutionRoot

_LINK_MEMORY = 3  # times its inputs' size: GNU ld holds those, its tables and the output
_SAMPLES = 32  # of a family's recorded steps
_MANY_STEPS, _ENOUGH_RUNS = 1000, 16  # What sccache adds to a quick compile tells only among many.


def _family(step: Step) -> str:
    """CMake has a rule for each target and language."""
    return step.rule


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
    def __init__(self, root: ExecutionRoot, costs: Costs, recorder: Recorder, manifest: Manifest) -> None:
        self._root = root
        self._costs = costs
        self._recorder = recorder
        self._manifest = manifest
        self._owner = (
            recorder.project.name or os.path.basename(root.request.checkout),
            root.request.config,
        )
        self._floors: dict[str, int] = {}
        self._known = cache(partial(costs.of, *self._owner))
        self._estimator = estimates.Estimator(root.files)
        self._estimating = asyncio.Lock()
        self._estimates: dict[int, Cost] = {}
        self._paces: dict[str, Correction] = defaultdict(Correction)  # by family, of time and of memory
        self._reservations: dict[str, Correction] = defaultdict(Correction)
        self._runs, self._estimated, self._measured = 0, 0.0, 0.0  # of this build's estimated compiles

    def node(self, step: Step) -> Node:
        producers = map(self._manifest.graph.producer, step.validations)
        validations = tuple(producer.index for producer in producers if producer)
        return Node(self._manifest.needs[step.index], validations, self._seconds(step), step.pool)

    async def prepare(self, steps: Iterable[int]) -> None:
        """Estimates those that have never run, and sets the estimates right by the like steps that have."""
        known, manifest = self._known, self._manifest
        records = self._root.workspace.database.records
        new = [
            step
            for step in map(manifest.steps.__getitem__, steps)
            if (name := manifest.name(step)) not in records and step.index not in self._estimates
            if estimates.is_compile(step) and name not in known()
        ]
        if new:
            async with self._estimating:
                await in_thread(self._estimate, new)

    def _estimate(self, steps: Sequence[Step]) -> None:
        self._estimates |= {step.index: self._guess(step) for step in steps}
        samples: dict[str, list[tuple[Step, Cost]]] = {_family(step): [] for step in steps}
        for name, cost in self._known().items():
            step = self._manifest.by_name.get(name)
            if step and estimates.is_compile(step) and cost.seconds and _family(step) in samples:
                samples[_family(step)].append((step, cost))
        for family, found in samples.items():
            for step, cost in found[:: 1 + len(found) // _SAMPLES]:
                guess = self._guess(step)
                self._paces[family].add(cost.seconds, guess.seconds)
                self._reservations[family].add(with_headroom(cost.memory), guess.memory)

    def _guess(self, step: Step) -> Cost:
        return self._estimator.of_step(step, self._manifest.folder)

    def _seconds(self, step: Step) -> float:
        if step.phony:
            return 0
        name = self._manifest.name(step)
        if record := self._root.workspace.database.records.get(name):
            return record.seconds
        if seconds := self._known().get(name, Cost()).seconds:
            return seconds
        if guess := self._estimates.get(step.index):
            return guess.seconds * self._paces[_family(step)].factor
        return estimates.OTHER_SECONDS

    def slots(self, plan: Plan) -> int:
        if not plan.is_cuda:
            return self._own_jobs(plan) or 1
        before, after = nvcc.added_flags(self._root.environment.variables)
        return estimates.threads(" ".join((before, *plan.argv, after)))

    def most_slots(self, plan: Plan) -> int:
        """nvcc gives the same bytes on any number of threads, and has work for one an architecture."""
        if not (plan.toolchain and plan.toolchain.takes_threads) or plan.uncacheable:
            return 0
        flags = " ".join((*nvcc.added_flags(self._root.environment.variables), *plan.argv))
        return (
            0
            if estimates.states_threads(f"{flags} {plan.script_flags}")
            else len({name.partition("_")[2] for name in plan.architectures})
        )

    def threads(self, plan: Plan, slots: int) -> int:
        """To add to its command, on so many slots."""
        return slots if slots > 1 and self.most_slots(plan) else 0

    def last_seconds(self, plan: Plan) -> float:
        return self._last(plan.name).seconds

    def is_too_quick_for_sccache(self, plan: Plan) -> bool:
        if not plan.compile or plan.is_cuda or len(self._manifest.steps) < _MANY_STEPS:
            return False
        guess = self._estimates.get(plan.step.index)
        if guess and self._runs >= _ENOUGH_RUNS:
            return guess.seconds * self._measured / self._estimated < QUICK_SECONDS
        return 0 < self.last_seconds(plan) < QUICK_SECONDS

    def _own_jobs(self, plan: Plan) -> int:
        """Where make's calls can be followed, each of those takes a slot for itself."""
        return 0 if self._root.sandbox.tracer.program else plan.make_jobs

    async def memory(self, plan: Plan) -> tuple[int, str]:
        """With the family of like compiles, if it is only an estimate."""
        if peak := self._last(plan.name).memory:
            return with_headroom(peak), ""
        if jobs := self._own_jobs(plan):
            return jobs * estimates.MAKE_JOB_MEMORY, ""
        if plan.source and plan.stage == "compile":
            return await self._estimated_memory(plan), _family(plan.step)
        entries = map(self._root.files.entry, plan.inputs if plan.link and plan.link.driver else ())
        return _LINK_MEMORY * sum(entry.size for entry in entries if entry), ""

    async def _estimated_memory(self, plan: Plan) -> int:
        """A source that a generator has only just written is weighed now."""
        step, guess = plan.step, self._estimates.get(plan.step.index)
        if not guess or plan.source in self._manifest.by_output or plan.depend_file:
            async with self._estimating:
                guess = await in_thread(
                    self._estimator.of_source, plan.source, plan.search, " ".join(plan.argv)
                )
        return int(guess.memory * self._reservations[_family(step)].factor)

    def ran(self, plan: Plan, seconds: float, peak: int, threads: int = 0) -> None:
        """One that ended before it was first sampled is known to be small."""
        if (guess := self._estimates.get(plan.step.index)) and not plan.is_cuda:
            self._runs += 1
            self._estimated, self._measured = self._estimated + guess.seconds, self._measured + seconds
        if threads:  # What is kept is the cost on one. They seldom all peak at once.
            seconds, peak = seconds * estimates.speed_up(threads), int(peak * 1.5 / threads)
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

    def _last(self, name: str) -> Cost:
        return self._costs.get(*self._owner, name)

    def _put(self, name: str, cost: Cost) -> None:
        self._costs.put(*self._owner, name, cost)
        self._recorder.batch_timer.ask(self._costs.save)
