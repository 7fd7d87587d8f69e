"""An attempt's writes to the workspace: all of them appear, or none."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from orchestrator.action.model import Action, Changed
from orchestrator.executors.executor import RunOptions
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER, Entries
from orchestrator.workspace import changes, failed_outputs
from orchestrator.workspace.changes import Change, Changes
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import UPLOAD, is_private
from orchestrator.workspace.replay import Replay
from orchestrator.workspace.seeding import Versions, seed_overlay, seed_workspace


class Transaction:
    """This one leaves the command's writes in its layer."""

    in_place = False

    def __init__(self, root: ExecutionRoot, action: Action, options: RunOptions, layer: Path) -> None:
        self._root = root
        self._workspace = root.workspace
        self._index = root.workspace.index
        self._action = action
        self._options = options
        self._layer = layer
        self._rewound = options.rewind()
        self._position = self._index.position
        self.changed_meanwhile: frozenset[str] = frozenset()

    @property
    def seeded(self) -> list[str]:
        """The places that the command may find otherwise than the index has them."""
        return [*self._rewound.versions, *self._rewound.hidden, *self._options.given]

    async def begin(self) -> None:
        """Puts the earlier versions of files in front of the command."""

    async def commit(self) -> Changed | None:
        """None if another step has written one of the same files meanwhile."""
        return Changed()

    async def roll_back(self, keep: Callable[[str], bool] | None = None) -> Entries:
        """Returns the written files that `keep` chooses or, with none, those that may explain a failure."""
        return {}

    def _is_private(self, path: str) -> bool:
        return is_private_to(self._root, self._action, path)

    def _before(self, found: list[Change], versions: Versions) -> Versions:
        """What the command saw at each path that it may have changed."""
        index = self._index
        removed = (change.path for change in found if change.replaces or not change.entry)
        paths = {*(change.path for change in found), *(path for top in removed for path in index.below(top))}
        return {path: versions.get(path) or (index.entries.get(path), index.writer(path)) for path in paths}

    def _describe(
        self, found: Changes, before: Versions, written: list[str], deleted: dict[str, str]
    ) -> Changed:
        under, edited = {}, set()
        for path in () if self._action.pure else (*written, *deleted):
            entry, owner = before.get(path, (None, ""))
            if entry and entry != FOLDER and owner != self._action.name:
                under[path] = (entry, owner)
            elif entry and entry != self._index.entries.get(path):
                edited.add(path)
        # Only making a repository writes its description.
        clones, checkouts = (
            {item.path.rpartition("/")[0] for item in found.unindexed if item.path.endswith(f"/.git/{name}")}
            for name in ("description", "HEAD")
        )
        folders = [change.path for change in found.indexed if change.entry == FOLDER]
        moved_head = bool(checkouts - clones)
        return Changed(written, deleted, under, frozenset(edited), folders, tuple(sorted(clones)), moved_head)


class OnOverlay(Transaction):
    """The command writes to an overlay, whose files then move into the workspace at once."""

    _seeded: Mapping[str, int] = MappingProxyType({})  # the mtimes of the files that were put there

    async def begin(self) -> None:
        versions = {**dict.fromkeys(self._rewound.hidden, (None, UPLOAD)), **self._rewound.versions}
        given = {path: (entry, self._action.name) for path, entry in self._options.given.items()}
        for path in given:
            while path := path.rpartition("/")[0]:
                if path in versions and not versions[path][0]:
                    del versions[path]
        if versions or given:
            self._seeded = await in_thread(
                seed_overlay, self._workspace, self._layer / "upper", versions | given
            )

    async def commit(self) -> Changed | None:
        workspace, index = self._workspace, self._index
        found = await in_thread(self._read)
        if changes.conflicts(workspace, found, self._position) or (
            index.position > self._position and self._options.rewind().versions != self._rewound.versions
        ):
            return None
        self.changed_meanwhile = frozenset(index.changes_after(self._position))
        before = self._before(found.indexed, self._rewound.versions)
        name = self._action.name
        written, deleted = changes.commit(
            workspace, self._layer, found, name, self._position, self._is_private
        )
        return self._describe(found, before, written, deleted)

    async def roll_back(self, keep: Callable[[str], bool] | None = None) -> Entries:
        self.changed_meanwhile = frozenset(self._index.changes_after(self._position))
        upper, is_last_use = self._layer / "upper", not self._options.layer
        return await in_thread(failed_outputs.of_overlay, self._workspace, upper, keep, is_last_use)

    def _read(self) -> Changes:
        found = changes.read_overlay(self._workspace, self._layer)
        own = (change for change in found.indexed if change.entry or change.path not in self._rewound.hidden)
        return Changes(list(map(self._annotated, own)), found.unindexed)

    def _annotated(self, change: Change) -> Change:
        path, earlier = change.path, self._rewound.versions.get(change.path)
        is_untouched = change.mtime == self._seeded.get(path)
        if earlier and earlier[0] == change.entry and is_untouched and path not in self._options.given:
            change = replace(change, owner=earlier[1])
        if change.entry and change.entry.is_file and change.entry == self._index.entries.get(path):
            with contextlib.suppress(OSError):
                old, new = (
                    os.lstat(f"{each}/{path}") for each in (self._workspace.root, self._layer / "upper")
                )
                is_alike = old.st_mode == new.st_mode and old.st_nlink == new.st_nlink == 1
                change = replace(change, is_as_it_was=is_alike)
        return change


