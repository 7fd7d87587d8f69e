"""Finding the option with which a project turns CUDA on."""

import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from orchestrator.config import cmake_text
from orchestrator.config.cmake_text import Command, Option

# Every submit pays for this search, and a project with no switch pays for all of it.
_MAX_FILES = 100
_MAX_COMMANDS = 10_000
_MAX_FOLDERS = 100
_MAX_ENTRIES = 1000
_MAX_DEPTH = 3

_SWITCH = re.compile(
    r"(?:(?P<owner>\w+?)_)??(?:(?P<verb>USE|WITH|ENABLE|BUILD|BUILD_WITH)_)?"
    r"(?P<kind>CUDA|GPU)(?:_(?:ENABLED?|SUPPORT))?"
)
# Words that make an option the opposite of a switch, or a detail of a CUDA build.
_QUALIFIER = re.compile(
    r"(?:^|_)(?:NO|NOT|DISABLED?|WITHOUT|SKIP|FORCE|REQUIRE|HAS|HAVE|STATIC|SHARED|DYNAMIC|LINK|SYSTEM|MULTI"
    r"|TESTS?|TESTING|BENCH|BENCHMARKS?|EXAMPLES?|DEBUG|PROFILE|VERBOSE|CLANG|USE|WITH|ENABLE|BUILD)(?:_|$)"
)
_OTHER_API = re.compile(r"opencl|vulkan|metal|opengl|rocm|sycl|\bhip\b", re.IGNORECASE)
_ASIDE = re.compile(r"\..*|_deps|dist|docs?|tests?|examples?|samples?|node_modules|venv")


def find_switch(checkout: Path, source: Path, top: list[Command]) -> str | None:
    """The best candidate in the first file that has one. `top` is the top CMakeLists.txt."""
    wrappers: set[str] = set()
    budget = _MAX_COMMANDS
    for commands in islice(_files(checkout, source, top), _MAX_FILES):
        defined = cmake_text.wrappers(commands)
        wrappers |= defined
        if name := _best(commands, wrappers):
            return name
        # The top file may use a wrapper that only this one defines.
        if defined and (name := _best(top, wrappers)):
            return name
        if (budget := budget - len(commands)) < 0:
            break
    return None


def _best(commands: list[Command], wrappers: set[str]) -> str | None:
    ranked = [(rank, o.name) for o in cmake_text.options(commands, wrappers) if (rank := _rank(o))]
    return max(ranked, key=lambda candidate: candidate[0])[1] if ranked else None


def _rank(option: Option) -> int:
    """0 for what is no CUDA switch. CUDA beats GPU, and a plain name beats one with an owner."""
    found = _SWITCH.fullmatch(option.name.upper()) if len(option.name) < 100 else None
    if not found or _QUALIFIER.search(owner := found["owner"] or ""):
        return 0
    if "_" in owner and not found["verb"] and found["kind"] == "GPU":
        return 0
    if found["kind"] == "GPU" and _OTHER_API.search(option.help) and "CUDA" not in option.help.upper():
        return 0
    return 1 + 8 * (found["kind"] == "CUDA") + 4 * bool(found["verb"]) + 2 * ("_" not in owner) + (not owner)


def _files(checkout: Path, source: Path, top: list[Command]) -> Iterator[list[Command]]:
    """The top file, then what it pulls in, breadth first, then the files nearby."""
    first = source / "CMakeLists.txt"
    yield top
    seen = {first}
    queue = deque([_named_by(first, top, source)])
    nearby = _nearby(source)
    while True:
        candidates = queue.popleft() if queue else nearby
        for candidate in candidates:
            if "\0" in str(candidate) or not os.path.isfile(candidate):
                continue
            file = Path(os.path.realpath(candidate))
            if file not in seen and file.is_relative_to(checkout):
                seen.add(file)
                commands = cmake_text.read_commands(file)
                yield commands
                queue.append(_named_by(file, commands, source))
        if candidates is nearby:
            return


def _named_by(file: Path, commands: list[Command], source: Path) -> Iterator[Path]:
    for command in commands:
        if command.name not in ("include", "add_subdirectory") or not command.arguments:
            continue
        path = re.sub(r"^\$\{CMAKE_CURRENT_(LIST|SOURCE)_DIR\}", ".", command.arguments[0])
        path, from_top = re.subn(r"^\$\{\w+_SOURCE_DIR\}", ".", path)
        folder = source if from_top else file.parent
        if command.name == "add_subdirectory":
            if not _ASIDE.fullmatch(Path(path).name):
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
