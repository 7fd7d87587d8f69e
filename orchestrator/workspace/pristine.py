"""Shows configure the tree that a fresh checkout would have, and learns what it read and wrote.

Without this, a glob would collect the files of a generator that has since left the graph.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from orchestrator.store.folders import empty_folder, remove
from orchestrator.store.tree import FOLDER
from orchestrator.workspace import changes
from orchestrator.workspace.index import CONFIGURE
from orchestrator.workspace.workspace import Workspace


class Pristine:
    def __init__(self, workspace: Workspace) -> None:
        """Set the steps' files aside, and undo the last configure."""
        self._workspace = workspace
        index = workspace.index
        self._folder = workspace.scratch / "aside"
        empty_folder(self._folder)
        self._before = {
            path: (index.entries.get(path), index.mtimes.get(path, 0), owner, path in index.private)
            for path, owner in sorted(index.owners.items())
        }
        self._bases = {path: workspace.base(path) for path in self._before}
        undone = {path for path in self._before if index.writer(path)}
        for number, (path, (entry, *_)) in enumerate(self._before.items()):
            if path in undone and entry and entry != FOLDER:
                os.rename(workspace.root / path, self._folder / str(number))
        clones = sorted({clone for record in workspace.ledger.records.values() for clone in record.clones})
        self._clones = [
            clone
            for clone in clones
            if index.entries.get(os.path.dirname(clone)) == FOLDER and os.path.lexists(workspace.root / clone)
        ]
        for number, clone in enumerate(self._clones):
            os.rename(workspace.root / clone, self._folder / f"clone-{number}")
        undone |= workspace.configured.keys()
        workspace.configured = {}
        for path in sorted(undone, reverse=True):
            workspace.revert(path)
        self._started = 0
        self._heads: list[Path] = []

    def watch(self, repositories: Sequence[Path]) -> None:
        """Zero the sources' atimes. Even under `relatime`, the next read of each then shows."""
        for path, entry in self._workspace.uploaded.items():
            if entry.is_file and self._was_read(path):
                with contextlib.suppress(FileNotFoundError):
                    os.utime(self._workspace.root / path, ns=(0, self._workspace.index.mtimes.get(path, 0)))
        self._heads = [folder / ".git" / "HEAD" for folder in repositories]
        for head in filter(os.path.exists, self._heads):
            os.utime(head, ns=(0, head.stat().st_mtime_ns))
        self._started = time.time_ns()

    def git_used(self) -> bool:
        """Every git command reads HEAD."""
        return any(not head.exists() or head.stat().st_atime_ns for head in self._heads)

    def sources_used(self) -> list[str]:
        """The uploaded files that were read, replaced or deleted since `watch`. Ask before `finish`."""
        return [
            path for path, entry in self._workspace.uploaded.items() if entry.is_file and self._was_read(path)
        ]

    def finish(self) -> None:
        """Record configure's files, and put back the steps' files wherever they still apply."""
        workspace, index = self._workspace, self._workspace.index
        found = changes.scan(workspace, self._started).indexed
        changes.adopt(workspace, found, CONFIGURE)
        for change in found:
            if change.entry or change.path in workspace.uploaded:
                workspace.configured[change.path] = change.entry
            else:
                workspace.configured.pop(change.path, None)
        for number, (path, (entry, mtime, owner, private)) in enumerate(self._before.items()):
            if owner == CONFIGURE:
                if (
                    entry
                    and entry.is_file
                    and index.entries.get(path) == entry
                    and index.mtimes[path] != mtime
                ):
                    os.utime(workspace.root / path, ns=(0, mtime))
                    index.put(path, entry, mtime, CONFIGURE)
            elif workspace.base(path) != self._bases[path] or self._is_below_a_file(path):
                continue
            elif entry == FOLDER:
                workspace.make_folder(path, owner)
            elif entry:
                workspace.move_in(self._folder / str(number), path, entry, mtime, owner, private)
            else:
                workspace.delete(path, owner)
        for number, clone in enumerate(self._clones):
            if index.entries.get(os.path.dirname(clone)) == FOLDER and not os.path.lexists(
                workspace.root / clone
            ):
                os.rename(self._folder / f"clone-{number}", workspace.root / clone)
        remove(self._folder)
        workspace.ledger.put_fact("configured", workspace.configured)

    def _is_below_a_file(self, path: str) -> bool:
        while (path := path.rpartition("/")[0]) not in self._workspace.index.entries:
            pass
        return self._workspace.index.entries[path] != FOLDER

    def _was_read(self, path: str) -> bool:
        try:
            status = os.lstat(f"{self._workspace.root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return True
        return status.st_atime_ns != 0 or status.st_mtime_ns != self._workspace.index.mtimes.get(path)
