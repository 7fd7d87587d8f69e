"""Globs on a workspace's paths. One that matches a folder takes all that is in it."""

import re
from fnmatch import fnmatchcase
from itertools import chain, takewhile

from orchestrator.store.tree import FOLDER
from orchestrator.workspace.index import Index, basename


def in_index(index: Index, glob: str, folders: bool = False) -> list[str]:
    """It looks only where the glob's start can lead: a build folder holds thousands of objects."""
    found = [""]
    for part in takewhile("**".__ne__, glob.split("/")):
        found = sorted(
            path for folder in found for path in index.children(folder) if fnmatchcase(basename(path), part)
        )
    below = chain(filter(None, found), *map(index.below, found))
    return [path for path in below if (folders or index.entries[path] != FOLDER) and matches(glob, path)]


def fixed_folder(glob: str) -> str:
    return re.split(r"[*?\[]", glob)[0].rpartition("/")[0]


def matches(glob: str, path: str) -> bool:
    names, reached = path.split("/"), {0}
    for part in glob.split("/"):
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
    return bool(reached)
