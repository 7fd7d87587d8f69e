"""Content on disk, named by digest, and verified whenever it is read."""

import os
import random
import shutil
import stat
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, cast

from blake3 import blake3

from orchestrator.errors import ClusterError
from orchestrator.store.digests import CHUNK, DIGEST, PIECE, digest_bytes, digest_file
from orchestrator.store.folders import empty_folder, in_blocks, remove
from orchestrator.store.tree import FOLDER, Entry, Kind

T = TypeVar("T")


class BadBlobError(ClusterError):
    reason = "bad-blob"
    WORDS = "is missing or damaged"

    def __init__(self, digest: str) -> None:
        super().__init__(f"the stored file {digest[:16]} {self.WORDS}", "Submit again to replace it.")
        self.digest = digest


def _temporary_name(folder: Path) -> str:
    """A Path would double the cost of a small file."""
    return f"{folder}/.orch-{random.getrandbits(64):016x}"


class Incoming:
    """A temporary file that is hashed as it is written."""

    def __init__(self, folder: Path) -> None:
        self.name = _temporary_name(folder)
        self._file = open(self.name, "xb")  # noqa: SIM115
        self._hasher = blake3()
        self.size = 0

    @property
    def path(self) -> Path:
        return Path(self.name)

    def write(self, data: bytes | memoryview) -> None:
        self._hasher.update(data)
        self.size += self._file.write(data)

    def copy(self, source: str | Path) -> str:
        """Take all of `source` and finish."""
        try:
            with open(source, "rb", buffering=0) as file:
                shutil.copyfileobj(file, self, CHUNK)
            return self.finish()
        except BaseException:
            self.discard()
            raise

    def digest_so_far(self) -> bytes:
        return self._hasher.digest()

    def finish(self) -> str:
        self._file.close()
        return self._hasher.hexdigest()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._file.close()


def _copy(source: str, target: str, mode: int) -> str:
    """Returns the digest. Python's file objects would take longer than the copy of a usual object."""
    hasher, reader = blake3(), os.open(source, os.O_RDONLY)
    try:
        writer = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            os.fchmod(writer, mode)
            while chunk := os.read(reader, PIECE):
                hasher.update(chunk)
                while chunk:
                    chunk = chunk[os.write(writer, chunk) :]
        finally:
            os.close(writer)
    finally:
        os.close(reader)
    return hasher.hexdigest()


