"""What a generator would find in a fresh build: neither its own last files, nor later steps' edits.

Without this, a patch would be applied twice, and a file that a script stops copying would stay.
"""

from collections.abc import Container, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from orchestrator.context import Context
from orchestrator.rules.manifest import Manifest
from orchestrator.rules.plan import Plan
from orchestrator.store.tree import FOLDER, Entry, Kind
from orchestrator.workspace.database import Record, scope_of
from orchestrator.workspace.index import CONFIGURE, UPLOAD


class Earlier(NamedTuple):
    entry: Entry | None
    owner: str


class Rewind:
    def __init__(self, context: Context, manifest: Manifest) -> None:
        self._files = context.files
        self._workspace = context.workspace
        self._index = context.workspace.index
        self._records = context.workspace.database.records
        self._manifest = manifest
        self._overwriters: dict[str, str] = {}  # also of files that are gone, which have no owner
        for name, record in self._records.items():
            if record.under:
                self.note(name, record)

    def note(self, name: str, record: Record) -> None:
        self._overwriters.update(dict.fromkeys(record.under, name))

    def forget_unwanted(self, wanted: Container[int]) -> None:
        """A target that is not asked for, such as `format`, must leave no edit behind."""
        steps = self._manifest.by_name
        self._workspace.forget_steps(
            name
            for name, record in self._records.items()
            if record.under and not record.stateful and not scope_of(name)
            if name not in steps or steps[name].index not in wanted
        )

    def seen_by(self, plan: Plan, place: str) -> Entry | None:
        """A file as it was before any step that comes after this one edited it."""
        return self._before_later_steps(plan, place).entry

    def listed_by(self, plan: Plan, folder: str) -> list[str]:
        """What a step is sure to find in a folder: not its own files, nor those of unordered steps."""

        def is_there(place: str) -> bool:
            entry, owner = self._before_later_steps(plan, place)
            writer = self._manifest.by_name.get(owner)
            precedes = bool(writer and self._manifest.follows(plan.step.index, writer.index))
            return bool(entry) and (precedes or bool(self._workspace.base(place)))

        deleted = (place for place in self._overwriters if place.rpartition("/")[0] == folder)
        return sorted(filter(is_there, {*self._index.children(folder), *deleted}))

    def changes(self, plan: Plan, reads: Iterable[str], unchanged: bool) -> dict[str, Earlier]:
        """What to put back before the step runs. It is all or nothing: a stamp may stand for a patch.

        A step that runs every time keeps its files while its key is `unchanged`, as a cache of its own work.
        """
        record = self._records.get(plan.name)
        if plan.pure or not record or record.stateful or (unchanged and not record.under):
            return {}
        undo, written = {}, set(record.written)
        for place in written.union(record.under, self._files.places((*reads, *plan.inputs))) - {""}:
            earlier = self._before_later_steps(plan, place)
            if earlier.owner == plan.name or (place in written and self._is_later(plan, self._writer(place))):
                earlier = self._before(plan.name, place)
            if earlier.entry != self._index.entries.get(place) or earlier.owner != self._index.owners.get(
                place, UPLOAD
            ):
                undo[place] = earlier
        for folder in (place for place in record.written if place in undo and not undo[place].entry):
            for place in self._index.below(folder):  # What later steps put in its folders comes after it too.
                if place not in undo and self._is_later(plan, self._index.writer(place)):
                    undo[place] = Earlier(None, UPLOAD)
        undo.update(dict.fromkeys(record.clones, Earlier(None, UPLOAD)))
        needed = {
            str(up) for path in plan.outputs for up in PurePosixPath(self._files.relative(path)).parents
        }
        for place in sorted(undo, reverse=True):
            goes = self._index.entries.get(place) == FOLDER and undo[place].entry != FOLDER
            if goes and (place in needed or any(below not in undo for below in self._index.children(place))):
                del undo[place]
        return undo

    def _before_later_steps(self, plan: Plan, place: str) -> Earlier:
        state = Earlier(
            self._index.entries.get(place), self._writer(place) or self._index.owners.get(place, UPLOAD)
        )
        for _ in self._records:  # a bound, should the records ever form a ring
            if not self._is_later(plan, state.owner) or place not in self._records[state.owner].under:
                break
            state = self._before(state.owner, place)
        return state

    def _writer(self, place: str) -> str:
        if place in self._index.entries:
            return self._index.writer(place)
        name = self._index.writer(place) or self._overwriters.get(place, "")
        return name if name in self._records and place in self._records[name].under else ""

    def _is_later(self, plan: Plan, name: str) -> bool:
        step = self._manifest.by_name.get(name)
        return bool(step and name in self._records and self._manifest.follows(step.index, plan.step.index))

    def _before(self, name: str, place: str) -> Earlier:
        if row := self._records[name].under.get(place):
            kind, content, size, owner, key = row
            entry = Entry(Kind(kind), content, size)
            stored = not (entry.is_file and self._workspace.blobs.find_missing([content]))
            if stored and owner in self._records and self._records[owner].key == key:
                return Earlier(entry, owner)
        return Earlier(
            self._workspace.base(place), CONFIGURE if place in self._workspace.configured else UPLOAD
        )
