"""The digests of a checkout's files, remembered between submits."""

import contextlib
import marshal
import os
import stat
import tempfile
import time
from functools import partial
from operator import attrgetter
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.store.digests import digest_bytes, digest_file
from orchestrator.store.tree import MAX_FILE_BYTES

MAGIC = f"orch digests 2.{marshal.version}\n".encode()
# Clocks of file systems tick coarsely, so a file this fresh could change again and keep its ctime.
SETTLED_NS = 2_000_000_000
ATTEMPTS = 5
_STAMP = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


class DigestCache:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._before = _load(file)
        # A row is a stamp and then a digest. Tuples would cost a large tree a second of allocation.
        self._now: dict[str, str] = {}
        self._settled = time.time_ns() - SETTLED_NS

    def digest(self, name: str, path: str) -> tuple[str, os.stat_result]:
        """The digest of the file at `path`, remembered as `name`, and the status that goes with it."""
        status = os.lstat(path)
        row = self._before.get(name)
        if row is None or not row.startswith(_stamp(status)):
            digest, status = _hash(name, path, status)
            row = _stamp(status) + digest
            if status.st_ctime_ns >= self._settled:
                return digest, status
        self._now[name] = row
        return row[-64:], status

    def save(self) -> None:
        """Keep what was asked for since loading, and forget the rest."""
        if self._now != self._before:
            body = marshal.dumps(self._now)
            write_cache(self._file, MAGIC + digest_bytes(body).encode() + body)


def summary(root: Path, paths: list[str], more: str) -> str:
    """One digest of all the files' stamps. Empty if one is too fresh to trust, or cannot be seen."""
    settled, folder = time.time_ns() - SETTLED_NS, os.open(root, os.O_PATH)
    try:
        stamps = list(map(_STAMP, map(partial(os.lstat, dir_fd=folder), paths)))
    except OSError:
        return ""
    finally:
        os.close(folder)
    if stamps and max(stamps)[0] >= settled:
        return ""
    return digest_bytes(marshal.dumps((more, "\0".join(paths), stamps), 2))  # Later versions share objects.


def write_cache(file: Path, data: bytes) -> None:
    """Replace `file` atomically. A cache that cannot be written only costs time, so that is no error."""
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(data)
            draft.replace(file)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} "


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


def _load(file: Path) -> dict[str, str]:
    try:
        data = file.read_bytes()
    except OSError:
        return {}
    # marshal is several times faster than JSON, but trusts its input: hence the checksum.
    body = data[len(MAGIC) + 64 :]
    if not data.startswith(MAGIC + digest_bytes(body).encode()):
        return {}
    rows: dict[str, str] = marshal.loads(body)
    return rows
