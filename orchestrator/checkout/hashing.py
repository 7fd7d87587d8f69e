"""The digests of a checkout's files, remembered between submits."""

import contextlib
import marshal
import os
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

from orchestrator.checkout import stamps
from orchestrator.errors import UsageError
from orchestrator.store.digests import digest_bytes, digest_file
from orchestrator.store.tree import FORMAT, MAX_FILE_BYTES, Entry, Kind, encode_row

MAGIC = f"orch digests 3.{FORMAT}.{marshal.version}\n".encode()
# Clocks of file systems tick coarsely, so a file this fresh could change again and keep its ctime.
SETTLED_NS = 2_000_000_000
ATTEMPTS = 5
MANY_FILES = 10_000  # Fewer are not worth a process.


class Stamps:
    """Of one list of files."""

    def __init__(self, names: bytes, taken: bytes) -> None:
        self._names, self._taken = names, taken

    def digest(self) -> str:
        """Empty if a file is too fresh to trust, or cannot be seen."""
        return digest_bytes(self._names) + digest_bytes(self._taken) if self._taken[:1] == b"\1" else ""

    def each(self) -> Iterable[bytes]:
        """All are empty if a file cannot be seen."""
        if not self._taken:
            return repeat(b"")
        return map(marshal.dumps, marshal.loads(self._taken[1:]), repeat(stamps.VERSION))


class DigestCache:
    """Holds each file's stamp, followed by its row of the tree."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._before = _load(file)
        self._now: dict[str, bytes] = {}
        self._fresh: dict[str, bytes] = {}
        self._settled = time.time_ns() - SETTLED_NS

    def unchanged(self, names: Iterable[str], found: Stamps) -> dict[str, bytes]:
        """The rows of those files that need no second look."""
        rows, before = {}, self._before
        for name, stamp in zip(names, found.each(), strict=False):
            if stamp and (kept := before.get(name, b"")).startswith(stamp):
                self._now[name], rows[name] = kept, kept[len(stamp) :]
        return rows

    def row(self, name: str, path: str) -> bytes:
        """Of the file at `path`, which the tree calls `name`."""
        status, kept = os.lstat(path), self._before.get(name, b"")
        if not kept.startswith(_stamp(status)):
            digest, status = _hash(name, path, status)
            kind = Kind.of_file(status.st_mode)
            kept = _stamp(status) + encode_row(name, Entry(kind, digest, status.st_size))
        (self._now if status.st_ctime_ns < self._settled else self._fresh)[name] = kept
        return kept[len(_stamp(status)) :]

    def times(self) -> dict[str, int]:
        """The mtimes that go with the rows that were given out."""
        return {name: marshal.loads(kept)[1] for name, kept in (self._now | self._fresh).items()}

    def save(self) -> None:
        """Keep what was asked for since loading, and forget the rest."""
        if self._now != self._before:
            body = marshal.dumps(self._now)
            write_cache(self._file, MAGIC + digest_bytes(body).encode() + body)


class Survey:
    """Stamps a checkout's files. While they are listed, another process starts on the last submit's."""

    def __init__(self, root: Path, file: Path) -> None:
        self._root = str(root)
        self._file = file
        self._settled = time.time_ns() - SETTLED_NS
        pool = ThreadPoolExecutor(1)
        self._ahead = pool.submit(self._of_last_submit)
        pool.shutdown(wait=False)

    def of(self, paths: list[str]) -> Stamps:
        names = os.fsencode("\0".join([*paths, ""]))
        last, taken = self._ahead.result()
        if last != names:
            write_cache(self._file, names if len(paths) >= MANY_FILES else b"")
            taken = stamps.take(self._root, names, self._settled)
        return Stamps(names, taken)

    def _of_last_submit(self) -> tuple[bytes | None, bytes]:
        with contextlib.suppress(OSError, subprocess.CalledProcessError), self._file.open("rb", 0) as file:
            if names := file.read():
                file.seek(0)
                command = [sys.executable, "-I", "-S", stamps.__file__, self._root, str(self._settled)]
                return names, subprocess.run(command, stdin=file, capture_output=True, check=True).stdout
        return None, b""


def write_cache(file: Path, data: bytes) -> None:
    """Replace `file` atomically. A cache that cannot be written only costs time, so that is no error."""
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(data)
            draft.replace(file)


def _stamp(status: os.stat_result) -> bytes:
    return marshal.dumps(stamps.stamp_of(status), stamps.VERSION)


def _hash(name: str, path: str, status: os.stat_result) -> tuple[str, os.stat_result]:
    for _ in range(ATTEMPTS):
        if not stat.S_ISREG(status.st_mode):
            break
        if status.st_size > MAX_FILE_BYTES:
            raise UsageError(
                f"{name!r} is larger than {MAX_FILE_BYTES >> 30} GiB", "Add it to `exclude` in orch.toml."
            )
        digest = digest_file(path)
        before, status = status, os.lstat(path)
        if _stamp(before) == _stamp(status):
            return digest, status
    raise UsageError(
        f"{name!r} keeps changing while it is read",
        "Stop what writes to it, or add it to `exclude` in orch.toml.",
    )


def _load(file: Path) -> dict[str, bytes]:
    try:
        data = file.read_bytes()
    except OSError:
        return {}
    # marshal is several times faster than JSON, but trusts its input: hence the checksum.
    body = data[len(MAGIC) + 64 :]
    if not data.startswith(MAGIC + digest_bytes(body).encode()):
        return {}
    rows: dict[str, bytes] = marshal.loads(body)
    return rows
