"""A worker's copy of the files of a workspace that its jobs need, and the views of it that they hold."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.sandbox.sandbox import FOLDERS
from orchestrator.store.blobs import BadBlobError, BlobStore
from orchestrator.store.folders import empty_folder, in_blocks, remove
from orchestrator.store.tree import FOLDER, Entry, Kind, is_plain
from orchestrator.wire.jobs import OUTSIDE, FileState, JournalPosition

_FETCHED_AT_ONCE = 4096

Follow = Callable[[JournalPosition], tuple[JournalPosition, list[FileState]]]
Fetch = Callable[[Sequence[str]], None]


@dataclass
class View:
    folder: Path
    entries: dict[str, Entry] = field(default_factory=dict)
    behind: set[str] = field(default_factory=set)  # paths that have changed since its last update
    users: int = 0
    edition: int = 0  # It counts the updates that changed or removed something.
    added: list[str] = field(default_factory=list)  # in this edition


class Mirror:
    """sccache hashes a source and then reads it again, so a change in between would store a wrong object.

    So a view that a job holds only ever gains files. For any other change, a new one is made of hard links.
    """

    def __init__(self, name: str, folder: Path, blobs: BlobStore, follow: Follow, fetch: Fetch) -> None:
        self.folder = folder
        self.bytes = 0  # Views share their files, so this counts each once.
        self.updating = False
        self.progress = (0, 0)  # of that: the files in place, and all that are wanted
        self._blobs = blobs
        self._follow = follow
        self._fetch = fetch
        self._at = JournalPosition(name, "", 0)
        self._files: dict[str, FileState] = {}
        self._views: list[View] = []
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._counting = threading.Lock()  # A job that ends does not wait for another's download.

    @contextlib.contextmanager
    def view(self, needs: JournalPosition, news: Sequence[FileState] = (), after: int = 0) -> Iterator[View]:
        """A view at `needs` or later. `news` has all changes from the position `after` up to that."""
        with self._lock:
            at = self._at.position if needs.epoch == self._at.epoch else 0
            if news and after <= at < needs.position:
                self._take_in(needs, news)
            elif needs.epoch != self._at.epoch or needs.position > at:
                self._take_in(*self._follow(replace(self._at, worker=needs.worker)))
            self.updating = True
            try:
                view = self._choose()
            finally:
                self.updating, self.progress = False, (0, 0)
            with self._counting:
                view.users += 1
        try:
            yield view
        finally:
            with self._counting:
                view.users -= 1

    def _take_in(self, reaches: JournalPosition, files: Sequence[FileState]) -> None:
        news = {file.path: file for file in files}
        if reaches.epoch != self._at.epoch:
            news = {path: FileState(path) for path in self._files} | news
        for path, file in news.items():
            if file == self._files.get(path, FileState(path)):
                continue
            is_outside = path.startswith(f"{OUTSIDE}/") and file.kind != Kind.SYMLINK
            if not ((is_outside or f"{path}/".startswith(("src/", "build/"))) and is_plain(path)):
                raise ValueError(f"{path!r} is not a plain path in a workspace")
            self.bytes += _bytes(file) - _bytes(self._files.get(path, _GONE))
            if file.kind:
                self._files[path] = file
            else:
                del self._files[path]
            for view in self._views:
                view.behind.add(path)
        self._at = reaches

    def _choose(self) -> View:
        usable = [view for view in self._views if not view.users or _only_gains(view)]
        view = min(usable, key=lambda view: len(view.behind), default=None) or self._new_view()
        try:
            self._bring_up_to_date(view)
        except BaseException:
            if not view.users:
                self._views.remove(view)
                remove(view.folder)
            raise
        return view

    def _new_view(self) -> View:
        view = View(self.folder / str(next(self._numbers)), behind=set(self._files))
        empty_folder(view.folder)
        for name in FOLDERS:
            (view.folder / name).mkdir()
        self._views.append(view)
        return view

    def _bring_up_to_date(self, view: View) -> None:
        paths = sorted(view.behind)
        if not _only_gains(view):
            view.edition, view.added = view.edition + 1, []
        # Another view's file at the same path is shared by a hard link. Two paths never share an inode,
        # since GCC's `#pragma once` would take them for one file.
        donors = {path: other for other in self._views for path in paths if path not in other.behind}
        for path in reversed(paths):
            old, new = view.entries.pop(path, None), self._files.get(path)
            if old and not (old == FOLDER and new and new.entry == FOLDER):
                remove(view.folder / path)
        files = [self._files[path] for path in paths if path in self._files]
        for start in range(0, len(files), _FETCHED_AT_ONCE):
            self.progress = (start, len(files))
            self._place(view, files[start : start + _FETCHED_AT_ONCE], donors)
        view.behind.clear()

    def _place(self, view: View, files: Sequence[FileState], donors: Mapping[str, View]) -> None:
        wanted = [file.content for file in files if file.path not in donors and file.entry.is_file]
        self._fetch(wanted)
        for file in files:
            path, target = file.path, f"{view.folder}/{file.path}"
            parent = path.rpartition("/")[0]
            if path.startswith(f"{OUTSIDE}/"):  # No symlink lies there.
                os.makedirs(f"{view.folder}/{parent}", exist_ok=True)
            elif parent and view.entries.get(parent) != FOLDER:
                raise ValueError(f"{path!r} is not inside a folder")
            if file.entry == FOLDER:
                os.makedirs(target, exist_ok=True)
            elif path in donors:
                os.link(f"{donors[path].folder}/{path}", target, follow_symlinks=False)
            else:
                os.replace(self._copy_out(file, wanted), target)
            view.entries[path] = file.entry
            view.added.append(path)

    def _copy_out(self, file: FileState, wanted: Sequence[str]) -> str:
        try:
            return self._blobs.copy_out(file.entry, file.mtime)
        except BadBlobError:
            self._blobs.drop_damaged(wanted)
            self._fetch(wanted)
            return self._blobs.copy_out(file.entry, file.mtime)


_GONE = FileState("")


def _only_gains(view: View) -> bool:
    return view.entries.keys().isdisjoint(view.behind)


def _bytes(file: FileState) -> int:
    return in_blocks(file.size) if file.kind else 0
