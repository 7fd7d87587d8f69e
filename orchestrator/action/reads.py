"""A step's reads: which facts it relied on, without their values.

A bare absolute path is a file in a compile's depfile. A read from a trace is spelled FACT:PATH.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import chain

from orchestrator.action.observations import Contents, Fact
from orchestrator.sandbox import host_view
from orchestrator.sandbox.files import Files, Status
from orchestrator.sandbox.sandbox import SCRATCH
from orchestrator.sandbox.tracer import Accesses, Classify, Trace
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING, PathGroup, ReadSet
from orchestrator.store.tree import Kind

GIT = f"{Fact.GIT}:"
# These describe the running machine or its network, and differ from one moment to the next.
_PASSING = ("/proc/", "/sys/", "/dev/", f"{SCRATCH}/", "/etc/resolv.conf/", "/etc/hosts/", "/run/systemd/")
_ASKS_IF_DIRTY = re.compile(
    r" describe\b| (diff|diff-index|diff-files|update-index)(?=.* --(quiet|refresh)\b)( -[\w=-]+| HEAD)*$"
)
_EDITS_INDEX = re.compile(r" (add|am|apply|checkout|mv|read-tree|reset|restore|rm|stash|update-index)\b")
_BYTECODE = re.compile(r"/__pycache__/([^/.]+)\.[^/]*pyc$")
_CMAKE_MODULE = re.compile(r"/share/cmake[^/]*/Modules/")
_ASKS_SIZE_OR_TIME = re.compile(rb"IS_NEWER_THAN|(?i:file)\s*\(\s*(?:SIZE|TIMESTAMP)\b")
_UP = re.compile(r"(?<!/\.\.)/\.\.(?=/|$)")  # the first of a run
_LARGEST_SCRIPT = 1 << 22
_INTERPRETER = re.compile(rb"#!\s*(/\S+)")


class Program(Enum):
    """Those whose `stat` means something else than "how large is it?"."""

    COMPILER = auto()  # Its search for headers follows from the text, and is worked out from that.
    CMAKE = auto()  # It asks "is it a folder?" of every source that it globs or installs.
    MAKE = auto()  # It compares times.
    GIT = auto()  # It asks whether the file was edited.
    GIT_EDITING = auto()  # It does too, and may change what the index holds.
    GIT_IF_DIRTY = auto()  # It asks whether any file was, as `git describe --dirty` does.


def classifier(compilers: Collection[str] = ()) -> Classify:
    def classify(path: str, arguments: Sequence[str]) -> Program | None:
        if (name := os.path.basename(path)) == "git":
            if _ASKS_IF_DIRTY.search(line := " ".join(arguments)):
                return Program.GIT_IF_DIRTY
            return Program.GIT_EDITING if _EDITS_INDEX.search(line) else Program.GIT
        if name == "cmake" and "-E" not in arguments[:2]:
            return Program.CMAKE
        return Program.MAKE if name in ("make", "gmake") else Program.COMPILER if path in compilers else None

    return classify


def of_trace(
    trace: Trace, files: Files, depfile: Sequence[str] = (), is_dirty_known: bool = False
) -> set[str]:
    """`depfile` has the reads of a compile, which need no second mention.

    With `is_dirty_known`, the command started on the checkout as it is, so git's state says if that is dirty.
    """
    found: dict[Fact, set[str]] = {fact: set() for fact in Fact}
    covered = set(map(os.path.basename, depfile))
    for program, accesses in trace.by_class.items():
        for fact, paths in _facts(program, accesses, files):
            if program is Program.COMPILER:
                paths = {path for path in paths if os.path.basename(path) not in covered}
            elif program is Program.GIT_IF_DIRTY and is_dirty_known:
                paths = {path for path in paths if not files.relative(path) or "/.git/" in path}
            found[fact] |= paths
    found[Fact.CONTENT].update(filter(None, (_interpreter(files, path) for path in trace.programs)))
    # Python reads a module's bytecode in place of its source.
    found[Fact.CONTENT] = {_BYTECODE.sub(r"/\1.py", path) for path in found[Fact.CONTENT]}
    for fact in (Fact.NAMES, Fact.SIZE):  # With no sandbox, every program on the machine changes these.
        found[fact] -= set(host_view.TEMPORARY)
    found[Fact.KIND] |= _passed_through(chain(*found.values())) - trace.written
    found[Fact.APPEND] = trace.appended
    found[Fact.SIZE] -= found[Fact.CONTENT]
    found[Fact.KIND] -= found[Fact.CONTENT] | found[Fact.SIZE]
    return {
        f"{name}:{path}"
        for name, paths in ((fact.value, paths) for fact, paths in found.items())
        for path in paths
        if not f"{path}/".startswith(_PASSING) and "/__pycache__/" not in f"{path}/"
    }


def _passed_through(paths: Iterable[str]) -> set[str]:
    """`a/../b` leads nowhere unless `a` is a folder."""
    ways = {path[: path.rindex("/../") + 3] for path in paths if "/../" in path}
    return {way[: up.start()] for way in ways for up in _UP.finditer(way) if up.start()}


def _facts(program: object, accesses: Accesses, files: Files) -> Iterator[tuple[Fact, set[str]]]:
    yield Fact.KIND, accesses.missed | accesses.found
    yield Fact.CONTENT, accesses.read
    yield Fact.NAMES, accesses.listed
    yield Fact.TREE, accesses.moved
    if program in (Program.GIT, Program.GIT_EDITING, Program.GIT_IF_DIRTY):
        yield Fact.CONTENT, accesses.sized
    elif program is Program.CMAKE and not any(_asks_size_or_time(files, path) for path in accesses.read):
        yield Fact.KIND, accesses.sized
    else:
        yield Fact.SIZE, accesses.sized
    if program is Program.MAKE:
        yield Fact.ORDER, accesses.sized


def _asks_size_or_time(files: Files, script: str) -> bool:
    """CMake's language has three ways to. Its own modules use them only on files that they have made."""
    if _CMAKE_MODULE.search(script):
        return False
    text = start_of(files, script, _LARGEST_SCRIPT)
    return b"\0" not in text[:256] and bool(_ASKS_SIZE_OR_TIME.search(text))


