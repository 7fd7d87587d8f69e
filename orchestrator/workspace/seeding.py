"""Puts earlier versions of files in front of a command: in its overlay, or in the workspace itself."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace.workspace import Workspace

Versions = Mapping[str, tuple[Entry | None, str]]  # by path: what it held, and whose that was


def seed_overlay(workspace: Workspace, upper: Path, versions: Versions) -> dict[str, int]:
    """Returns each file's mtime. The workspace stays as it is until the attempt commits. Safe in a thread."""
    covered, mtimes = "\0", {}
    for path in sorted(versions, key=lambda path: path.split("/")):
        (entry, owner), target = versions[path], upper / path
        if path.startswith(covered):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if entry == FOLDER:
            target.mkdir(exist_ok=True)
            continue
        covered = f"{path}/"
        if entry:
            mtimes[path] = workspace.fresh_mtime(path, owner)
            os.replace(workspace.blobs.copy_out(entry, mtimes[path]), target)
        else:
            os.mknod(target, stat.S_IFCHR)  # An overlay takes this for a deleted file.
    return mtimes


def seed_workspace(workspace: Workspace, versions: Versions) -> None:
    for path, (entry, owner) in sorted(versions.items()):
        if entry:
            workspace.write(path, entry, owner)
        else:
            workspace.delete(path, owner)
