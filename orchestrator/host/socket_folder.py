"""A private folder for sockets. A socket's path holds about 107 bytes, which ORCH_HOME may exceed."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

_OWNER = "owner"


@contextlib.contextmanager
def socket_folder(state: Path, parent: str = "/tmp") -> Iterator[Path]:
    """The caller holds the lock on `state`. What a killed holder left behind is removed."""
    for old in Path(parent).glob("orch-*"):
        with contextlib.suppress(OSError):
            if old.lstat().st_uid == os.geteuid() and os.readlink(old / _OWNER) == _name(state):
                shutil.rmtree(old)
    folder = Path(parent, f"orch-{secrets.token_hex(6)}")
    folder.mkdir(0o700)
    try:
        (folder / _OWNER).symlink_to(_name(state))
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _name(state: Path) -> str:
    """Containers that share /tmp may each have another folder at the same path."""
    status = state.stat()
    return f"{status.st_dev}:{status.st_ino}"
