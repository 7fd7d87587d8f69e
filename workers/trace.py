"""Finds out what a command looked for in vain, since its mirror lacks most of the workspace."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_PREFIX = "trace"
_TEXT = r"((?:\\x[\da-f]{2})+)"
_NAMED = re.compile(rf'(?:<{_TEXT}>, )?"{_TEXT}"')  # a path, after the folder that it starts from
_DESCRIPTOR = re.compile(rf"\(\d+<{_TEXT}>")
_OPENED = re.compile(rf"^open.*?(O_\w+(?:\|\w+)*).* = \d+<{_TEXT}>")
_MAKES = re.compile(r"^(?:mkdir|creat|rename|link|symlink)|O_CREAT")
_MOST_FOLDERS = 256


@dataclass(frozen=True)
class Trace:
    """Paths are absolute."""

    missed: set[str]  # A listed folder ends with a slash.
    appended: set[str]  # the files that it only added to


def command(strace: str, folder: str, argv: Sequence[str]) -> list[str]:
    """With -D it ends when the command does, whatever that leaves running."""
    calls = "trace=%file,fchdir,getdents64"
    return [
        strace,
        "-D",
        "-ff",
        "-qq",
        "--seccomp-bpf",
        "-e",
        calls,
        "-y",
        "-xx",
        "-s0",
        "-o",
        f"{folder}/{_PREFIX}",
        *argv,
    ]


def read(folder: Path, start: str) -> Trace | None:
    """None if nothing was traced."""
    lines = [line for file in folder.glob(f"{_PREFIX}.*") for line in file.read_text("ascii").splitlines()]
    opens = [(found[2], set(found[1].split("|"))) for found in map(_OPENED.search, lines) if found]
    # Such a call succeeds with or without the file, but what follows may rest on its content.
    kept = {path for path, flags in opens if "O_CREAT" in flags and flags.isdisjoint(("O_TRUNC", "O_EXCL"))}
    used = {path for path, flags in opens if "O_TRUNC" in flags or not flags >= {"O_WRONLY", "O_APPEND"}}
    missed = _missed(lines, start) | set(map(_decoded, kept & used))
    return Trace(missed, set(map(_decoded, kept - used))) if lines else None


def _missed(lines: Sequence[str], start: str) -> set[str]:
    """The trace does not say where a process stood, so a relative path counts from every folder entered."""
    found, folders, entered = set[str](), {start}, list[str]()
    for line in lines:
        if line.startswith(("getdents", "fchdir")) and (opened := _DESCRIPTOR.search(line)):
            (found if line.startswith("getdents") else folders).add(f"{_decoded(opened[1])}/")
        elif "= -1 ENOENT" in line:
            for base, name in _NAMED.findall(line):
                path = os.path.join(_decoded(base), _decoded(name)).rstrip("/")
                found.update((path, os.path.dirname(path)) if _MAKES.search(line) else [path])
        elif line.startswith("chdir") and (named := _NAMED.search(line)):
            entered.append(_decoded(named[2]))
    for name in sorted(set(entered), key=os.path.isabs, reverse=True) * 2:
        if len(folders) < _MOST_FOLDERS:
            folders.update([os.path.normpath(os.path.join(each, name)) for each in folders])
    return {os.path.join(each, path) for path in found if path for each in folders}


def _decoded(text: str) -> str:
    return os.fsdecode(bytes.fromhex(text.replace("\\x", "")))
