"""A file that a coordinator or worker touches while it serves, for a health check from outside."""

import contextlib
import time
from pathlib import Path

SILENT_SECONDS = 15
_NAME = "pulse"


def beat(folder: Path) -> None:
    with contextlib.suppress(OSError):  # A full disk must not end the process.
        (folder / _NAME).touch()


def end(folder: Path) -> None:
    (folder / _NAME).unlink(missing_ok=True)


def is_beating(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return abs(time.time() - (folder / _NAME).stat().st_mtime) < SILENT_SECONDS
    return False


def exists(folder: Path) -> bool:
    return (folder / _NAME).exists()
