"""Hands each build its checkout's workspace, one build at a time."""

import asyncio
import contextlib
import logging
import sqlite3
import threading
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import psutil

from orchestrator.compilers.lexical import Scanner
from orchestrator.coordinator.turns import AtHome, Tell
from orchestrator.errors import ClusterError, OrchError
from orchestrator.sandbox.files import DigestCache
from orchestrator.sandbox.fixed_root import RESTING
from orchestrator.sandbox.threads import in_thread
from orchestrator.store import pickles
from orchestrator.store.blobs import BadBlobError, BlobStore
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import remove
from orchestrator.store.space import is_full
from orchestrator.wire.messages import BuildRequest
from orchestrator.workspace import changes
from orchestrator.workspace.database import Holdings, holdings
from orchestrator.workspace.workspace import Workspace

_KEPT_OPEN = 16
_DIGESTS = "machine-digests"
_UNFLUSHED_NS = 900_000_000_000  # A power cut may lose what was written this long before it.
_log = logging.getLogger(__name__)


class Workspaces:
    def __init__(self, folder: Path, blobs: BlobStore, code: str = "", turns: AtHome | None = None) -> None:
        """`code` is the digest of Orch's own."""
        self.turns = turns or AtHome()
        self._folder = folder
        self._blobs = blobs
        self._code = code
        self._digests = pickles.load(folder.with_name(_DIGESTS), code) or DigestCache()
        self._scanner = Scanner()
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._wanted: Counter[str] = Counter()
        self._idle: dict[str, Workspace] = {}  # least recently used first
        self._opening: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.in_use: dict[str, Workspace] = {}

    def exists(self, name: str) -> bool:
        return bool(name) and (self._folder / name).exists()

    def is_held(self, name: str) -> bool:
        return self._locks[name].locked()

    @contextlib.asynccontextmanager
    async def hold(
        self, name: str, clean: bool = False, tell: Tell = lambda _: None
    ) -> AsyncIterator[Workspace]:
        self._wanted[name] += 1
        try:
            async with self._hold(name, clean, tell) as workspace:
                yield workspace
        finally:
            self._wanted[name] -= 1

    @contextlib.asynccontextmanager
    async def hold_for_once(self, name: str) -> AsyncIterator[Workspace]:
        """A new one, which is deleted afterwards."""
        try:
            async with self.hold(name, clean=True) as workspace:
                yield workspace
        finally:
            if self.release(name):
                await in_thread(self._remove, self._folder / name)

    def _remove(self, folder: Path) -> None:
        with self._opening[folder.name], contextlib.suppress(FileNotFoundError):
            remove(folder)

    @contextlib.asynccontextmanager
    async def _hold(self, name: str, clean: bool, tell: Tell) -> AsyncIterator[Workspace]:
        async with self._locks[name], self.turns.turn(tell):
            workspace, folder = self._idle.pop(name, None), self._folder / name
            clean = clean or not (folder / RESTING).exists()
            if clean or not workspace:
                if workspace:
                    workspace.database.close()
                workspace = await in_thread(self._open, folder, clean)
            else:
                self.turns.move_in(folder)
            self.in_use[name] = workspace
            sound = False
            try:
                yield workspace
                sound = True
            except OrchError as error:
                sound = not isinstance(error, ClusterError)
                raise
            finally:
                del self.in_use[name]
                self._put_away(workspace, sound)

    def survey(self) -> Iterator[tuple[Path, Holdings]]:
        """Safe in a thread. A database that cannot be read holds nothing: its workspace will start anew."""
        for folder in list(self._folder.glob("*")):
            found = Holdings()
            with self._opening[folder.name], contextlib.suppress(sqlite3.DatabaseError):
                found = holdings(folder / "ledger.sqlite")
            yield folder, found

    def release(self, name: str) -> bool:
        """Whether no build holds the workspace or waits for it, so that it may be deleted right now."""
        if self._wanted[name]:
            return False
        if workspace := self._idle.pop(name, None):
            workspace.database.close()
        return True

    def close(self, store: Callable[[Workspace], None]) -> None:
        """Keeps what the next process would otherwise work out again."""
        with contextlib.suppress(OSError, sqlite3.Error):
            self._folder.with_name(_DIGESTS).write_bytes(pickles.dump(self._code, DigestCache(self._digests)))
            for workspace in self._idle.values():
                store(workspace)

    def _put_away(self, workspace: Workspace, sound: bool) -> None:
        """A build that was cut short may have left the disk and the index apart. Opening anew mends that."""
        if not sound:
            workspace.database.close()
            return
        try:
            workspace.save()
        except BaseException:
            workspace.database.close()
            raise
        self._idle[workspace.name] = workspace
        if len(self._idle) > _KEPT_OPEN:
            self._idle.pop(next(iter(self._idle))).database.close()

    def _open(self, folder: Path, clean: bool) -> Workspace:
        with self._opening[folder.name]:
            return self._open_or_create(folder, clean)

    def _open_or_create(self, folder: Path, clean: bool) -> Workspace:
        if not clean:
            try:
                workspace = self._at(folder)
                if saved := workspace.database.fact("saved", 0):
                    since = saved - _UNFLUSHED_NS if saved < psutil.boot_time() * 1e9 else saved
                    changes.undo(workspace, changes.scan(workspace, since).indexed)
                    return workspace
                workspace.database.close()
            except (BadBlobError, sqlite3.DatabaseError) as error:
                if is_full(error):
                    raise
                _log.warning("starting the workspace %s anew: %s", folder.name, error)
        remove(folder)
        return self._at(folder)

    def _at(self, folder: Path) -> Workspace:
        self.turns.move_in(folder)
        return Workspace(folder, self._blobs, self._digests, self._scanner, self.turns.root)


def name_of(request: BuildRequest) -> str:
    parts = [request.client, request.checkout, request.config, *filter(None, [request.variant])]
    return digest_text(*parts)[:16]
