"""The build's Python and pinned toolchain, which workers get whole once a command turns out to use them."""

import asyncio
import os
from collections.abc import Container
from pathlib import Path

from orchestrator.executors.listings import list_installed
from orchestrator.sandbox.host_view import is_visible, within
from orchestrator.sandbox.sandbox import PYTHON
from orchestrator.sandbox.threads import in_thread
from orchestrator.workspace.execution_root import ExecutionRoot

_MOST_PYTHON_BYTES = 1 << 30  # With a framework installed, sending it would cost more than any generator.


class Installed:
    def __init__(self, root: ExecutionRoot, lasting: dict[str, str]) -> None:
        """`lasting` has the listings of folders that never change, and is shared by all builds."""
        self._root = root
        self._lasting = lasting
        self._wanted: dict[str, str] = {}  # folders of this machine, by the paths that commands see
        self._listings: dict[str, str] = {}
        self._lock = asyncio.Lock()

    def add_for(self, path: str, sent: Container[str]) -> bool:
        """Whether the next job would get more than the `sent` folders, given that a worker's path differs."""
        root, seen_at = self._root, self._root.for_commands(PYTHON)
        python = {seen_at: root.files.on_disk(seen_at)}
        base = os.path.realpath(f"{python[seen_at]}/bin/python").rpartition("/bin/")[0]
        is_private = any(within(each, [base]) for each in root.sandbox.hidden)
        if base in root.environment.mounts and not (is_visible(base, ()) or is_private):
            python[base] = base
        for folders in (python, {root.toolchain: root.environment.toolchain}):
            if within(path, list(folders)) and all(folders.values()):
                self._wanted |= folders
                return any(each not in sent and self._listings.get(each) != "" for each in folders)
        return False

    async def listings(self) -> dict[str, str]:
        """By the paths that commands see. A stale one only makes a job's observations differ."""
        async with self._lock:
            for path, folder in list(self._wanted.items()):
                if path not in self._listings:
                    self._listings[path] = self._lasting.get(folder) or await in_thread(
                        self._list, path, folder
                    )
        return {path: listing for path, listing in self._listings.items() if listing}

    def _list(self, path: str, folder: str) -> str:
        if path != self._root.toolchain and _bytes_in(Path(folder)) > _MOST_PYTHON_BYTES:
            return ""
        listing = list_installed(self._root.workspace.blobs, folder)
        if path == self._root.toolchain:
            self._lasting[folder] = listing
        return listing


def _bytes_in(folder: Path) -> int:
    return sum(os.lstat(f"{top}/{name}").st_size for top, _, names in os.walk(folder) for name in names)
