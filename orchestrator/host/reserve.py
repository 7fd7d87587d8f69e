"""Keeps a little of the disk in hand, since a coordinator must write in order to start and to prune."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from orchestrator.store.folders import remove

BYTES = 16 << 20
_NAME = "reserve"


def keep(state: Path) -> None:
    """`state` is the coordinator's folder."""
    if not (state / _NAME).exists() and shutil.disk_usage(state).free > 4 * BYTES:
        with suppress(OSError), open(state / _NAME, "wb") as file:
            os.posix_fallocate(file.fileno(), 0, BYTES)


def release(state: Path) -> None:
    """Only if the disk is full."""
    if _is_full(state):
        remove(state / _NAME)


def make_room(state: Path, *spare: Path) -> None:
    """Before a start. If the reserve is not enough, what can be made again goes: workspaces last."""
    workspaces = sorted(state.glob("workspaces/*"), key=os.path.getmtime)
    for path in (state / _NAME, state / "trash", state / "blobs/incoming", *spare, *workspaces):
        if not _is_full(state):
            return
        remove(path)


def _is_full(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < BYTES // 4
