"""Works out a step's key from its plan, its reads and the files as they are now."""

import posixpath
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from orchestrator.action.key import Command, Key, Variables
from orchestrator.action.model import Result
from orchestrator.action.observations import Fact, Observed
from orchestrator.action.reads import parsed, paths_read, split
from orchestrator.engine.rewind import Rewind, StepView
from orchestrator.rules.plan import Plan
from orchestrator.store.read_sets import PathGroup, ReadSet
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.file_view import FileView, SharedView
from orchestrator.workspace.index import basename


class StepKeys:
    def __init__(self, root: ExecutionRoot, rewind: Rewind, precompiled: dict[str, str]) -> None:
        self._root = root
        self._rewind = rewind
        self._index = root.workspace.index
        self._files = root.files
        self._observer = root.workspace.observer
        self._precompiled = precompiled
        self._shared_view = SharedView(root)
        self._all_variables = Variables.of(root.environment)
        self._wrapper_variables = Variables.for_wrappers(root.environment)
        self._compiler_variables = Variables.for_compilers(root.environment)

    def view(self, plan: Plan) -> FileView:
        return self._shared_view if plan.pure else StepView(self._root, self._rewind, plan)

    def command(self, plan: Plan) -> Command:
        words = (plan.folder, *plan.argv)
        if plan.argv[0] == "/bin/sh":
            words += (plan.step.rspfile_content, *(plan.compile.argv if plan.compile else ()))
        files = [
            (path, self._precompiled.get(path) or self._content(path)) for path in (*plan.inputs, *plan.named)
        ]
        if not plan.pure:
            return Command(words, self._all_variables, plan.toolchain, files).with_hardware(
                self._root.sandbox.hardware
            )
        variables = self._wrapper_variables if plan.uncacheable else self._compiler_variables
        return Command(words, variables, plan.toolchain, files)

    def reads_of(self, plan: Plan, result: Result, earlier: Collection[str] = ()) -> ReadSet:
        """Those of a result's reads that belong in its key, and the `earlier` ones too."""
        if isinstance(result.observed, ReadSet):
            compiled, groups = split(result.observed)
            traced = [read for group in groups for read in group.paths]
        else:
            compiled = ReadSet.of([read for read in result.observed if read.startswith("/")])
            traced = [read for read in result.observed if not read.startswith("/")]
        if not traced and not earlier:
            return compiled
        changed = result.changed
        own = {*changed.written, *changed.deleted, *changed.returned}
        if plan.pure:  # Its command's digest has those.
            own.update(self._files.places(plan.inputs), map(self._root.place_of, plan.outputs))
        relevant = self.view(plan).relevant(chain(traced, earlier), own)
        return ReadSet([*compiled.groups, *ReadSet.of(relevant).groups])

    async def prepare(self, plan: Plan, reads: ReadSet) -> None:
        """Does the slow part of `key` ahead, for reads that may be new. Other work goes on meanwhile."""
        compiled, traced = split(reads)
        if plan.source:
            await self._observer.prepare(self._files, compiled, plan.header_search)
        await self._shared_view.prepare(traced)

    async def prepared_key(self, plan: Plan, reads: ReadSet, command: Command | None = None) -> Key:
        position = self._index.position
        await self.prepare(plan, reads)
        return self.key(plan, reads, command if position == self._index.position else None)

    def key(self, plan: Plan, reads: ReadSet, command: Command | None = None) -> Key:
        (compiled, traced), observed = split(reads), Observed()
        if plan.source:
            # Only the steps of the project's own manifest can go unchecked.
            observed = self._observer.observe(self._files, compiled, plan.header_search, self._root.depth > 0)
        if traced:
            observed = replace(observed, contents=[*observed.contents, *self.view(plan).observe(traced)])
        return Key(command or self.command(plan), reads, observed)

    def is_affected(self, plan: Plan, key: Key, changed: Collection[str]) -> bool:
        """Whether changes to these paths of the workspace could have reached a step while it ran."""
        if not changed:
            return False
        if plan.pure and self._affects_look_ups(split(key.reads)[1], changed):
            return True
        files, index, declared = self._files, self._index, (*plan.inputs, *plan.named)
        if plan.source:  # Most are other compiles' objects.
            own = set(files.places(declared))
            changed = [
                path
                for path in changed
                if self._observer.rests_on(path)
                or path in own
                or path not in index.entries
                or path in index.symlinks
            ]
        if not changed:
            return False
        paths = list({*declared, *paths_read(key.reads), *(each.path for each in key.observed.found)})
        places = set(files.places(paths))
        gone = [path for path in changed if path not in index.entries]
        folders = tuple(f"{path}/" for path in gone)
        return (
            not places.isdisjoint(changed)
            or (bool(gone) and any(place.startswith(folders) for place in places))
            or not all(map(set(map(basename, gone)).isdisjoint, key.observed.names))
            or (
                any(map(index.is_public_symlink, changed))
                and any(
                    files.resolve(path) != posixpath.normpath(path)
                    for path in paths
                    if path.startswith(files.root)
                )
            )
        )

    def settle(self, plan: Plan, key: Key, is_volatile: bool) -> None:
        """A precompiled header's bytes vary from run to run, and its users list none of its sources."""
        for path in plan.outputs:
            self._precompiled.pop(path, None)
            if plan.pure and not is_volatile and path.endswith((".gch", ".pch")):
                self._precompiled[path] = key.digest

    def _affects_look_ups(self, traced: Sequence[PathGroup], changed: Collection[str]) -> bool:
        """Not for a generator, to which a file of a step that runs meanwhile counts only if it reads that."""
        folders = {path.rpartition("/")[0] for path in changed if traced and path not in self._index.private}
        return any(
            self._files.locate(path) in (folders if fact == Fact.NAMES else changed)
            for group in traced
            for fact, path in parsed(group.paths)
        )

    def _content(self, path: str) -> str:
        entry = self._files.entry(path)
        return f"{entry.kind} {entry.content}" if entry else ""
