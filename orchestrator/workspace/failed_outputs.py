"""The files of failed attempts. They stay out of the workspace, but a log among them often tells why."""

import stat
from collections.abc import Callable, Mapping
from pathlib import Path

from orchestrator.store.folders import walk
from orchestrator.store.tree import Entry, as_entries
from orchestrator.workspace.workspace import Workspace

MOST_FILES = 1000
MOST_BYTES = 16 << 20  # in one file
_FACT = "failed outputs"


def of_overlay(
    workspace: Workspace, upper: Path, keep: Callable[[str], bool] | None = None, may_take: bool = False
) -> dict[str, Entry]:
    """Stores those that `keep` chooses or, with none, the small ones, logs first. Safe in a thread."""
    found = {
        path: status
        for path, status in walk(upper, lambda folder: not folder.endswith("/.git"))
        if path.startswith(("src/", "build/"))
        and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode))
    }
    small = (path for path, status in found.items() if status.st_size <= MOST_BYTES)
    chosen = (
        filter(keep, found)
        if keep
        else sorted(small, key=lambda path: not path.endswith(".log"))[:MOST_FILES]
    )
    return {path: workspace.blobs.put_file(upper / path, found[path], may_take) for path in chosen}


def add(workspace: Workspace, files: Mapping[str, Entry]) -> None:
    if files:
        workspace.database.put_fact(_FACT, {**workspace.database.fact(_FACT, {}), **files})


def clear(workspace: Workspace) -> None:
    workspace.database.put_fact(_FACT, {})


def read(workspace: Workspace) -> dict[str, Entry]:
    return as_entries(workspace.database.fact(_FACT, {}))
