"""The digests of a checkout's files, remembered between submits."""

import contextlib
import marshal
import os
import stat
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator.checkout import stamps
from orchestrator.errors import UsageError
from orchestrator.store.digests import DIGEST, digest_bytes, digest_file
from orchestrator.store.tree import MAX_FILE_BYTES

MAGIC = f"orch digests 2.{marshal.version}\n".encode()
# Clocks of file systems tick coarsely, so a file this fresh could change again and keep its ctime.
SETTLED_NS = 2_000_000_000
ATTEMPTS = 5
MANY_FILES = 10_000  # Fewer are not worth a process.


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


class Survey:
    """Stamps a checkout's files. While they are listed, another process starts on the last submit's."""

    def __init__(self, root: Path, file: Path) -> None:
        self._root = str(root)
        self._file = file
        self._settled = time.time_ns() - SETTLED_NS
        pool = ThreadPoolExecutor(1)
        self._ahead = pool.submit(self._of_last_submit)
        pool.shutdown(wait=False)

    def digest(self, paths: list[str]) -> str:
        """Empty if a file is too fresh to trust, or cannot be seen."""
        names = os.fsencode("\0".join([*paths, ""]))
        last, digest = self._ahead.result()
        if last == names:
            return digest
        write_cache(self._file, names * (len(paths) >= MANY_FILES))
        return stamps.digest(self._root, names, self._settled)

    def _of_last_submit(self) -> tuple[bytes | None, str]:
        with contextlib.suppress(OSError, subprocess.CalledProcessError), self._file.open("rb", 0) as file:
            if names := file.read():
                file.seek(0)
                command = [sys.executable, "-I", "-S", stamps.__file__, self._root, str(self._settled)]
                done = subprocess.run(command, stdin=file, capture_output=True, text=True, check=True)
                return names, done.stdout if DIGEST.fullmatch(done.stdout) else ""
        return None, ""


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
