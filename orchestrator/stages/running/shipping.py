"""Lists the folders outside the tree that a compile needs and its worker lacks."""

import asyncio
import json
import os
import posixpath
from collections.abc import Callable

from orchestrator.execute.host_view import within
from orchestrator.execute.sandbox import TOOLCHAIN
from orchestrator.execute.threads import in_thread
from orchestrator.stages.context import Context
from orchestrator.stages.plan import Plan
from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import FOLDER, Entry

MAX_FILES = 100_000
MAX_BYTES = 2 << 30
_MAX_DEPTH = 32  # Symlinks are followed, and may form a cycle.
_toolchains: dict[str, str] = {}  # A pinned toolchain never changes, so its listing outlasts the build.

_Row = tuple[str, Entry, int]


def forget_toolchains() -> None:
    _toolchains.clear()


class Shipper:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._files = context.files
        self._blobs = context.workspace.blobs
        self._listings: dict[str, str] = {}
        self._folders: dict[tuple[str, ...], list[str]] = {}
        self._lock = asyncio.Lock()
        self._forgettings = context.files.forgettings

    async def folders(self, plan: Plan, is_remote: bool) -> dict[str, str]:
        """By path, the blob that lists each. A worker on this machine lacks only the workspace's HOME."""
        if not self._context.sandbox.bwrap and not is_remote:
            return {}
        line, builtin = plan.compile, plan.toolchain.search if plan.toolchain else ()
        named = (*plan.search, *map(posixpath.dirname, (plan.source, *(line.forced if line else ()))))
        start = "/" if is_remote else f"{self._files.root}/home/"
        outside = tuple(path for path in named if path.startswith(start) and not self._files.locate(path))
        shipped = {}
        async with self._lock:
            if self._forgettings != self._files.forgettings:
                self._forgettings, self._folders, self._listings = self._files.forgettings, {}, {}
            if outside not in self._folders:
                self._folders[outside] = self._choose(outside, builtin)
            for path in self._folders[outside]:
                if path not in self._listings:
                    self._listings[path] = await in_thread(self._list_headers, path)
                shipped[path] = self._listings[path]
            if is_remote and (prefix := self._context.environment.toolchain):
                self._context.recorder.note("A worker that lacks the pinned toolchain fetches it first.")
                if prefix not in _toolchains:
                    _toolchains[prefix] = await in_thread(list_installed, self._blobs, prefix)
                shipped[TOOLCHAIN] = _toolchains[prefix]
        return {path: listing for path, listing in shipped.items() if listing}

    def forget(self) -> None:
        """A blob may have been lost. Listing the folders again stores it."""
        self._listings.clear()
        forget_toolchains()

    def _choose(self, named: tuple[str, ...], builtin: tuple[str, ...]) -> list[str]:
        """The compiler's own folders are not sent: a worker must prove that it has the same."""
        files = self._files
        folders = set(map(posixpath.normpath, named))
        # Debian keeps part of a package's headers in a folder of the same name, for each architecture.
        folders.update(
            posixpath.normpath(f"{system}/{posixpath.basename(folder)}")
            for folder in list(folders)
            if posixpath.dirname(folder) in builtin and folder not in builtin
            for system in builtin
        )
        real = [os.path.realpath(files.on_disk(system)) for system in builtin]
        chosen: list[str] = []
        for folder in sorted(folders):
            if files.entry(folder) == FOLDER and not within(folder, [*chosen, TOOLCHAIN]):
                own = os.path.realpath(files.on_disk(folder))
                if not any(within(system, [own]) for system in real) and not within(files.root, [folder]):
                    chosen.append(folder)
        return chosen

    def _list_headers(self, folder: str) -> str:
        rows: list[_Row] = []
        size, pending = 0, [""]
        while pending:
            prefix = pending.pop()
            for name in _names(self._files.on_disk(f"{folder}/{prefix}")):
                path = f"{folder}/{prefix}{name}"
                if entry := self._files.entry(path):
                    rows.append((prefix + name, entry, os.stat(self._files.on_disk(path)).st_mtime_ns))
                    pending += [f"{prefix}{name}/"] * (entry == FOLDER and prefix.count("/") < _MAX_DEPTH)
                    size += entry.size
            if len(rows) > MAX_FILES or size > MAX_BYTES:
                return ""  # Only workers that have it will pass the check of what was read.
        for name, entry, _ in rows:
            if entry.is_file and self._blobs.find_missing([entry.content]):
                file = self._files.on_disk(f"{folder}/{name}")
                self._blobs.put_file(file, os.stat(file))
        return store_listing(self._blobs, rows)


def list_installed(blobs: BlobStore, prefix: str, is_wanted: Callable[[str], object] = bool) -> str:
    paths = (
        os.path.join(folder, name) for folder, below, names in os.walk(prefix) for name in (*below, *names)
    )
    found = ((path, os.lstat(path)) for path in paths if is_wanted(os.path.relpath(path, prefix)))
    rows = [
        (os.path.relpath(path, prefix), blobs.put_file(path, status), status.st_mtime_ns)
        for path, status in found
    ]
    return store_listing(blobs, rows)


def store_listing(blobs: BlobStore, rows: list[_Row]) -> str:
    listed = [(name, *entry, 0 if entry == FOLDER else mtime) for name, entry, mtime in sorted(rows)]
    return blobs.put(json.dumps({"format": 1, "files": listed}).encode())


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