class BlobStore:
    """Belongs to one process, and is safe across its threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "v1"
        self.incoming = folder / "incoming"
        self._derived = lru_cache(maxsize=100_000)(self._derive)
        empty_folder(self.incoming)
        for prefix in range(256):
            (self._folder / f"{prefix:02x}").mkdir(parents=True, exist_ok=True)

    def path(self, digest: str) -> Path:
        return Path(self._name(digest))

    def _name(self, digest: str) -> str:
        if not DIGEST.fullmatch(digest):
            raise BadBlobError(digest)
        return f"{self._folder}/{digest[:2]}/{digest}"

    def find_missing(self, digests: Iterable[str]) -> list[str]:
        return [digest for digest in dict.fromkeys(digests) if not os.path.exists(self._name(digest))]

    def listing(self) -> Iterator[tuple[str, os.stat_result]]:
        for path in self._folder.glob("*/*"):
            with suppress(FileNotFoundError):
                yield path.name, path.stat()

    def keep(self, digest: str, verified: Path) -> None:
        os.replace(verified, self.path(digest))

    def put(self, data: bytes) -> str:
        incoming = Incoming(self.incoming)
        incoming.write(data)
        digest = incoming.finish()
        self.keep(digest, incoming.path)
        return digest

    def put_file(self, path: str | Path, status: os.stat_result, may_take: bool = False) -> Entry:
        """The entry for a file, symlink or folder, with a file's content in the store.

        `may_take` is for a file that nothing will use again, and spares the copy.
        """
        if stat.S_ISDIR(status.st_mode):
            return FOLDER
        if stat.S_ISLNK(status.st_mode):
            return Entry(Kind.SYMLINK, os.readlink(path))
        digest = digest_file(path)
        if may_take and status.st_nlink == 1 and not os.path.exists(self._name(digest)):
            os.utime(path)
            self.keep(digest, Path(path))
        elif not os.path.exists(self._name(digest)):
            incoming = Incoming(self.incoming)
            digest = incoming.copy(path)
            self.keep(digest, incoming.path)
        return Entry(Kind.of_file(status.st_mode), digest, status.st_size)

    def get(self, digest: str) -> bytes:
        try:
            data = self.path(digest).read_bytes()
        except FileNotFoundError:
            raise BadBlobError(digest) from None
        self._verify(digest, digest_bytes(data))
        return data

    def verified_path(self, digest: str) -> Path:
        try:
            self._verify(digest, digest_file(self.path(digest)))
        except FileNotFoundError:
            raise BadBlobError(digest) from None
        return self.path(digest)

    def derived(self, function: Callable[..., T], digest: str, *arguments: Hashable) -> T:
        """`function(path, *arguments)` for a blob, worked out once. Packaging asks several times."""
        return cast(T, self._derived(function, digest, *arguments))

    def _derive(self, function: Callable[..., object], digest: str, *arguments: Hashable) -> object:
        return function(self.verified_path(digest), *arguments)

    def drop_damaged(self, digests: Iterable[str]) -> None:
        """Where one blob is damaged others may be. Finding them together lets one upload replace them."""
        for digest in set(digests):
            with suppress(BadBlobError):
                self.verified_path(digest)

    def copy_out(self, entry: Entry, mtime: int) -> str:
        """A new temporary file or symlink for `entry`, to be renamed into place. Its atime is 0."""
        name = _temporary_name(self.incoming)
        try:
            if entry.kind is Kind.SYMLINK:
                os.symlink(entry.content, name)
            else:
                mode = 0o755 if entry.kind is Kind.EXECUTABLE else 0o644
                self._verify(entry.content, _copy(self._name(entry.content), name, mode))
        except BaseException as error:
            remove(name)
            raise BadBlobError(entry.content) if isinstance(error, FileNotFoundError) else error from None
        os.utime(name, ns=(0, mtime), follow_symlinks=False)
        return name

    def copy_all_out(self, files: Iterable[tuple[Entry, int]]) -> list[str]:
        """`copy_out` for each entry and its mtime: all of them, or none."""
        names: list[str] = []
        try:
            for entry, mtime in files:
                names.append(self.copy_out(entry, mtime))
        except BaseException:
            for name in names:
                remove(name)
            raise
        return names

    def _verify(self, digest: str, actual: str) -> None:
        if actual != digest:
            self.path(digest).unlink(missing_ok=True)
            raise BadBlobError(digest)


class WatchedBlobStore(BlobStore):
    """Knows when each blob was last asked for, so that unused ones can go while builds run."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.stored = self.copied = 0  # bytes: into the store, and out of it into workspaces
        self._asked: dict[str, float] = {}
        self._lock = threading.Lock()

    def _name(self, digest: str) -> str:
        name = super()._name(digest)
        with self._lock:
            self._asked[digest] = time.time()
        return name

    def keep(self, digest: str, verified: Path) -> None:
        self.stored += in_blocks(verified.stat().st_size)
        super().keep(digest, verified)

    def copy_out(self, entry: Entry, mtime: int) -> str:
        self.copied += in_blocks(entry.size)
        return super().copy_out(entry, mtime)

    def peek(self, digest: str) -> bytes:
        """Unverified, and it does not count as a use."""
        return Path(super()._name(digest)).read_bytes()

    def sweep(self, digests: Iterable[str], horizon: float) -> list[str]:
        """Remove those of the blobs that nothing has asked for since `horizon`, and return them."""
        removed = []
        for digest in digests:
            with self._lock:
                if self._asked.get(digest, 0) < horizon:
                    Path(super()._name(digest)).unlink(missing_ok=True)
                    removed.append(digest)
        with self._lock:
            self._asked = {digest: at for digest, at in self._asked.items() if at >= horizon}
        return removed
