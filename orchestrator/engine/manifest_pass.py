"""What the checks and the attempts of one pass over a manifest share."""

from dataclasses import replace

from orchestrator.action.key import Key
from orchestrator.action.model import Mode
from orchestrator.engine.late_writes import LateWrites
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.ordering import Ordering, Writers
from orchestrator.rules.plan import Plan
from orchestrator.schedule.protocol import (
    Done,
)
from orchestrator.wire.messages import Attempt


class ManifestPass:
    def __init__(self, build: ManifestBuild) -> None:
        root, manifest, clean_steps = build.engine.root, build.manifest, build.clean_steps
        self._build = build
        self._recorder = build.engine.recorder
        self._index = root.workspace.index
        self.began = self._index.position
        if root.files.forgettings:
            clean_steps.mark_all_dirty()
        self.scheduled = clean_steps.to_schedule()
        self.skipped = clean_steps.wanted - self.scheduled
        self.ordering = Ordering(root, manifest, self.skipped)
        self.late_writes = LateWrites(self._index, manifest)
        self.plans: dict[int, Plan] = {}  # of the steps that have to run
        self.modes: dict[int, Mode] = {}
        self.unchanged: set[int] = set()  # steps that run again although their key is the same
        self._done = 0
        self._total = sum(not manifest.is_inert(manifest.steps[step]) for step in self.scheduled)

    def order(self, plan: Plan, key: Key) -> tuple[Writers, tuple[int, ...]]:
        """The writers that a step does not declare, and those of them that it must still wait for."""
        unordered = self.ordering.unordered_in(plan.step, key.observed.contents)
        return unordered, self.ordering.wait_for_all(plan.step, unordered)

    def settle(self, plan: Plan, key: Key, unordered: Writers, outcome: str, position: int) -> Done:
        index = plan.step.index
        self.plans.pop(index, None)
        self.ordering.settled.add(index)
        self.ordering.generating.discard(index)
        if plan.pure:
            self.late_writes.checked(plan.step, position, key.observed.names)
            self.warn_of_missing_dependencies(plan, unordered)
        meanwhile = set(self._index.changes_after(position)).difference(self._build.up_to_date.written(plan))
        is_sure = not (unordered or self._build.keys.is_affected(plan, key, meanwhile))
        self._build.note_settled(plan, key, is_sure)
        self._recorder.count(plan.stage, plan.name, outcome)
        return self.advance()

    def advance(self) -> Done:
        self._done += 1
        self.tell_progress()
        return Done()

    def report(self, attempt: Attempt, output: str) -> None:
        self._recorder.finished(replace(attempt, output=self._build.engine.root.for_user(output)))

    def warn_of_missing_dependencies(self, plan: Plan, unordered: Writers) -> None:
        if plan.source and not plan.step.dyndep:
            for writer, path in unordered.items():
                self._build.warn_of_missing_dependency(plan, writer, path)

    def tell_progress(self, seconds_left: float | None = None) -> None:
        scope, total = self._build.manifest.scope, max(self._done, self._total)
        self._recorder.progress(scope, self._done, total, seconds_left)