class Replayed(Transaction):
    """No command runs: what it left another time is laid out in the workspace."""

    def apply(self, replay: Replay, effects: Effects) -> Changed:
        index, name = self._index, self._action.name
        seed_workspace(self._workspace, self._rewound.versions)
        found = [
            Change(path, left.entry)
            for path, left in effects.files.items()
            if (left.entry or path in index.entries)
            and (left.entry != FOLDER or index.entries.get(path) != FOLDER)
        ]
        before = self._before(found, dict.fromkeys(self._rewound.hidden, (None, UPLOAD)))
        replay.commit(name, self._is_private)
        written = [change.path for change in found if change.entry]
        deleted = {
            path: owner for path, (entry, owner) in before.items() if entry and path not in index.entries
        }
        return self._describe(Changes(found, []), before, written, deleted)


class InPlace(Transaction):
    """The command writes the workspace itself, and a scan finds what it changed. It must run alone."""

    in_place = True

    async def begin(self) -> None:
        self._before_all: Versions = {}
        self._deleted: dict[str, str] = {}
        self._found = Changes([], [])
        seed_workspace(self._workspace, self._rewound.versions)
        self._aside: dict[str, Path] = {}
        self.resume()

    def resume(self) -> None:
        """After the builds that it asked for."""
        self._since = time.time_ns()
        for number, path in enumerate(self._rewound.hidden):
            with contextlib.suppress(FileNotFoundError):
                self._aside[path] = (self._workspace.root / path).rename(self._layer / f"aside-{number}")

    async def pause(self) -> None:
        """Takes in what it has written so far, for the builds that it asks for."""
        found = await self._scan()
        if self._options.absorb:
            return self._options.absorb(found)
        self._before_all = {**self._before(found.indexed, {}), **self._before_all}
        deleted = changes.adopt(self._workspace, found.indexed, self._action.name, self._is_private)
        self._deleted = deleted | self._deleted
        self._found.indexed.extend(found.indexed)
        self._found.unindexed.extend(found.unindexed)
        return None

    async def commit(self) -> Changed | None:
        await self.pause()
        entries = self._index.entries
        written = list(dict.fromkeys(change.path for change in self._found.indexed if change.path in entries))
        deleted = {path: writer for path, writer in self._deleted.items() if path not in entries}
        return self._describe(self._found, self._before_all, written, deleted)

    async def roll_back(self, keep: Callable[[str], bool] | None = None) -> Entries:
        if self._options.absorb:  # A failed configure's logs stay, and the next one starts afresh.
            await self.pause()
            return {}
        found = (await self._scan()).indexed
        changes.undo(self._workspace, found)
        for path, (entry, owner) in sorted(self._before_all.items(), reverse=True):
            if entry and owner:
                self._workspace.write(path, entry, owner)
            else:
                self._workspace.revert(path)
        written = (*self._found.indexed, *found)
        return {
            each.path: each.entry
            for each in written
            if each.entry and each.entry != FOLDER and (not keep or keep(each.path))
        }

    async def _scan(self) -> Changes:
        """Hits and workers' results arrive meanwhile, and the index knows of those."""
        while self._aside:
            path, file = self._aside.popitem()
            if not os.path.lexists(target := self._workspace.root / path):
                with contextlib.suppress(OSError):
                    file.rename(target)
        only = filter(None, map(self._root.place_of, self._action.outputs)) if self._action.pure else None
        position = self._index.position
        found = await in_thread(changes.scan, self._workspace, self._since, only and list(only))
        own = [change for change in found.indexed if not self._index.changed_after(change.path, position)]
        return Changes(own, found.unindexed)


def is_private_to(root: ExecutionRoot, action: Action, path: str) -> bool:
    """Whether a file that this step wrote is of no concern to compiles."""
    return is_private(path) or (action.stage == "link" and path in map(root.place_of, action.outputs))
