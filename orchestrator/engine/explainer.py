"""Says why a step has to run, and traces that back through the steps before it."""

from collections.abc import Callable, Sequence
from itertools import chain, islice

from orchestrator.action.explain import Difference, differences
from orchestrator.action.key import Command, Key
from orchestrator.action.model import Volatile
from orchestrator.engine.sharing import Sharing
from orchestrator.engine.step_keys import StepKeys
from orchestrator.engine.up_to_date import UpToDateCheck
from orchestrator.observe.accounts import ACTION_CACHE, MOST_CAUSES, SCCACHE, StepReport
from orchestrator.observe.recorder import Recorder
from orchestrator.rules.plan import Plan
from orchestrator.store.actions import ActionCache, Run
from orchestrator.workspace.database import ONCE
from orchestrator.workspace.execution_root import ExecutionRoot

_ELSEWHERE = ", against the most similar cached run"


class Explainer:
    def __init__(
        self,
        root: ExecutionRoot,
        actions: ActionCache,
        recorder: Recorder,
        keys: StepKeys,
        up_to_date: UpToDateCheck,
        label: Callable[[str], str],
        sharing: Sharing,
    ) -> None:
        self._sharing = sharing
        self._up_to_date = up_to_date
        self._root = root
        self._actions = actions
        self._recorder = recorder
        self._keys = keys
        self._label = label
        self._lines = recorder.accounts
        self._records = root.workspace.database.records
        self._is_new = not self._records
        self._last_seconds: dict[str, float] = {}
        self._telling: set[str] = set()  # steps whose roots also explain what they wrote
        self._inherited: dict[str, list[str]] = {}  # what made a hit replace a step's files
        self._switched: dict[str, tuple[str, str]] = {}  # hits, with the keys before and after

    def current(self, plan: Plan) -> None:
        line = self._line(plan)
        line.outcome = line.outcome or "current"

    def hit(self, plan: Plan, key: Key, seconds: float) -> None:
        """Call it before the step's record changes."""
        line = self._line(plan)
        line.outcome, line.saved = ACTION_CACHE, seconds
        if record := self._records.get(plan.name):
            self._switched[plan.name] = (record.key, key.digest)

    async def missed(self, plan: Plan, command: Command, audited: bool) -> None:
        line = self._line(plan)
        if line.causes:
            return
        found, last = ([], None) if audited else await self._compare(plan, command)
        self._last_seconds[plan.name] = last.seconds if last else 0
        if found or plan.pure:
            self._telling.add(plan.name)
        found = found or [Difference("audited" if audited else self._without_difference(plan, last))]
        line.causes = [each.text for each in found[:MOST_CAUSES]]
        line.roots = self._roots(plan.name, found)

    def spent(self, plan: Plan, seconds: float, outcome: str) -> None:
        line = self._line(plan)
        line.seconds += seconds
        line.outcome, line.saved = outcome, 0
        if outcome == SCCACHE:
            line.saved = max(0.0, self._last_seconds.get(plan.name, 0) - seconds)

    def link_was_cached(self, plan: Plan, seconds: float) -> None:
        line = self._line(plan)
        line.saved = seconds
        line.causes = [*line.causes, "only its POST_BUILD commands ran: the link came from the action cache"]

    def usual_seconds(self, plan: Plan) -> float:
        """What a step took when the compiler last ran, if that is known."""
        return self._last_seconds.get(plan.name, 0)

    def never_reusable(self, plan: Plan, why: Volatile) -> None:
        line = self._line(plan)
        if why.is_untraced:
            self._recorder.untraced[plan.label] = why
        line.causes = line.roots = [f"never cacheable: {why}"]

    def _line(self, plan: Plan) -> StepReport:
        if plan.name not in self._lines:
            output = self._root.files.relative(plan.outputs[0])
            self._lines[plan.name] = StepReport(plan.label, plan.stage, output, plan.is_cuda)
        return self._lines[plan.name]

    async def _compare(self, plan: Plan, command: Command) -> tuple[list[Difference], Run | None]:
        """With the step's last run here or, if there is none, with the most similar one anywhere."""
        actions, record, remark = self._actions, self._records.get(plan.name), ""
        if record and (own := actions.run(record.key.removeprefix(ONCE))):
            runs = [own]
        elif self._is_new and plan.uncacheable:
            return [], None
        else:
            runs, remark = actions.runs_of(self._recorder.step_id(plan.name)), _ELSEWHERE
        compared, mask = [], self._recorder.mask
        for run in runs:
            key = await self._keys.prepared_key(plan, run.reads, command)
            compared.append((differences(run, key.as_run(mask), self._label, not remark), run))
        found, nearest = min(compared, key=lambda pair: len(pair[0]), default=([], None))
        return [Difference(each.text + remark, each.path) for each in found], nearest

    def _without_difference(self, plan: Plan, last: Run | None) -> str:
        record = self._records.get(plan.name)
        if record and not record.key:
            return "its last attempt did not count"
        if record and record.key.startswith(ONCE):
            return "its last result held for one build only"
        if record and not plan.pure and not all(map(self._root.files.entry, (*plan.outputs, *plan.inputs))):
            return "runs in every build: it has no output, or depends on a target that has none"
        if record and self._up_to_date.is_discredited(record):
            return "an audit found its last result wrong"
        if record and last:
            return "its files were deleted or overwritten"
        if not plan.pure:
            return self._sharing.why_missed(plan.name)
        if plan.uncacheable:
            return f"never cacheable: {plan.uncacheable}"
        if self._root.request.no_cache:
            return "`--no-cache` was given"
        return "its result has left the action cache" if last else "never built before"

    def _roots(self, name: str, found: Sequence[Difference]) -> list[str]:
        roots = chain.from_iterable(self._roots_of_file(name, each.path) or [each.text] for each in found)
        return list(islice(dict.fromkeys(roots), MOST_CAUSES))

    def _roots_of_file(self, reader: str, path: str) -> Sequence[str]:
        writer = self._root.workspace.index.writer(self._root.files.locate(path)) if path else ""
        if writer == reader:
            return ()
        if keys := self._switched.pop(writer, None):
            old, new = map(self._actions.run, keys)
            if old and new:
                self._inherited[writer] = self._roots(writer, differences(old, new, self._label))
        return self._lines[writer].roots if writer in self._telling else self._inherited.get(writer, ())
