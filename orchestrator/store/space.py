"""Recognises a full disk in what files and databases raise."""

import errno
import sqlite3

# SQLite reports a plain I/O error where it is its shared-memory file that cannot grow.
_SQLITE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def is_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorcode in _SQLITE
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
