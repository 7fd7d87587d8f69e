"""Reads a call of CMake, and the script with which it clones a repository."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_OTHER_MODE = re.compile(
    r"-[ENPh]|--(build|install|open|workflow|version.*|help.*|find-package|system-information|list-presets.*)"
)
_FIXED_COMMIT = re.compile(r'\bcheckout "?(?:[0-9a-f]{40}|[0-9a-f]{64})\b')
_FOLDER = re.compile(r'-E (?:rm -rf|remove_directory) "(/[^"]+)"')
_STAMP = re.compile(r'"(/[^"]+-gitclone-lastrun\.txt)"')


class Clone(NamedTuple):
    folder: str
    stamp: str


def configures(argv: Sequence[str]) -> bool:
    return not any(map(_OTHER_MODE.fullmatch, argv[1:]))


def clone_script(argv: Sequence[str]) -> str:
    """Of `FetchContent` or `ExternalProject`, if that is what the call runs."""
    return argv[-1] if argv[-2:-1] == ["-P"] and argv[-1].endswith("-gitclone.cmake") else ""


def fixed_clone(script: str) -> Clone | None:
    """None unless it checks out a commit by its full id."""
    folder, stamp = _FOLDER.search(script), _STAMP.search(script)
    return Clone(folder[1], stamp[1]) if folder and stamp and _FIXED_COMMIT.search(script) else None
