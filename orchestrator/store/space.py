"""Recognises a full disk."""

import errno
import shutil
import sqlite3
from pathlib import Path

# SQLite reports a plain I/O error where it is its shared-memory file that cannot grow.
_SQLITE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_LEAST_FREE = 64 << 20


def is_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorcode in _SQLITE
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_nearly_full(folder: Path) -> bool:
    """For after a command has failed there. It may have deleted the file that did not fit."""
    usage = shutil.disk_usage(folder)
    return usage.free < min(_LEAST_FREE, usage.total // 4)
