"""What a generator would find in a fresh build: neither its own last files, nor later steps' edits.

Without this, a patch would be applied twice, and a file that a script stops copying would stay.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from orchestrator.action.observations import Contents, Fact
from orchestrator.action.reads import parsed
from orchestrator.executors.executor import Rewound
from orchestrator.rules.manifest import Manifest
from orchestrator.rules.plan import Plan
from orchestrator.store.read_sets import PathGroup
from orchestrator.store.tree import FOLDER, Entry, Kind
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.file_view import FileView
from orchestrator.workspace.index import CONFIGURE, UPLOAD


class Earlier(NamedTuple):
    entry: Entry | None
    owner: str


class Rewind:
    def __init__(self, root: ExecutionRoot, manifest: Manifest) -> None:
        self._files = root.files
        self._workspace = root.workspace
        self._index = root.workspace.index
        self._records = root.workspace.database.records
        self._manifest = manifest
        self._overwriters: dict[str, str] = {}  # also of files that are gone, which have no owner
        self._callers: dict[str, set[str]] = defaultdict(set)  # by scope: the steps that ask ninja for it
        for name, record in self._records.items():
            if record.under or record.scopes:
                self.note(name, record.under, record.scopes)

    def note(self, name: str, replaced: Iterable[str], scopes: Iterable[str]) -> None:
        self._overwriters.update(dict.fromkeys(replaced, name))
        for scope in scopes if name in self._manifest.by_name else ():
            self._callers[scope].add(name)

    def forget_unwanted(self, wanted: Container[int]) -> None:
        """A target that is not asked for, such as `format`, must leave no edit behind."""
        steps = self._manifest.by_name
        self._workspace.forget_steps(
            name
            for name, record in self._records.items()
            if record.under and not record.moved_head and not scope_of(name)
            if name not in steps or steps[name].index not in wanted
        )

    def seen_by(self, plan: Plan, place: str, fact: str, unwrites: bool = False) -> Entry | None:
        """What the step is sure to find. An unordered step's file counts only if it was read.

        If it `unwrites`, a file of its own gives way to the earlier step's that it replaced.
        """
        if place not in self._index.owners and place not in self._overwriters:
            return self._index.entries.get(place)
        entry, owner = self._before_later_steps(plan, place)
        if unwrites and owner == plan.name and owner in self._records:
            entry, owner = self._before(owner, place)
        if writer := self._manifest.by_name.get(owner):
            is_unordered = fact == Fact.CONTENT and owner != plan.name and not self._is_later(plan, owner)
            is_there = is_unordered or self._manifest.follows(plan.step.index, writer.index)
        else:
            callers = [self._manifest.by_name[name].index for name in self._callers.get(scope_of(owner), ())]
            is_there = not callers or any(self._manifest.follows(plan.step.index, each) for each in callers)
        return entry if is_there else self._workspace.base(place)

    def children(self, folder: str) -> set[str]:
        """With those that a step has deleted."""
        deleted = (place for place in self._overwriters if place.rpartition("/")[0] == folder)
        return {*self._index.children(folder), *deleted}

    def before(self, plan: Plan, reads: Collection[str], unchanged: bool) -> Rewound:
        """A step that runs every time keeps its files, as its own cache, while its key is `unchanged`."""
        if plan.pure or not (record := self._records.get(plan.name)):
            return Rewound()
        made, edited = self.of_later_steps(plan, reads)
        if record.moved_head or (unchanged and not (record.under or record.mode.rewinds or edited)):
            return Rewound({}, made, keeps_files=True)
        versions = self._versions(plan, edited)
        return Rewound(versions, [place for place in made if place not in versions])

    def of_later_steps(self, plan: Plan, reads: Collection[str]) -> tuple[list[str], list[str]]:
        """Of the files that it looks at: those that later steps have made, and those that they edited."""
        made, edited, needed = set(), set(), self.output_folders(plan)
        for fact, path in parsed(reads):
            top = self._files.locate(path)
            for place in self.children(top) if top and fact == Fact.NAMES else [top]:
                if not place or not self._is_later(plan, writer := self._writer(place)):
                    continue
                if place not in self._records[writer].under:
                    made.add(place)
                elif fact in (Fact.CONTENT, Fact.SIZE) or place not in self._index.entries:
                    edited.add(place)
        hidden = (
            place
            for place in made - needed
            if all(self._is_later(plan, self._index.writer(below)) for below in self._index.below(place))
        )
        return sorted(hidden), sorted(edited)

    def _versions(self, plan: Plan, edited: Iterable[str]) -> dict[str, Earlier]:
        """What to put back before the step runs. It is all or nothing: a stamp may stand for a patch."""
        record = self._records[plan.name]
        undo, written = {}, set(record.written)
        for place in written.union(record.under, edited, self._files.places(plan.inputs)) - {""}:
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
        needed = self.output_folders(plan)
        for place in sorted(undo, reverse=True):
            goes = self._index.entries.get(place) == FOLDER and undo[place].entry != FOLDER
            if goes and (place in needed or any(below not in undo for below in self._index.children(place))):
                del undo[place]
        return undo

    def output_folders(self, plan: Plan) -> set[str]:
        return {str(up) for path in plan.outputs for up in PurePosixPath(self._files.relative(path)).parents}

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


class StepView(FileView):
    """The files as a fresh build would have them when it comes to a generator."""

    def __init__(self, root: ExecutionRoot, rewind: Rewind, plan: Plan) -> None:
        super().__init__(root)
        self._rewind = rewind
        self._plan = plan

    def entry(self, place: str, fact: str) -> Entry | None:
        return self._rewind.seen_by(self._plan, place, fact, unwrites=not self._has_times)

    async def observed(self, groups: Sequence[PathGroup]) -> list[Contents]:
        """Other steps change the workspace meanwhile, so its values are taken at one moment."""
        await self.prepare(groups)
        return self.observe(groups)

    def _if_relevant(self, fact: str, path: str, own: Container[str]) -> str:
        """The folders of its outputs are there in any case, whichever step comes first to make them."""
        if (
            not self._has_times
            and fact in (Fact.KIND, Fact.SIZE)
            and self._files.relative(path) in self._folders
        ):
            return ""
        return super()._if_relevant(fact, path, own)

    @cached_property
    def _folders(self) -> set[str]:
        return self._rewind.output_folders(self._plan)

    def _children(self, folder: str) -> Iterable[str]:
        return self._rewind.children(folder)
