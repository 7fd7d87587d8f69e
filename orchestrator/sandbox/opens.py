"""Learns which of a workspace's files a command opens.

Each attempt has its own overlay, so inotify's events on that mount are the attempt's alone. That needs no
privilege, sees static programs too, and costs the command nothing.
"""

import errno
import os
import threading
from collections.abc import Sequence

from inotify_simple import INotify, flags


class Opens:
    def __init__(self, folders: Sequence[str]) -> None:
        """`folders` are relative to the workspace."""
        self.paths: set[str] = set()  # A folder that was listed ends with "/.".
        self.complete = True
        self._folders = folders
        self._watched: dict[int, str] = {}
        self._inotify: INotify | None = None
        self._attending = True
        self._lock = threading.RLock()

    def watch(self, root: str) -> int | None:
        """Returns a descriptor that is readable when `drain` has work."""
        try:
            self._inotify = INotify()
        except OSError:
            self.complete = False
            return None
        self.complete = os.path.isdir(root)
        for folder in self._folders:
            try:
                self._watched[self._inotify.add_watch(f"{root}/{folder}", flags.OPEN | flags.ONLYDIR)] = (
                    folder
                )
            except OSError as error:
                self.complete &= error.errno in (errno.ENOENT, errno.ENOTDIR)
        return int(self._inotify.fileno())

    def attend(self, on: bool) -> None:
        """With no overlay, what others open shows too. So events do not count while the command waits."""
        with self._lock:
            self.drain()
            self._attending = on

    def drain(self) -> None:
        with self._lock:
            events = self._inotify.read(timeout=0) if self._inotify else ()
            for event in events if self._attending else ():
                if event.mask & flags.Q_OVERFLOW:
                    self.complete = False
                elif event.mask & flags.OPEN and not (event.name and event.mask & flags.ISDIR):
                    self.paths.add(f"{self._watched[event.wd]}/{event.name or '.'}")

    def close(self) -> None:
        with self._lock:
            self.drain()
            if self._inotify:
                self._inotify.close()
            self._inotify = None
