"""Finds what a command changed, from its overlay or by a scan, and brings it into the workspace."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.sandbox import overlay
from orchestrator.store.folders import remove, walk
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace.index import UPLOAD, basename
from orchestrator.workspace.workspace import INDEXED, Workspace

_CLOCK_SLACK = 2_000_000_000  # some file systems keep times in whole seconds
_TICK = 10_000_000  # and all lag the clock a little


@dataclass(frozen=True)
class Change:
    path: str
    entry: Entry | None  # None: deleted
    mtime: int = 0
    replaces: bool = False  # a folder that was removed and made again
    owner: str | None = None  # set for an earlier version that was put back, and that the command left alone
    is_as_it_was: bool = False  # in content and mode, when the command started


@dataclass(frozen=True)
class Changes:
    indexed: list[Change]
    unindexed: list[overlay.Written]  # in HOME, the private Python and .git folders


def is_indexed(path: str) -> bool:
    return path.startswith(("src/", "build/")) and "/.git/" not in f"{path}/"


def _is_source_bytecode(workspace: Workspace, path: str) -> bool:
    """Python trusts bytecode by its source's size and second, which would hide a quick edit."""
    return path.startswith("src/") and "/__pycache__/" in f"{path}/" and path not in workspace.uploaded


def read_overlay(workspace: Workspace, layer: Path) -> Changes:
    """Stores the new files' blobs, and leaves the workspace as it is. Safe in a thread."""
    changes = Changes([], [])
    for written in overlay.read(layer):
        path, status = written.path, written.status
        if _is_source_bytecode(workspace, path):
            continue
        if is_indexed(path):
            entry = status and workspace.blobs.put_file(f"{layer}/upper/{path}", status)
            changes.indexed.append(Change(path, entry, status.st_mtime_ns if status else 0, written.replaces))
        elif path.startswith(("src/", "build/", "home/", "python/")):
            changes.unindexed.append(written)
    return changes


def conflicts(workspace: Workspace, changes: Changes, started_at: int) -> bool:
    """Whether another step wrote one of the same files meanwhile, so that a commit would lose its update."""
    index = workspace.index
    return any(
        index.changed_after(change.path, started_at) and index.entries.get(change.path) != change.entry
        for change in changes.indexed
    )


def commit(
    workspace: Workspace,
    layer: Path,
    changes: Changes,
    owner: str,
    started_at: int,
    private: Callable[[str], bool],
) -> tuple[list[str], dict[str, str]]:
    """Move an overlay's files in. Returns the paths written, and those deleted with their former writers."""
    index = workspace.index
    written: list[str] = []
    deleted: dict[str, str] = {}
    kept = {change.path for change in changes.indexed if change.entry}
    for change in changes.indexed:
        if change.entry is None or change.replaces:
            # The kernel also marks a brand-new folder as a replacement, and another step may have filled
            # one of that name meanwhile. Only what the attempt could see is deleted.
            for path in reversed([change.path, *index.below(change.path)]):
                if path not in kept and index.is_empty(path) and not index.changed_after(path, started_at):
                    deleted[path] = index.writer(path)
                    workspace.delete(path, owner)
        if change.entry == FOLDER:
            if index.entries.get(change.path) != FOLDER:
                workspace.make_folder(change.path, owner)
                written.append(change.path)
        elif change.entry:
            file = f"{layer}/upper/{change.path}"
            own = owner if change.owner is None else change.owner
            state = (change.path, change.entry, change.mtime, own, private(change.path))
            if change.is_as_it_was and index.entries.get(change.path) == change.entry:
                # Replacing thousands of files by their equals would take seconds.
                os.utime(f"{workspace.root}/{change.path}", ns=(0, change.mtime))
                index.put(*state)
            else:
                workspace.move_in(file, *state)
            if change.owner is None:
                written.append(change.path)
    for item in changes.unindexed:
        target = workspace.root / item.path
        is_folder = item.status and stat.S_ISDIR(item.status.st_mode)
        if not is_folder or item.replaces or target.is_symlink() or not target.is_dir():
            remove(target)
        if is_folder:
            target.mkdir(exist_ok=True)
        elif item.status:
            os.replace(f"{layer}/upper/{item.path}", target)
    return written, deleted


def scan(workspace: Workspace, since: int, only: Iterable[str] | None = None) -> Changes:
    """How the disk differs from the index, given that nothing wrote to it before the time `since`."""
    index = workspace.index
    if only is None:
        expected = index.entries.keys() - INDEXED - index.unwritten
        on_disk: dict[str, os.stat_result] = {}
        for top in INDEXED:
            (workspace.root / top).mkdir(exist_ok=True)
            on_disk.update(walk(workspace.root, is_indexed, under=top))
    else:
        only = list(only)
        expected = (index.entries.keys() & only) - index.unwritten
        on_disk = {path: os.lstat(file) for path in only if os.path.lexists(file := workspace.root / path)}
    changes = [Change(path, None) for path in sorted(expected - on_disk.keys(), reverse=True)]
    unindexed = []
    for path, status in on_disk.items():
        known = index.entries.get(path)
        for telling in (f"{path}/HEAD", f"{path}/description") if basename(path) == ".git" else ():
            with suppress(OSError):
                if (found := os.stat(workspace.root / telling)).st_ctime_ns >= since - _TICK:
                    unindexed.append(overlay.Written(telling, found))
        if _is_source_bytecode(workspace, path):
            if basename(path) == "__pycache__":
                remove(workspace.root / path)
        elif not is_indexed(path) or stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            continue
        elif stat.S_ISDIR(status.st_mode):
            if known != FOLDER:
                changes.append(Change(path, FOLDER))
        else:
            touched = index.mtimes.get(path) != status.st_mtime_ns
            resized = known and known.is_file and known.size != status.st_size
            if touched or resized or status.st_ctime_ns >= since - _CLOCK_SLACK:
                with suppress(FileNotFoundError):  # A command that calls ninja twice at once never rests.
                    entry = workspace.blobs.put_file(f"{workspace.root}/{path}", status)
                    if touched or entry != known:
                        changes.append(Change(path, entry, status.st_mtime_ns))
    return Changes(changes, unindexed)


def adopt(
    workspace: Workspace, changes: list[Change], owner: str, private: Callable[[str], bool] = lambda _: False
) -> dict[str, str]:
    """Record a scan as the work of `owner`. Returns the deleted paths and whose they were."""
    index = workspace.index
    deleted = {change.path: index.writer(change.path) for change in changes if not change.entry}
    for change in changes:
        if change.entry:
            index.put(
                change.path,
                change.entry,
                change.mtime,
                owner,
                change.entry != FOLDER and private(change.path),
            )
        else:
            index.drop(change.path, owner if workspace.base(change.path) else UPLOAD)
    return deleted


def undo(workspace: Workspace, changes: list[Change]) -> None:
    """Make the disk match the index again."""
    index = workspace.index
    before = [
        (path, entry, index.mtimes[path], index.owners.get(path, UPLOAD), path in index.private)
        for path in sorted(change.path for change in changes)
        if (entry := index.entries.get(path))
    ]
    tombstones = {change.path: index.owners.get(change.path, UPLOAD) for change in changes}
    adopt(workspace, changes, UPLOAD)
    for path in sorted(tombstones, reverse=True):
        workspace.delete(path, tombstones[path])
    for path, entry, mtime, owner, private in before:
        workspace.write(path, entry, owner, mtime, private)
