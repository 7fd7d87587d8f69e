"""A dry run: what a build would do with a manifest, where, and for how long."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter

from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.shared_step import SharedStep
from orchestrator.executors.workers import Workers
from orchestrator.observe.recorder import Recorder
from orchestrator.rules import cuda
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import Need, Run
from orchestrator.schedule.simulation import simulate
from orchestrator.wire.messages import STAGES, Counts, Fitness, Homebound, Preview, Worker

_EXAMPLES = 3


class Stop(Exception):
    """Ends the project's own command at its first call of ninja."""


async def of_manifest(build: ManifestBuild) -> None:
    engine, manifest = build.engine, build.manifest
    tally: dict[str, Counter[str]] = defaultdict(Counter)
    runs: list[tuple[Run, float] | None] = [None] * len(manifest.steps)
    await build.costing.prepare(build.clean_steps.wanted)
    nodes = list(map(build.costing.node, manifest.steps))
    plans: list[Plan] = []
    architectures: set[str] = set()
    changing: set[str] = set()  # the outputs of the steps that would run
    for index in TopologicalSorter(
        {step.index: manifest.needs[step.index] for step in build.clean_steps.closure}
    ).static_order():
        if manifest.is_inert(step := manifest.steps[index]):
            continue
        plan = await build.plan(step)
        architectures.update(plan.architectures)
        outcome = await _outcome(build, plan) if changing.isdisjoint(plan.inputs) else "ran"
        tally[plan.stage][outcome] += 1
        if outcome != "current":
            changing.update(plan.outputs)
        if outcome == "ran":
            plans.append(plan)
            runs[index] = (await build.run_of(plan), nodes[index].seconds)
    plans.sort(key=lambda plan: -nodes[plan.step.index].seconds)
    seconds = await in_thread(simulate, nodes, runs, manifest.graph.pools, engine.fleet.places())
    engine.recorder.architectures = cuda.in_order(architectures)
    engine.recorder.preview = Preview(
        {stage: Counts(**tally[stage]) for stage in STAGES if stage in tally},
        _homebound(build, plans),
        _fitness(engine.fleet, plans),
        seconds if math.isfinite(seconds) else 0,
        partial=bool(engine.root.depth) or manifest.may_nest(),
    )


def of_nothing(recorder: Recorder) -> None:
    """The project's own command was current, or ended with no call of ninja."""
    stages = Counter(recorder.stages.values())
    recorder.preview = Preview({stage: Counts(current=stages[stage]) for stage in stages})


async def _outcome(build: ManifestBuild, plan: Plan) -> str:
    """By the files as they are now. A generator that runs first may still change a header."""
    keys, up_to_date = build.keys, build.up_to_date
    command = keys.command(plan)
    if (reads := up_to_date.last_reads(plan.name)) is not None:
        key = await keys.prepared_key(plan, reads, command)
        if up_to_date.is_current(plan, key):
            keys.settle(plan, key, is_volatile=False)
            return "current"
    if not plan.pure:
        return "cached" if await SharedStep(build, plan, command).find() else "ran"
    return "cached" if await anext(up_to_date.cached(plan, command), None) else "ran"


def _homebound(build: ManifestBuild, plans: Sequence[Plan]) -> tuple[Homebound, ...]:
    groups = defaultdict(list)
    for plan in plans:
        if plan.need is Need.COORDINATOR and (why := build.why_at_home(plan)):
            groups[why].append(plan.label)
    return tuple(Homebound(why, len(labels), tuple(labels[:_EXAMPLES])) for why, labels in groups.items())


def _fitness(fleet: Workers, plans: Sequence[Plan]) -> tuple[Fitness, ...]:
    wanted = {(plan.toolchain.name, plan.need) for plan in plans if plan.toolchain and plan.source}
    return tuple(
        Fitness(worker.name, name, _problem(fleet, worker, name, need))
        for name, need in sorted(wanted, key=lambda pair: pair[0])
        if need is not Need.COORDINATOR
        for worker in fleet.workers()
    )


def _problem(fleet: Workers, worker: Worker, toolchain: str, need: Need) -> str:
    if worker.draining:
        return "is leaving"
    if need is not Need.COMPILER and not worker.installs_cuda and not worker.cuda:
        return "takes no CUDA jobs"
    needs_its_own = need is Need.CUDA and fleet.is_remote(worker.name)
    if needs_its_own and toolchain.partition(" with ")[0] not in worker.toolkits:
        return f"has {', '.join(worker.toolkits) or 'no nvcc'}"
    found = (
        line.removeprefix(f"{toolchain}: ")
        for line in worker.differences
        if line.startswith(f"{toolchain}: ")
    )
    return next(found, "")
