"""A bounded walk over a project's CMake files, nearest first."""

import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from orchestrator.config.cmake_text import Command, read_commands

# Every submit pays for this walk, and a project with no CUDA switch pays for all of it.
_MAX_FILES = 100
_MAX_PROBES = 2000
_MAX_COMMANDS = 10_000
_MAX_FOLDERS = 100
_MAX_ENTRIES = 1000
_MAX_DEPTH = 3

_ASIDE = re.compile(r"\..*|_deps|dist|docs?|tests?|examples?|samples?|node_modules|venv")


def project_files(
    checkout: Path, source: Path, top: list[Command], *, subfolders: bool = True
) -> Iterator[list[Command]]:
    """The commands of the top file, then of what it pulls in, then of the files nearby."""
    yield top
    first = source / "CMakeLists.txt"
    seen = {first}
    queue = deque([_named_by(first, top, source, subfolders)])
    budget = _MAX_COMMANDS
    for candidate in islice(_drain(queue, _nearby(source) if subfolders else iter(())), _MAX_PROBES):
        if not os.path.isfile(candidate):
            continue
        file = Path(os.path.realpath(candidate))
        if file in seen or not file.is_relative_to(checkout):
            continue
        seen.add(file)
        commands = read_commands(file)
        yield commands
        budget -= len(commands)
        if budget < 0 or len(seen) >= _MAX_FILES:
            return
        queue.append(_named_by(file, commands, source, subfolders))


def _drain(queue: deque[Iterator[Path]], last: Iterator[Path]) -> Iterator[Path]:
    while queue:
        yield from queue.popleft()
    yield from last


def _named_by(file: Path, commands: list[Command], source: Path, subfolders: bool) -> Iterator[Path]:
    for command in commands:
        if command.name not in ("include", "add_subdirectory") or not command.arguments:
            continue
        path = re.sub(r"^\$\{CMAKE_CURRENT_(LIST|SOURCE)_DIR\}", ".", command.arguments[0])
        path, from_top = re.subn(r"^\$\{\w+_SOURCE_DIR\}", ".", path)
        folder = source if from_top else file.parent
        if command.name == "add_subdirectory":
            if subfolders and not _ASIDE.fullmatch(Path(path).name):
                yield folder / path / "CMakeLists.txt"
        elif "." in path:
            yield from (folder / path, source / path)
        else:
            yield from (base / f"{path}.cmake" for base in (folder, folder / "cmake", source / "cmake"))


def _nearby(source: Path) -> Iterator[Path]:
    """For files that are pulled in through variables."""
    for folder, names in folders_below(source):
        if "CMakeLists.txt" in names:
            yield folder / "CMakeLists.txt"
        if folder.is_relative_to(source / "cmake"):
            yield from (folder / name for name in names if name.endswith(".cmake"))


def folders_below(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """A bounded walk, nearest first, with the names in each folder. It skips build trees and tests."""
    queue = deque([(top, 0)])
    for _ in range(_MAX_FOLDERS):
        if not queue:
            return
        folder, depth = queue.popleft()
        try:
            with os.scandir(folder) as scan:
                entries = sorted(islice(scan, _MAX_ENTRIES), key=lambda entry: entry.name)
        except OSError:
            continue
        names = [entry.name for entry in entries]
        if depth and ("CMakeCache.txt" in names or "pyvenv.cfg" in names):
            continue
        yield folder, names
        if depth < _MAX_DEPTH:
            below = (e for e in entries if e.is_dir(follow_symlinks=False) and not _ASIDE.fullmatch(e.name))
            queue.extend((Path(entry.path), depth + 1) for entry in below)
