"""The files as a running command has them, for the programs that it calls.

Its writes reach the workspace only when it ends. So these calls get an index of their own, which follows
the command's trace. They only read it: the command's stand-in writes their outputs.
"""

import os
import posixpath
import stat
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import filterfalse

from orchestrator.sandbox.files import Files
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.folders import walk
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind
from orchestrator.workspace.changes import is_indexed
from orchestrator.workspace.index import UPLOAD, is_private
from orchestrator.workspace.workspace import INDEXED, Workspace

_QUIET_SECONDS = 2  # For so long, a file that was opened for writing is likely to change further.
_PRECOMPILED = (".gch", ".pch")
_Found = dict[str, tuple[Entry, int]]  # with their mtimes


class CallerView:
    def __init__(self, workspace: Workspace, files: Files, seen_at: str, differing: Iterable[str]) -> None:
        """This process finds the command's workspace at `seen_at`, with those places unlike the index."""
        self._origin = workspace.index
        self._followed = workspace.index.position
        self.workspace = workspace.branch(seen_at)
        self._index = self.workspace.index
        self._files = files.with_entries(self._index.entries)
        self._stale = set(differing)
        self._own = set(self._stale)  # the places that the command has changed
        self._recent: dict[str, float] = {}  # of those, and when each was last read
        self.written_outside: set[str] = set()
        self.libraries: dict[
            str, Entry
        ] = {}  # and objects, that it has written. Their times stand for content.
        self.history: list[
            tuple[str, Entry | None]
        ] = []  # each change of those or the index, with what was there
        self.precompiled = {place for place in self._index.entries if place.endswith(_PRECOMPILED)}

    def close(self) -> None:
        self.workspace.leave()

    async def update(self, changed: Iterable[str]) -> None:
        """Takes in the absolute paths that the command has changed, and other steps' changes."""
        origin, pending = self._origin, list(changed)
        for place in reversed(list(origin.changes_after(self._followed))):
            if place in self._own:
                self._stale.add(place)
            else:
                self._put(
                    place, origin.entries.get(place), origin.mtimes.get(place, 0), place in origin.private
                )
        self._followed = origin.position
        self._recent = {
            place: at for place, at in self._recent.items() if at > time.monotonic() - _QUIET_SECONDS
        }
        self._stale.update(filterfalse(self._is_as_indexed, self._recent))
        while True:  # A new symlink may lead one of the paths elsewhere.
            links = {place: self._index.entries[place] for place in self._index.symlinks}
            self._note(pending)
            await self._look_again()
            if links == {place: self._index.entries[place] for place in self._index.symlinks}:
                return

    def doubt(self, paths: Iterable[str] | None = None) -> bool:
        """Whether one of these files, or of all that the command wrote, has since changed on disk."""
        places = self._own if paths is None else filter(None, self._files.places(list(paths)))
        stale = {place for place in places if not self._is_as_indexed(place)}
        self._stale |= stale
        return bool(stale)

    def read(self, path: str) -> bytes:
        """For a file of the workspace."""
        if not (self._files.locate(path) and (digest := self._files.digest(path))):
            raise FileNotFoundError(path)
        return self.workspace.blobs.path(digest).read_bytes()

    def entry(self, place: str) -> Entry | None:
        return self.libraries.get(place) or self._index.entries.get(place)

    def place_of(self, path: str) -> str:
        """Where a write to it lands. Empty outside the workspace."""
        folder, name = posixpath.split(path)
        return self._files.relative(posixpath.normpath(f"{self._files.resolve(folder)}/{name}"))

    def store(self, places: Iterable[str]) -> dict[str, tuple[Entry, os.stat_result]]:
        """Those that are there, objects and repositories too. Safe in a thread."""
        top, found = self.workspace.disk, {}
        for place, status in self._statuses(places, lambda _: True).items():
            found[place] = self.workspace.blobs.put_file(f"{top}/{place}", status), status
        return found

    def has_written(self, path: str) -> bool:
        return self._files.locate(path) in self._own

    def _is_as_indexed(self, place: str) -> bool:
        if not ((entry := self._index.entries.get(place)) and entry.is_file):
            return True
        try:
            status = os.lstat(f"{self.workspace.disk}/{place}")
        except OSError:
            return False
        return (status.st_mtime_ns, status.st_size) == (self._index.mtimes[place], entry.size)

    def _note(self, paths: Iterable[str]) -> None:
        for path in paths:
            folder, name = posixpath.split(path)
            real = posixpath.normpath(f"{self._files.resolve(folder)}/{name}")
            if is_indexed(place := self._files.relative(real)):
                while self._index.entries.get(parent := place.rpartition("/")[0]) != FOLDER:
                    place = parent
                self._stale.add(place)
            elif place not in INDEXED:
                self.written_outside.add(real)

    async def _look_again(self) -> None:
        stale, self._stale, index = self._stale, set(), self._index
        found, libraries = await in_thread(self._read, stale) if stale else ({}, {})
        known = {each for place in stale for each in (place, *index.below(place))}
        folders = tuple(f"{place}/" for place in stale if index.entries.get(place) == FOLDER)
        below = [place for place in self.libraries if place.startswith(folders)] if folders else []
        for place in {*below, *libraries, *(stale & self.libraries.keys())}:
            self.history.append((place, self.entry(place)))
            self.libraries.pop(place, None)
        self.libraries.update(libraries)
        self._own.update(known, found)
        for place in sorted(known - found.keys(), reverse=True):
            self._put(place, None, 0)
        for place, (entry, mtime) in sorted(found.items()):
            self._put(place, entry, mtime)
            self._recent[place] = time.monotonic()

    def _read(self, places: Collection[str]) -> tuple[_Found, Entries]:
        """Objects and libraries are not read: an archive that grows would be stored again at each step."""
        top, found, libraries = self.workspace.disk, _Found(), {}
        for place, status in self._statuses(places, is_indexed).items():
            if stat.S_ISREG(status.st_mode) and is_private(place):
                libraries[place] = Entry(
                    Kind.of_file(status.st_mode), str(status.st_mtime_ns), status.st_size
                )
            elif is_indexed(place):
                with suppress(FileNotFoundError):
                    mtime = 0 if stat.S_ISDIR(status.st_mode) else status.st_mtime_ns
                    found[place] = (self.workspace.blobs.put_file(f"{top}/{place}", status), mtime)
        return found, libraries

    def _statuses(self, places: Iterable[str], enter: Callable[[str], bool]) -> dict[str, os.stat_result]:
        """Of the files, symlinks and folders at and below those places."""
        top, statuses = self.workspace.disk, dict[str, os.stat_result]()
        for place in sorted(places):
            with suppress(OSError):
                if place not in statuses and _lies_in_folders(top, place):
                    statuses[place] = status = os.lstat(f"{top}/{place}")
                    statuses.update(walk(top, enter, place) if stat.S_ISDIR(status.st_mode) else ())
        kinds = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        return {place: status for place, status in statuses.items() if stat.S_IFMT(status.st_mode) in kinds}

    def _put(self, place: str, entry: Entry | None, mtime: int, private: bool = False) -> None:
        index = self._index
        if not entry:
            if place in index.entries:
                self.history.append((place, index.entries[place]))
                index.drop(place)
        elif (entry, mtime) != (index.entries.get(place), index.mtimes.get(place)):
            self.history.append((place, index.entries.get(place)))
            index.put(place, entry, mtime, UPLOAD, private)
        if place.endswith(_PRECOMPILED):
            (self.precompiled.add if entry else self.precompiled.discard)(place)


def _lies_in_folders(top: str, place: str) -> bool:
    """Here a symlink on the way would lead to this machine's files, which the command may not see."""
    parent = place.rpartition("/")[0]
    return not parent or (_lies_in_folders(top, parent) and stat.S_ISDIR(os.lstat(f"{top}/{parent}").st_mode))
