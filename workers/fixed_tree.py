"""A worker with no sandbox keeps a copy of one view at the real paths that its jobs name.

Jobs on that view run side by side. One on another view waits for them, and then the differences are copied.
"""

import contextlib
import filecmp
import os
import shutil
import stat
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.sandbox.fixed_root import FixedRoot
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.sandbox import FOLDERS
from orchestrator.store.folders import cache_folder, remove, walk
from orchestrator.wire.jobs import OUTSIDE, Job
from workers.tree import Tree

_PATIENCE_SECONDS = 5  # for another Orch, which may only be cleaning up

_Stamp = tuple[int, ...]  # Empty for a folder.


class CannotPlaceError(Exception):
    """This machine cannot give a job its files. The text follows the worker's name."""


@dataclass(frozen=True, eq=False)
class _Turn:
    view: object
    outputs: frozenset[str]
    is_alone: bool


class FixedTree:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[_Turn] = deque()
        self._running: list[_Turn] = []
        self._root: FixedRoot | None = None
        self._view: object = None
        self._added_seen = 0
        self._placed: dict[str, tuple[_Stamp, _Stamp]] = {}  # by path: the source's stamp, and the copy's
        self._outside: list[str] = []  # the folders that it has made elsewhere

    @contextlib.contextmanager
    def turn(self, job: Job, tree: Tree) -> Iterator[None]:
        """Afterwards, nothing that the job wrote is left."""
        folders = {path: tree.shipped[path] for path in map(os.path.normpath, job.folders)}
        is_alone = bool(job.writes_anywhere or job.command or job.device_seconds)
        turn = _Turn((job.root, tree.folder, tree.edition, folders), frozenset(job.outputs), is_alone)
        with self._changed:
            self._waiting.append(turn)
            self._changed.wait_for(lambda: self._waiting[0] is turn and self._admits(turn))
            try:
                self._update(turn, job.root, tree, folders)
                self._running.append(turn)
            except BaseException:
                self._view = None
                raise
            finally:
                self._waiting.popleft()
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(turn)
                self._changed.notify_all()
                self._take_away(self.written() if is_alone else beside_outputs(job))

    def written(self) -> list[str]:
        """What differs from the view, below the root. Only a job that runs alone can ask."""
        assert self._root
        root = str(self._root.path)
        found = {f"{root}/{path}": _stamp(status) for path, status in walk(root) if "/" in path}
        new = [path for path, stamp in found.items() if stamp and path not in self._placed]
        placed = (path for path in self._placed if os.path.dirname(path).startswith(f"{root}/"))
        return [*new, *(path for path in placed if found.get(path) != self._placed[path][1])]

    def rest(self) -> None:
        """While no job runs, another Orch on this machine may have the root."""
        with self._changed:
            if self._root and not self._running:
                self._root.release()

    def close(self) -> None:
        with self._changed, contextlib.suppress(OSError):
            root, self._root, self._view, self._placed, self._outside = self._root, None, None, {}, []
            if root and root.take() and root.is_as_left:
                root.leave()
            elif root:
                root.release()

    def _admits(self, turn: _Turn) -> bool:
        if self._running and (turn.is_alone or turn.view != self._view):
            return False
        return not any(each.is_alone or each.outputs & turn.outputs for each in self._running)

    def _update(self, turn: _Turn, root: str, tree: Tree, folders: Mapping[str, Path]) -> None:
        if not self._running:
            self._hold(root)
        count = len(tree.added)
        if turn.view == self._view:
            self._place(_of_view(root, tree, tree.added[self._added_seen : count]))
        else:
            wanted = {f"{root}/{name}": f"{tree.folder}/{name}" for name in FOLDERS}
            wanted |= _of_view(root, tree, list(tree.entries or ()))
            for top, folder in folders.items():
                wanted |= {top: str(folder)} | {
                    f"{top}/{name}": f"{folder}/{name}" for name, _ in walk(folder)
                }
            for path in sorted(self._placed.keys() - wanted.keys(), reverse=True):
                del self._placed[path]
                _remove_unless_filled(path)
            self._place(wanted)
        self._view, self._added_seen = turn.view, count

    def _hold(self, path: str) -> None:
        if self._root and str(self._root.path) != path:
            self.close()
        root = self._root = self._root or FixedRoot(Path(path))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        try:
            while not root.take():
                if time.monotonic() > deadline:
                    remedy = "give it a machine or container of its own"
                    raise CannotPlaceError(f"it has no sandbox, and another Orch uses {path}: {remedy}")
                time.sleep(0.05)
        except OSError as error:
            raise CannotPlaceError(f"it has no sandbox, and cannot own {path}: {error.strerror}") from None
        if not root.is_as_left:
            root.clear()
            root.claim()
            self._view, self._placed, self._outside = None, {}, []

    def _place(self, wanted: Mapping[str, str]) -> None:
        for path, source in sorted(wanted.items()):
            stamp = _stamp(os.lstat(source))
            if (path in self._placed and self._placed[path][0] == stamp) or not self._owns(path, source):
                continue
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if stamp or os.path.islink(path) or not os.path.isdir(path):
                remove(path)
            if stamp:
                shutil.copy2(source, path, follow_symlinks=False)
            else:
                os.makedirs(path, exist_ok=True)
            self._placed[path] = (stamp, _stamp(os.lstat(path)))

    def _owns(self, path: str, source: str) -> bool:
        """If not, the machine has the same file. Elsewhere than in Orch's folders, nothing is written."""
        assert self._root
        if within(path, [str(self._root.path), *self._outside]):
            return True
        if os.path.lexists(path):
            if os.path.isfile(source) and not (os.path.isfile(path) and filecmp.cmp(source, path, False)):
                raise CannotPlaceError(f"its {path} differs from the coordinator's")
            return False
        if not within(path, [str(cache_folder())]):
            raise CannotPlaceError(f"it has no {path}, and no sandbox to show it one in")
        while not os.path.lexists(parent := os.path.dirname(path)) and parent != str(cache_folder()):
            path = parent
        self._outside.append(path)
        self._root.claim(outside=self._outside)
        return True

    def _take_away(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):  # A folder first, since a symlink may have taken its place.
            if self._placed.pop(path, None):
                self._view = None  # The next job copies it again.
            remove(path)


def beside_outputs(job: Job) -> list[str]:
    """All that a compile writes, unless it `writes_anywhere`."""
    stems = (os.path.splitext(path)[0] for path in job.outputs[:1])
    beside = (stem + suffix for stem in stems for suffix in (".dwo", ".gcno", ".su"))
    return [f"{job.root}/{path}" for path in (*job.outputs, *beside)]


def _of_view(root: str, tree: Tree, names: Iterable[str]) -> dict[str, str]:
    return {
        name.removeprefix(OUTSIDE)
        if name.startswith(f"{OUTSIDE}/")
        else f"{root}/{name}": f"{tree.folder}/{name}"
        for name in names
    }


def _stamp(status: os.stat_result) -> _Stamp:
    return () if stat.S_ISDIR(status.st_mode) else (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def _remove_unless_filled(path: str) -> None:
    with contextlib.suppress(OSError):
        (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
