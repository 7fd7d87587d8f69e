"""A suite of tests as a graph of steps. One that fails holds up only those that need it as a fixture."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.action.key import Command
from orchestrator.action.model import Action, Result, Status
from orchestrator.engine.engine import Engine
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors.shared_sandbox import Ended, SharedSandbox
from orchestrator.observe.accounts import ACTION_CACHE, StepReport
from orchestrator.pipeline.testing import verdict
from orchestrator.pipeline.testing.ctest import Case
from orchestrator.pipeline.testing.passes import Passes
from orchestrator.pipeline.testing.runs import Runs
from orchestrator.pipeline.testing.suite import Suite
from orchestrator.pipeline.testing.verdict import State, Verdict
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule import protocol
from orchestrator.schedule.protocol import Done, Lost, Need, Node, Outcome, Recheck, Refused, Run, Start
from orchestrator.store.costs import Cost
from orchestrator.wire.messages import Attempt
from orchestrator.workspace import failed_outputs

_STAGE = "test"
_USUAL_SECONDS = 1
NO_DEVICE = "no worker has a device"


class TestSteps:
    def __init__(self, engine: Engine, suite: Suite, template: Action) -> None:
        """`template` has what each sandbox on the coordinator gets."""
        self._engine = engine
        self._recorder = engine.recorder
        self._suite = suite
        self._template = template
        self._passes, self._runs = Passes(engine), Runs(engine)
        self._project = (engine.recorder.project.name, engine.root.request.config)
        self._costs = engine.caches.costs.of(*self._project)
        self._names = [f"<test {each.name} in {each.folder}>" for each in suite.cases]
        self.nodes = [
            Node(waits, seconds=self._cost(test).seconds or _USUAL_SECONDS)
            for test, waits in enumerate(suite.waits_for)
        ]
        self.wanted: Sequence[int] = range(len(suite.cases))
        self.pools: Mapping[str, int] = {}
        self.verdicts: dict[int, Verdict] = {}
        self._due: set[int] = set()  # They run, even if they are cached.
        self._at_home: set[int] = set()
        self._refusers: set[str] = set()  # workers whose system differs
        self._sandboxes: dict[int, SharedSandbox] = {}  # by the first test of the group
        self._left = Counter(group[0] for group in suite.groups)
        self._ended: dict[int, Ended] = {}  # of groups that have not
        self._reasons: dict[int, str] = {}  # for the last attempt that did not count

    async def prepare(self) -> None:
        """A test that must run needs its fixtures to run first, whether or not they are cached."""
        grouped = (test for test, group in enumerate(self._suite.groups) if group[1:])
        cases = self._suite.cases
        missed = [
            each
            for each in grouped
            if not cases[each].properties.get("DISABLED") and not await self._hit(each)
        ]
        self._due = self._suite.to_run_with(missed)

    async def close(self) -> None:
        while self._sandboxes:
            await self._sandboxes.popitem()[1].close()

    async def check(self, test: int) -> protocol.Verdict:
        case = self._suite.cases[test]
        if unfit := self._why_not_run(test):
            return await self._settle(test, unfit)
        if test not in self._due and (hit := await self._hit(test)):
            return await self._settle(test, hit, is_hit=True)
        self._due.add(test)
        return Run(
            self._need(test),
            alone=bool(case.properties.get("RUN_SERIAL")),
            slots=max(1, int(case.properties.get("PROCESSORS", 1))),
            memory=self._cost(test).memory,
            toolchain="tests",
            refusers=frozenset(self._refusers),
        )

    async def attempt(self, start: Start) -> Outcome:
        test, case = start.step, self._suite.cases[start.step]
        if start.worker in self._refusers:
            return Recheck(())
        attempt = Attempt(str(start.attempt), case.name, _STAGE, start.worker.partition("/")[0])
        self._recorder.started(attempt)
        try:
            result, output = await self._run(start)
        except BaseException:
            self._recorder.finished(replace(attempt, outcome="dropped", reason="stopped"))
            raise
        if not (result.succeeded or result.failed):
            return await self._set_aside(start, attempt, result)
        state, reason = verdict.judge(case, result, output)
        shown = self._engine.root.for_user(result.output)
        if state is State.PASSED:
            self._engine.caches.costs.put(
                *self._project, self._names[test], Cost(result.seconds, result.peak)
            )
        attempt = replace(attempt, memory=result.peak)
        if start.worker and state is State.PASSED and not self._wants_device(case):
            await self._passes.add(self._names[test], self._command(test), [result])
        return await self._settle(test, Verdict(state, reason, shown, result.seconds), attempt)

    def duplicate(self, attempt: int, worker: str) -> None:
        """A test runs once."""

    def failed(self, step: int, final: bool) -> None:
        """Only the cluster can make a step of these fail."""
        self.verdicts[step] = Verdict(State.FAILED, f"no worker could run it: {self._reasons[step]}")

    def forecast(self, seconds: float) -> None:
        self._recorder.progress("<tests>", len(self.verdicts), len(self.nodes), seconds)

    def stranded(self, step: int, patience: float) -> OrchError:
        if patience:
            self._recorder.note(f"Waiting up to {patience:g} s for a worker that can run the tests.")
        return ClusterError(f"no worker is left to run the test {self._suite.cases[step].name}", "Start one.")

    async def _run(self, start: Start) -> tuple[Result, str]:
        """With all of its output, if that counts."""
        case, group = self._suite.cases[start.step], self._suite.groups[start.step][0]
        if start.worker:
            workspace, shared = self._engine.root.workspace, self._sandboxes.get(group)
            given = (
                await in_thread(failed_outputs.of_overlay, workspace, shared.layer / "upper", bool)
                if shared
                else {}
            )
            result = await self._runs.on_worker(case, start, self._wants_device(case), given)
            return result, result.output
        if group not in self._sandboxes:
            self._sandboxes[group] = SharedSandbox(self._engine.root, self._template)
        ended = await self._runs.here(case, self._sandboxes[group])
        self._ended[start.step] = replace(ended, whole_output=b"")
        return ended.result, ended.whole_output.decode(errors="replace") if case.reads_output else ""

    async def _set_aside(self, start: Start, attempt: Attempt, result: Result) -> Outcome:
        test, is_lost = start.step, result.status is Status.WORKER_FAULT
        self._reasons[test] = result.reason
        fault = "lost" if is_lost else ""
        self._recorder.finished(replace(attempt, outcome="dropped", reason=result.reason, fault=fault))
        if is_lost:
            return Lost()
        if self._wants_device(self._suite.cases[test]):
            if result.status is Status.WORKER_DIFFERS:
                return Refused()
            reason = result.reason.removeprefix("it runs on the coordinator: ")
            return await self._settle(
                test, Verdict(State.FAILED, f"it cannot run on {attempt.worker}: {reason}")
            )
        if result.status is Status.WORKER_DIFFERS:
            self._refusers.add(start.worker)
            self._recorder.note(f"{start.worker} gets no tests: {result.reason}.")
        else:
            self._at_home.add(test)
        return Recheck(())

    async def _settle(
        self, test: int, found: Verdict, attempt: Attempt | None = None, is_hit: bool = False
    ) -> Done:
        case, name, recorder = self._suite.cases[test], self._names[test], self._recorder
        self.verdicts[test] = found = replace(found, output=recorder.mask(found.output))
        outcome = "cached" if is_hit else "failed" if found.state is State.FAILED else "ran"
        line = StepReport(case.name, _STAGE, outcome=ACTION_CACHE, saved=found.seconds)
        if attempt:
            causes = await self._passes.why_missed(name, self._command(test))
            line = StepReport(
                case.name, _STAGE, outcome=outcome, seconds=found.seconds, causes=causes, roots=causes
            )
        if found.state is State.FAILED:
            await self._passes.discard(self._command(test))
        if attempt or found.state is State.FAILED:
            attempt = attempt or Attempt(f"test-{test}", case.name, _STAGE)
            attempt = replace(
                attempt, outcome=outcome, reason=found.reason, seconds=found.seconds, output=found.output
            )
            if outcome == "failed" or self._engine.root.request.verbose:
                attempt = replace(attempt, command=shlex.join(case.argv), folder=case.folder)
            recorder.finished(attempt)
        if attempt or is_hit:
            recorder.accounts[name] = line if outcome != "failed" else replace(line, outcome=outcome)
            recorder.count(_STAGE, name, outcome)
        recorder.progress("<tests>", len(self.verdicts), len(self.nodes))
        group = self._suite.groups[test]
        self._left[group[0]] -= 1
        if not self._left[group[0]] and group[0] in self._sandboxes:
            await self._conclude(group, self._sandboxes[group[0]])
        return Done(found.seconds if attempt else 0)

    async def _conclude(self, group: Sequence[int], sandbox: SharedSandbox) -> None:
        """A fixture's server may have read files for as long as the group ran."""
        await sandbox.stop()
        ended = {test: self._ended.pop(test) for test in group if test in self._ended}
        results = await in_thread(lambda: {test: sandbox.observed(each) for test, each in ended.items()})
        for test in results:
            involved = [test, *self._suite.relied_on(test)]
            if all(each in results and self.verdicts[each].state is State.PASSED for each in involved):
                await self._passes.add(
                    self._names[test], self._command(test), [results[each] for each in involved]
                )
        await self._sandboxes.pop(group[0]).close()

    def _why_not_run(self, test: int) -> Verdict | None:
        case, files = self._suite.cases[test], self._engine.root.files
        if case.properties.get("DISABLED"):
            return Verdict(State.SKIPPED, "it is disabled")
        if failed := [each for each in self._suite.setups[test] if self.verdicts[each].state is State.FAILED]:
            return Verdict(State.FAILED, f"not run: its fixture {self._suite.cases[failed[0]].name} failed")
        if not case.argv:
            return Verdict(State.FAILED, "not run: CTest cannot find its program")
        sandbox = self._sandboxes.get(self._suite.groups[test][0])
        for path in (os.path.join(case.folder, each) for each in case.listed("REQUIRED_FILES")):
            is_made = sandbox and os.path.lexists(sandbox.layer / "upper" / (files.locate(path) or "\1"))
            is_cached = self._suite.groups[test][1:] and test not in self._due
            if not (files.entry(path) or is_made or is_cached):
                return Verdict(State.FAILED, f"not run: {self._engine.root.for_user(path)} is missing")
        has_device = any(each.gpus and not each.draining for each in self._engine.fleet.workers())
        return Verdict(State.SKIPPED, NO_DEVICE) if self._wants_device(case) and not has_device else None

    def _need(self, test: int) -> Need:
        fleet = self._engine.fleet
        if self._wants_device(self._suite.cases[test]):
            return Need.DEVICE
        if test in self._at_home or self._suite.groups[test][1:] or self._recorder.mask.has_credentials:
            return Need.COORDINATOR
        names = (
            each.name for each in fleet.workers() if not each.draining and each.name not in self._refusers
        )
        return Need.COMPILER if any(map(fleet.is_remote, names)) else Need.COORDINATOR

    def _wants_device(self, case: Case) -> bool:
        asked = self._engine.root.request.test
        return bool(asked and set(asked.gpu_labels).intersection(case.listed("LABELS")))

    async def _hit(self, test: int) -> Verdict | None:
        if self._wants_device(self._suite.cases[test]) or not (
            found := await self._passes.find(self._command(test))
        ):
            return None
        return Verdict(State.PASSED, "", self._engine.root.for_user(found.output), found.seconds)

    def _command(self, test: int) -> Command:
        cases = self._suite.cases
        return self._passes.command(cases[test], (cases[each] for each in self._suite.relied_on(test)))

    def _cost(self, test: int) -> Cost:
        return self._costs.get(self._names[test], Cost())
