"""Lays a command's stored effects out in a workspace: all of them, or none."""

import os
import time
from collections.abc import Callable

from orchestrator.store.blobs import BadBlobError
from orchestrator.store.folders import remove
from orchestrator.store.tree import FOLDER
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.index import is_private
from orchestrator.workspace.workspace import Workspace


class Replay:
    def __init__(self, workspace: Workspace, effects: Effects) -> None:
        """Copies the files out of the store, and leaves the workspace as it is. Safe in a thread."""
        self._workspace = workspace
        self._effects = effects
        self._now = now = time.time_ns()
        self._unread = {
            path
            for path, left in effects.files.items()
            if left.entry
            and left.entry.is_file
            and not left.mode
            and (is_private(path) or path.endswith(".whl"))
        }
        if missing := workspace.blobs.find_missing(effects.entries[path].content for path in self._unread):
            raise BadBlobError(missing[0])
        due = [
            path for path, entry in effects.entries.items() if entry != FOLDER and path not in self._unread
        ]
        copies = ((effects.entries[path], effects.files[path].mtime_at(now)) for path in due)
        self._copies = dict(zip(due, workspace.blobs.copy_all_out(copies), strict=True))
        for path, file in self._copies.items():
            if mode := effects.files[path].mode:
                os.chmod(file, mode)

    def commit(self, owner: str, private: Callable[[str], bool] = lambda _: False) -> None:
        workspace = self._workspace
        for path, left in reversed(list(self._effects.files.items())):
            if not left.entry and path in workspace.index.entries:
                workspace.delete(path, left.owner or owner)
        for path, entry in self._effects.entries.items():
            left = self._effects.files[path]
            state = (path, entry, left.mtime_at(self._now), left.owner or owner, private(path))
            if entry == FOLDER:
                workspace.make_folder(path, left.owner or owner)
            elif path in self._unread:
                workspace.put_unwritten(*state)
            else:
                workspace.move_in(self._copies.pop(path), *state)

    def discard(self) -> None:
        while self._copies:
            remove(self._copies.popitem()[1])
