"""Finds the project that a command is meant for, when it is typed in one of its subfolders."""

import os
import re
from contextlib import suppress
from pathlib import Path

from orchestrator.checkout.discovery import enclosing_top
from orchestrator.config import load, starters
from orchestrator.config.backend import find_backend
from orchestrator.config.settings import FILE_NAME
from orchestrator.errors import UsageError

_STARTS_A_PROJECT = re.compile(rb"(?im)^[^#\n]*\bproject\s*\(")


def enclosing_checkout(folder: Path) -> Path:
    """The search ends at the top of a repository. With no project, it gives `folder`."""
    if os.path.lexists(folder / FILE_NAME):
        return folder
    top = enclosing_top(folder)
    candidates = [each for each in (folder, *folder.parents) if not top or each.is_relative_to(top)]
    found = next(filter(_is_whole_project, candidates), folder)
    for outer in () if os.path.lexists(found / FILE_NAME) else found.parents:
        if outer in candidates and (os.path.lexists(outer / FILE_NAME) or starters.find(outer)):
            with suppress(UsageError):
                return outer if load.source_of(outer) == found else found
    return found


def _is_whole_project(folder: Path) -> bool:
    """A CMakeLists.txt with no `project` is only a part of one."""
    try:
        if os.path.lexists(folder / FILE_NAME) or find_backend(folder):
            return True
        return bool(_STARTS_A_PROJECT.search((folder / "CMakeLists.txt").read_bytes()))
    except UsageError:  # Its pyproject.toml is damaged, which the build will say.
        return True
    except OSError:
        return False