def _interpreter(files: Files, program: str) -> str:
    """The kernel opens a script's interpreter, so no trace shows that."""
    found = _INTERPRETER.match(start_of(files, program, 256))
    return os.fsdecode(found[1]) if found else ""


def start_of(files: Files, path: str, size: int) -> bytes:
    """Empty unless it is a regular file: a pipe or a device could block."""
    try:
        place = files.on_disk(files.resolve(path))
        if f"{path}/".startswith(_PASSING) or not os.path.isfile(place):
            return b""
        with open(place, "rb") as file:
            return file.read(size)
    except (OSError, ValueError):
        return b""


def is_counters(path: str) -> bool:
    """Of coverage or of a profile."""
    return path.endswith((".gcda", ".profraw"))


def written_in_git(trace: Trace) -> list[str]:
    """Without the index, where git has only noted the files' times."""
    is_refresh = Program.GIT_EDITING not in trace.by_class
    found = (path for path in trace.written if "/.git" in path and "/.git/" in f"{path}/")
    return [path for path in found if not (is_refresh and path.endswith(("/index", "/index.lock")))]


def parsed(reads: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The fact and the path of each."""
    for read in reads:
        fact, _, path = ("content", "", read) if read.startswith("/") else read.partition(":")
        yield fact, path


def paths_read(reads: Iterable[str]) -> list[str]:
    """The paths whose content it relied on."""
    return [path for fact, path in parsed(reads) if fact == "content"]


def split(reads: ReadSet) -> tuple[ReadSet, Sequence[PathGroup]]:
    """Those of the depfile, and those of the trace."""
    if not reads or reads.groups[-1].paths[0].startswith("/"):
        return reads, ()
    count = sum(group.paths[0].startswith("/") for group in reads.groups)
    return ReadSet(reads.groups[:count]) if count else NOTHING, reads.groups[count:]


def is_visible(path: str, visible: tuple[str, ...]) -> bool:
    """`visible` has the folders that commands see, each with a final slash."""
    return f"{os.path.normpath(path) if '/..' in path else path}/".startswith(visible)


def machine_value(files: Files, visible: tuple[str, ...], fact: str, path: str) -> str:
    """Of a read outside the workspace. Empty if a command finds nothing there."""
    if not is_visible(path, visible) or (status := files.status(path)) == Status():
        return ""
    if fact == "names":
        return digest_text(*files.names(path))
    detail = files.digest(path) if fact == "content" else status.size if fact == "size" else ""
    return f"{status.link} {status.kind} {detail}"


def to_compare(files: Files, group: PathGroup, mounts: Sequence[str]) -> Contents:
    """What a worker and the coordinator must agree on, of a trace's reads. Their systems may differ.

    The worker's mirror is partial, so what it missed there is checked another way.
    """
    shared = (files.root, *host_view.ADDED, *(each for each in mounts if not host_view.is_visible(each, ())))

    def value(fact: str, path: str) -> str:
        if not host_view.within(os.path.normpath(path), shared):
            return ""
        if fact == Fact.CONTENT:
            return files.digest(path)
        is_looked_up = fact in (Fact.KIND, Fact.SIZE) and not files.locate(path)
        return "there" if is_looked_up and files.status(path).kind in (Kind.FILE, Kind.EXECUTABLE) else ""

    return Contents(group, [value(fact, path) for fact, path in parsed(group.paths)])
