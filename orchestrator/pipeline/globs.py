"""Globs on a workspace's paths. One that matches a folder takes all that is in it."""

import re
from fnmatch import fnmatchcase
from itertools import chain, takewhile

from pathspec import GitIgnoreSpec

from orchestrator.store.tree import FOLDER
from orchestrator.workspace.index import Index, basename


def in_index(index: Index, glob: str, folders: bool = False) -> list[str]:
    """It looks only where the glob's start can lead: a build folder holds thousands of objects."""
    found, spec = [""], as_spec(glob)
    for part in takewhile("**".__ne__, glob.split("/")):
        found = sorted(
            path for folder in found for path in index.children(folder) if fnmatchcase(basename(path), part)
        )
    below = chain(filter(None, found), *map(index.below, found))
    return [path for path in below if (folders or index.entries[path] != FOLDER) and spec.match_file(path)]


def fixed_folder(glob: str) -> str:
    return re.split(r"[*?\[]", glob)[0].rpartition("/")[0]


def as_spec(glob: str) -> GitIgnoreSpec:
    """A glob means what it would in a .gitignore at the top, but a backslash is only a character."""
    return GitIgnoreSpec.from_lines(["/" + glob.removesuffix("/**").replace("\\", "\\\\")])
