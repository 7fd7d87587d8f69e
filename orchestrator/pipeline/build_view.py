"""The workspace and the machine as a build's commands see them, for packing what a symlink leads to."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from orchestrator.store.tree import Entry
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import basename


class BuildView:
    """Each file that it gives is in the blob store. Nothing else may change the workspace meanwhile."""

    def __init__(self, execution_root: ExecutionRoot) -> None:
        self._execution_root = execution_root
        self._files = execution_root.files
        self._workspace = execution_root.workspace

    def look(self, path: str) -> Entry | None:
        if place := self._files.relative(path):
            self._workspace.restock([place])
            return self._workspace.index.entries.get(place)
        with suppress(OSError):
            status = os.lstat(file := self._files.on_disk(path))
            is_special = not any(test(status.st_mode) for test in (stat.S_ISREG, stat.S_ISDIR, stat.S_ISLNK))
            if (
                not is_special
                and self._shows(path)
                and (stat.S_ISLNK(status.st_mode) or self._files.entry(path))
            ):
                return self._workspace.blobs.put_file(file, status)
        return None

    def names_in(self, folder: str) -> Iterable[str]:
        if place := self._files.relative(folder):
            return map(basename, self._workspace.index.children(place))
        return os.listdir(self._files.on_disk(folder))

    def _shows(self, path: str) -> bool:
        return f"{path}/".startswith(self._execution_root.visible)
