"""The test stage: what runs, and what is reported."""

import contextlib
from collections.abc import AsyncIterator

from orchestrator.action.model import Action
from orchestrator.engine.engine import Engine
from orchestrator.errors import ClusterError, OrchError, UsageError
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.transactions import InPlace
from orchestrator.pipeline import collect
from orchestrator.pipeline.built import Built
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.pipeline.testing import command, ctest, junit
from orchestrator.pipeline.testing.counters import Counters
from orchestrator.pipeline.testing.steps import NO_DEVICE, TestSteps
from orchestrator.pipeline.testing.suite import Suite
from orchestrator.pipeline.testing.verdict import State, Verdict
from orchestrator.sandbox import overlay
from orchestrator.store.tree import Entry, Kind
from orchestrator.wire.messages import JUNIT, TEST, Test, TestResults

_MOST_NAMED = 1000
_NAMED_IN_THE_ERROR = 10


async def run_tests(engine: Engine, pythons: Pythons, built: Built) -> None:
    root, asked = engine.root, engine.root.request.test or Test()
    is_selected = asked.names or asked.excluded_names or asked.labels or asked.excluded_labels
    has_command = asked.command and root.request.goal == TEST and not is_selected
    cases = [
        each
        for folder in built.folders
        if not has_command
        for each in await ctest.cases_in(engine, folder, asked)
    ]
    if not (has_command or cases):
        raise UsageError(
            "no test matches" if is_selected else "the project has no tests",
            "-R, -E, -L and -LE choose among CTest's tests."
            if is_selected
            else "Turn on the project's tests with -D, or set `test.command` in orch.toml.",
        )
    await root.workspace.write_out()
    with overlay.temporary(root.workspace.scratch) as layer:
        counters = Counters(engine, layer / "scratch")
        template = Action(argv=(), folder=root.path, variables=counters.variables, mounted=counters.mounted)
        try:
            async with _leaving_nothing(engine, template):
                if has_command:
                    await command.run(engine, pythons, built, asked, template)
                else:
                    await _run_cases(engine, Suite(cases), template)
        finally:
            await counters.offer()


@contextlib.asynccontextmanager
async def _leaving_nothing(engine: Engine, action: Action) -> AsyncIterator[None]:
    """With no overlays, tests write the workspace itself."""
    root = engine.root
    with overlay.temporary(root.workspace.scratch) as layer:
        transaction = None if root.sandbox.has_overlays else InPlace(root, action, RunOptions(), layer)
        if transaction:
            await transaction.begin()
        try:
            yield
        finally:
            if transaction:
                await transaction.roll_back(lambda _: False)


async def _run_cases(engine: Engine, suite: Suite, template: Action) -> None:
    steps = TestSteps(engine, suite, template)
    try:
        await steps.prepare()
        await engine.run_graph(steps, True, None)
    finally:
        await steps.close()
        engine.caches.costs.save()
        unreached = Verdict(State.FAILED, "not run: the build ended first")
        verdicts = [
            (case.name, steps.verdicts.get(number, unreached)) for number, case in enumerate(suite.cases)
        ]
        _report(engine, verdicts)
    if failed := [f"{name} ({each.reason})" for name, each in verdicts if each.state is State.FAILED]:
        more = [f"and {len(failed) - _NAMED_IN_THE_ERROR:,} more"] if failed[_NAMED_IN_THE_ERROR:] else []
        rows = "".join(f"\n  {each}" for each in [*failed[:_NAMED_IN_THE_ERROR], *more])
        raise OrchError(
            f"{len(failed):,} of {len(verdicts):,} tests failed:{rows}",
            "`orch logs` shows their output and commands.",
        )
    if left := [name for name, each in verdicts if each.reason == NO_DEVICE]:
        raise ClusterError(
            f"{len(left):,} of the tests did not run, since {NO_DEVICE}: {', '.join(left[:3])}",
            "Start a worker with a GPU, or leave their label out with -LE.",
        )


def _report(engine: Engine, verdicts: list[tuple[str, Verdict]]) -> None:
    recorder, blobs = engine.recorder, engine.root.workspace.blobs
    states = [each.state for _, each in verdicts]
    failed = tuple(name for name, each in verdicts if each.state is State.FAILED)[:_MOST_NAMED]
    recorder.update(tests=TestResults(states.count(State.PASSED), states.count(State.SKIPPED), failed))
    data = junit.encode(recorder.project.name or engine.root.request.config, verdicts)
    recorder.add_reports(collect.describe(blobs, {JUNIT: Entry(Kind.FILE, blobs.put(data), len(data))}))
