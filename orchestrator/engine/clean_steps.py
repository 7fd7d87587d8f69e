"""Tracks which steps need no check.

After a step is checked, it is clean, and the paths that it depends on are remembered. When one of them
changes, the step is marked dirty and checked again.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from orchestrator.action.key import Key
from orchestrator.action.reads import split
from orchestrator.ninja.model import Step
from orchestrator.observe.accounts import StepReport
from orchestrator.rules.manifest import Manifest
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.files import Files
from orchestrator.workspace.file_view import FileView
from orchestrator.workspace.index import Index, Reader, basename
from orchestrator.workspace.watchlist import Watchlist

_NOT_STORED = ("manifest", "closure", "_index", "_followers")


class CleanSteps:
    """Holds for one manifest, one request but for its files, and one state of the machine around it."""

    def __init__(self, index: Index, manifest: Manifest, closure: Sequence[Step]) -> None:
        self.manifest = manifest
        self.closure = closure
        self.precompiled: dict[str, str] = {}  # the keys of precompiled headers, by path
        self.plan_inputs: set[str] = set()  # the files that any plan was made from, such as response files
        self.toolchains: dict[str, str] = {}
        self.architectures: dict[int, tuple[str, ...]] = {}
        self.lines: dict[str, StepReport] = {}  # of the steps that have been clean, by name
        self.wanted = {step.index for step in closure}
        self.pure: set[int] = set()
        self._index = index
        self._watchlist = Watchlist(index)
        self._dirty = set(self.wanted)

    def stored(self) -> dict[str, object]:
        """What it knows, apart from its manifest and its workspace."""
        self.dirty()
        return {name: value for name, value in vars(self).items() if name not in _NOT_STORED}

    def restore(self, stored: dict[str, object], journal: Reader) -> None:
        """`journal` starts where the workspace was when that was stored."""
        vars(self).update(stored)
        self._watchlist.news = journal.news

    def is_clean(self, step: int) -> bool:
        return step in self.wanted and step not in self.dirty()

    def dirty(self) -> set[int]:
        """The wanted steps that need a check."""
        changed = self._watchlist.news()
        if changed is None or not self.plan_inputs.isdisjoint(changed):
            self.mark_all_dirty()
        elif changed:
            self.touch(changed)
        return self._dirty

    def to_schedule(self) -> set[int]:
        """The dirty steps, and all that wait for one."""
        if self.dirty() == self.wanted:
            return set(self.wanted)
        found, pending = set(self._dirty), list(self._dirty)
        while pending:
            fresh = [step for step in self._followers[pending.pop()] if step not in found]
            found.update(fresh)
            pending += fresh
        return found

    def mark_all_dirty(self) -> None:
        self._dirty.update(self.wanted)

    def touch(self, places: Iterable[str]) -> None:
        self._dirty |= self._watchlist.watchers(places)

    def settle(
        self, files: Files, view: FileView, plan: Plan, key: Key, line: StepReport, written: Sequence[str]
    ) -> None:
        """The step is current now, and stays clean until a path that it depends on changes."""
        step = plan.step.index
        if step not in self.wanted:
            return
        paths = (*plan.inputs, *plan.named, *plan.outputs, *(plan.toolchain.tools if plan.toolchain else ()))
        watched = {*written, *(files.locate(path) for path in paths if path.startswith(files.root))}
        for group in split(key.reads)[1]:
            watched |= view.watched(group.paths)
        watched.add(basename(plan.source))
        watched.discard("")
        self.dirty().discard(step)
        self._watchlist.add(step, watched, key.observed.names)
        self.lines[plan.name] = StepReport(line.step, line.stage, line.output, line.cuda, "current")
        (self.pure.add if plan.pure else self.pure.discard)(step)

    @cached_property
    def _followers(self) -> dict[int, list[int]]:
        followers: dict[int, list[int]] = {step: [] for step in self.wanted}
        for step in followers:
            for need in self.manifest.needs[step]:
                followers[need].append(step)
        return followers
