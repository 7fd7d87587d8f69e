"""A worker's mirrors and blobs, kept under a cap by dropping the least recently used."""

import contextlib
import itertools
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.store.blobs import BlobStore
from orchestrator.store.digests import digest_bytes
from orchestrator.store.folders import bytes_on_disk, in_blocks, remove
from workers.mirror import Follow, Mirror

Download = Callable[[Sequence[str]], None]


@dataclass
class _Held:
    mirror: Mirror
    users: int = 0
    used: float = 0.0


class LocalCache:
    def __init__(self, folder: Path, cap: int, blobs: BlobStore, download: Download) -> None:
        self._folder = folder / secrets.token_hex(4)
        self._cap = cap
        self._blobs = blobs
        self._download = download
        # Blobs outlast a restart. Mirrors are remade from them, since a crash may have left one half updated.
        # The old ones can take minutes to delete, and the worker joins meanwhile.
        folder.mkdir(parents=True, exist_ok=True)
        old = list(folder.iterdir())
        threading.Thread(target=lambda: list(map(remove, old)), daemon=True).start()
        self._mirrors: dict[str, _Held] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._fetching = threading.Lock()  # so that two mirrors never both fetch one blob
        self._blob_bytes = sum(bytes_on_disk(status) for _, status in blobs.listing())

    @contextlib.contextmanager
    def mirror(self, name: str, follow: Follow) -> Iterator[Mirror]:
        with self._lock:
            if name not in self._mirrors:
                folder = self._folder / str(next(self._numbers))
                self._mirrors[name] = _Held(Mirror(name, folder, self._blobs, follow, self.fetch))
            held = self._mirrors[name]
            held.users += 1
        try:
            yield held.mirror
        finally:
            with self._lock:
                held.users -= 1
                held.used = time.time()

    def fetch(self, digests: Sequence[str]) -> None:
        missing = set(self._blobs.find_missing(digests))
        for digest in set(digests) - missing:
            with contextlib.suppress(FileNotFoundError):
                os.utime(self._blobs.path(digest))
        if missing:
            with self._fetching:
                wanted = self._blobs.find_missing(missing)
                self._download(wanted)
                self._blob_bytes += sum(bytes_on_disk(self._blobs.path(digest).stat()) for digest in wanted)

    def put(self, data: bytes) -> None:
        if self._blobs.find_missing([digest_bytes(data)]):
            self._blobs.put(data)
            self._blob_bytes += in_blocks(len(data))

    def progress(self) -> tuple[int, int]:
        """Of the mirrors that are being updated: the files in place, and all that are wanted."""
        each = [held.mirror.progress for held in list(self._mirrors.values())]
        return sum(done for done, _ in each), sum(total for _, total in each)

    def trim(self) -> None:
        """What running jobs hold stays, even if that alone passes the cap."""
        if self._bytes() <= self._cap:
            return
        with self._lock, self._fetching:
            blobs = list(self._blobs.listing())
            self._blob_bytes = sum(bytes_on_disk(status) for _, status in blobs)
            idle = [(held.used, name, -1) for name, held in self._mirrors.items() if not held.users]
            filling = any(held.mirror.updating for held in self._mirrors.values())
            loose = (
                []
                if filling
                else [(status.st_mtime, digest, bytes_on_disk(status)) for digest, status in blobs]
            )
            excess = self._bytes() - self._cap * 0.9
            for _, name, size in sorted(idle + loose):
                if excess <= 0:
                    break
                if size < 0:
                    mirror = self._mirrors.pop(name).mirror
                    remove(mirror.folder)
                    excess -= mirror.bytes
                else:
                    remove(self._blobs.path(name))
                    self._blob_bytes -= size
                    excess -= size

    def _bytes(self) -> int:
        return self._blob_bytes + sum(held.mirror.bytes for held in list(self._mirrors.values()))
