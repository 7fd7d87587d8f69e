"""A tree of files by name, and the blob that describes one."""

import json
import stat
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from orchestrator.errors import UsageError
from orchestrator.store.digests import DIGEST, digest_bytes

FORMAT = 1
_ENTRIES = b'"entries": '
MAX_SYMLINKS = 40  # on one path, as in Linux
MAX_ENTRIES = 2_000_000
MAX_FILE_BYTES = 16 << 30
HEADER_SUFFIXES = (
    *(".h", ".H", ".hh", ".hp", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".ixx"),
    *(".icc", ".tcc", ".tpp", ".txx", ".def"),
)


class Kind(StrEnum):
    FILE = "file"
    EXECUTABLE = "executable"
    SYMLINK = "symlink"
    FOLDER = "folder"

    @classmethod
    def of_file(cls, mode: int) -> "Kind":
        return cls.EXECUTABLE if mode & stat.S_IXUSR else cls.FILE


class Entry(NamedTuple):
    kind: Kind
    content: str = ""  # a file's digest or a symlink's target
    size: int = 0

    @property
    def is_file(self) -> bool:
        return self.kind is Kind.FILE or self.kind is Kind.EXECUTABLE


FOLDER = Entry(Kind.FOLDER)
Entries = dict[str, Entry]  # by path


def as_entries(rows: Mapping[str, Sequence[Any]]) -> Entries:
    """From what JSON made of them."""
    return {path: Entry(Kind(kind), *rest) for path, (kind, *rest) in rows.items()}


def is_utf8(text: str) -> bool:
    """A file's name or a variable's value may not be, and then protobuf cannot carry it."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def is_plain(path: str) -> bool:
    """Whether it names something below a folder, and in only one way."""
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def encode_row(path: str, entry: Entry) -> bytes:
    """An entry as it stands in a tree's blob. A client keeps these, so an edit encodes only one."""
    return json.dumps([path, *entry]).encode()


def digest_in(row: bytes) -> str:
    """For a file's row."""
    return row.rsplit(b'"', 2)[1].decode()


def join_rows(rows: Mapping[str, bytes], times: Mapping[str, int]) -> bytes:
    paths = sorted(rows)
    listed = json.dumps([times.get(path, 0) for path in paths]).encode()
    return b'{"times": %s, %s[%s], "format": %d}' % (
        listed,
        _ENTRIES,
        b", ".join([rows[path] for path in paths]),
        FORMAT,
    )


@dataclass(frozen=True)
class Tree:
    """Every folder is an entry too. Paths are relative and use `/`."""

    entries: dict[str, Entry] = field(default_factory=dict)
    # The files' mtimes, in nanoseconds. make compares them, and so does GCC's `#pragma once`.
    times: dict[str, int] = field(default_factory=dict)
    digest: str = field(default="", compare=False)  # of its entries: every checkout of the same files has it

    def new_since(self, other: "Tree") -> dict[str, Entry]:
        return {path: entry for path, entry in self.entries.items() if other.entries.get(path) != entry}

    @classmethod
    def decode(cls, data: bytes, like: "Tree | None" = None) -> "Tree":
        """Read a tree that a client sent. No path in the result leaves the root, even through a symlink.

        `like` is one that was decoded before: the entries that the two share need no second check.
        """
        known = like.entries if like else {}
        try:
            document = json.loads(data)
            if document["format"] != FORMAT:
                raise ValueError(f"its format is {document['format']}, not {FORMAT}")
            if len(document["entries"]) > MAX_ENTRIES:
                raise ValueError(f"it has more than {MAX_ENTRIES:,} entries")
            entries = {
                path: known[path]
                if known.get(path) == (kind, content, size)
                else Entry(Kind(kind), str(content), int(size))
                for path, kind, content, size in sorted(document["entries"])
            }
            has_its_folders = all(entries.get(path) == FOLDER for path, old in known.items() if old == FOLDER)
            for path, entry in entries.items():
                if not has_its_folders or entry is not known.get(path):
                    _check(path, entry, entries)
            digest = digest_bytes(data[max(0, data.find(_ENTRIES)) :])
            times = zip(document["entries"], document.get("times", ()), strict=False)
            return cls(entries, {row[0]: int(time) for row, time in times if time}, digest)
        except (OverflowError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(
                f"the uploaded tree is malformed: {error}", "See protos/ for its form."
            ) from error


def _check(path: str, entry: Entry, entries: dict[str, Entry]) -> None:
    parent, slash, name = path.rpartition("/")
    path.encode()
    if name in ("", ".", "..", ".git") or "\0" in path or (slash and entries.get(parent) != FOLDER):
        raise ValueError(f"{path!r} is not a plain path inside a listed folder")
    if entry.is_file and not DIGEST.fullmatch(entry.content):
        raise ValueError(f"{path!r} has no digest")


def without(entries: Mapping[str, Entry], hidden: Collection[str]) -> Mapping[str, Entry]:
    """Less those paths, and all below them."""
    if not hidden:
        return entries
    gone, folders = set(hidden), tuple(f"{path}/" for path in hidden if entries.get(path) == FOLDER)
    return {
        path: entry for path, entry in entries.items() if path not in gone and not path.startswith(folders)
    }
