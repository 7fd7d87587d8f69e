"""The one real path at which commands see a workspace, where no sandbox can mount it there.

Compilers put their paths in objects, and nvcc does so whatever it is told to map. So checkouts share results
only if their files really lie at the same path. One process at a time holds it.
"""

import contextlib
import fcntl
import json
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.store.folders import remove, write_private

_NOTE = ".holder"  # It outlasts a crash, and marks the folder as Orch's.
RESTING, _MOVING = "root", "moving"  # in a workspace's folder


class FixedRoot:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: int | None = None
        self._mark = ""

    def create(self) -> None:
        """Raises OSError unless the folder is this user's, and holds nothing but what Orch has put there."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if os.path.realpath(self.path) != str(self.path) or self.path.stat().st_uid != os.geteuid():
            raise OSError(0, "it is a symlink, or another user's")
        if (names := os.listdir(self.path)) and not any(name.startswith(_NOTE) for name in names):
            raise OSError(0, "it holds other files")

    def is_on_the_mount_of(self, folder: Path) -> bool:
        """A bind mount has its disk's device number, so only a rename tells."""
        try:
            os.rename(folder / secrets.token_hex(8), self.path / secrets.token_hex(8))
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def take(self) -> bool:
        """False while another has it."""
        if self._lock is None:
            self.create()
            lock = os.open(self.path, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                return False
            self._lock = lock
        return True

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def leave(self) -> None:
        """Unlike `release`, it takes its files along."""
        try:
            if self._lock is not None:
                self.clear()
        finally:
            self.release()

    @property
    def is_as_left(self) -> bool:
        """Whether no other holder has been here since the last `claim`."""
        return self._read().get("mark") == self._mark

    def claim(self, home: Path | None = None, outside: Sequence[str] = ()) -> None:
        """The files here are to go back to `home`, or else be deleted, as are those `outside`."""
        self._mark = secrets.token_hex(8)
        note = {"mark": self._mark, "home": str(home or ""), "outside": list(outside)}
        write_private(self.path / _NOTE, json.dumps(note))

    def move_in(self, home: Path) -> None:
        """`home` is a workspace's folder. It has no `RESTING` until all of its files are back."""
        self.clear()
        self.claim(home)
        remove(home / _MOVING)
        (home / RESTING).mkdir(parents=True, exist_ok=True)
        for item in list((home / RESTING).rename(home / _MOVING).iterdir()):
            item.rename(self.path / item.name)

    def clear(self) -> None:
        """Of the last holder's files, even if it was killed."""
        note = self._read()
        items = [item for item in self.path.iterdir() if item.name != _NOTE]
        if home := note.get("home"):
            with contextlib.suppress(OSError):  # If it is gone by now, its workspace starts anew.
                for item in items:
                    item.rename(Path(home, _MOVING, item.name))
                Path(home, _MOVING).rename(Path(home, RESTING))
        for path in (*items, *note.get("outside", ())):
            remove(path)
        if note:
            (self.path / _NOTE).write_bytes(b"{}")

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / _NOTE).read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}
