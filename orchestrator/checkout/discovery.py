"""Finding git's folders without starting git: a large project has a hundred submodules."""

import os
from pathlib import Path


def enclosing_top(folder: Path) -> Path | None:
    """The top of the working tree that holds `folder`, a resolved path."""
    for candidate in (folder, *folder.parents):
        if git_folder(candidate):
            return candidate
        if os.path.isfile(candidate / ".git"):
            break  # a copy of a submodule or worktree: git gives up here too
    return None


def git_folder(top: Path) -> Path | None:
    """Where the working tree at `top` keeps its objects and shared refs; None if `top` is not one."""
    folder = top / ".git"
    try:
        if folder.is_file():
            folder = top / _first_line(folder).removeprefix("gitdir: ")
        if not os.path.lexists(folder / "HEAD"):
            return None
        if (folder / "commondir").is_file():
            folder /= _first_line(folder / "commondir")
        return folder if (folder / "objects").is_dir() and (folder / "refs").is_dir() else None
    except (OSError, ValueError):
        return None


def _first_line(path: Path) -> str:
    with path.open("rb") as file:
        return os.fsdecode(file.readline(8192).rstrip(b"\r\n"))
