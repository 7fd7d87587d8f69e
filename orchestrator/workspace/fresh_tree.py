"""Shows configure, or the project's command, a fresh checkout's tree.

Without this, a glob would collect the files of a generator that has since left the graph.
"""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from orchestrator.sandbox.threads import paced
from orchestrator.store.folders import empty_folder, remove
from orchestrator.store.tree import FOLDER
from orchestrator.workspace import changes
from orchestrator.workspace.changes import Changes
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.index import CONFIGURE
from orchestrator.workspace.workspace import Workspace


def adopt_as_configured(workspace: Workspace, found: Changes) -> None:
    changes.adopt(workspace, found.indexed, CONFIGURE)
    for change in found.indexed:
        if change.entry or change.path in workspace.uploaded:
            workspace.configured[change.path] = change.entry
        else:
            workspace.configured.pop(change.path, None)
    workspace.database.put_fact("configured", workspace.configured)


class FreshTree:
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
        self._clones = {
            clone: name
            for name, record in workspace.database.records.items()
            for clone in record.clones
            if index.entries.get(os.path.dirname(clone)) == FOLDER and os.path.lexists(workspace.root / clone)
        }
        files = (path for path in undone - index.unwritten if index.entries.get(path, FOLDER) != FOLDER)
        self._aside = {
            path: self._folder / str(number) for number, path in enumerate([*files, *self._clones])
        }
        for path, place in self._aside.items():
            os.rename(workspace.root / path, place)
        # With its `.git` left, git would take a submodule that configure has fetched for checked out.
        for folder in set(map(os.path.dirname, workspace.configured)):
            if workspace.uploaded.get(folder) == index.entries.get(folder) == FOLDER and not any(
                below in workspace.uploaded for below in index.children(folder)
            ):
                remove(workspace.root / folder / ".git")
        undone |= workspace.configured.keys()
        workspace.configured = {}
        for path in sorted(undone, reverse=True):
            workspace.revert(path)

    def finish(self) -> None:
        """Put back the steps' files wherever they still apply."""
        deque(self._put_back(lambda _: True), maxlen=0)
        self.discard()

    def absorb(self, found: Changes) -> None:
        """A file that comes back the same keeps its time, unless ninja tells by it whether to regenerate."""
        workspace, index = self._workspace, self._workspace.index
        adopt_as_configured(workspace, found)
        for change in found.indexed:
            path = change.path
            entry, mtime, owner, _ = self._before.get(path, (None, 0, "", False))
            if owner == CONFIGURE and not path.endswith(".ninja"):
                del self._before[path]
                if entry and entry.is_file and entry == change.entry:
                    with contextlib.suppress(FileNotFoundError):
                        os.utime(workspace.root / path, ns=(0, mtime))
                        index.put(path, entry, mtime, CONFIGURE)

    async def put_back_steps(self, names: Sequence[str]) -> None:
        """With the builds that they nested."""
        records = self._workspace.database.records
        wanted = records.keys() & set(names)
        scopes = {scope for name in wanted for scope in records[name].scopes}
        async for _ in paced(self._put_back(lambda owner: owner in wanted or scope_of(owner) in scopes)):
            pass

    def discard(self) -> None:
        remove(self._folder)

    def _put_back(self, is_wanted: Callable[[str], bool]) -> Iterator[None]:
        """It yields before each file."""
        workspace, index = self._workspace, self._workspace.index
        for path, (entry, mtime, owner, private) in list(self._before.items()):
            if owner == CONFIGURE or not is_wanted(owner):
                continue
            yield
            if not self._before.pop(path, None):  # Another call of ninja has taken it meanwhile.
                continue
            if workspace.base(path) != self._bases[path] or index.writer(path) or self._is_below_a_file(path):
                continue
            if entry == FOLDER:
                workspace.make_folder(path, owner)
            elif entry and path in self._aside:
                workspace.move_in(self._aside[path], path, entry, mtime, owner, private)
            elif entry:
                workspace.put_unwritten(path, entry, mtime, owner, private)
            else:
                workspace.delete(path, owner)
        for clone in [clone for clone, owner in self._clones.items() if is_wanted(owner)]:
            del self._clones[clone]
            is_free = not os.path.lexists(workspace.root / clone)
            if is_free and index.entries.get(os.path.dirname(clone)) == FOLDER:
                os.rename(self._aside[clone], workspace.root / clone)

    def _is_below_a_file(self, path: str) -> bool:
        while (path := path.rpartition("/")[0]) not in self._workspace.index.entries:
            pass
        return self._workspace.index.entries[path] != FOLDER
