"""Observations: the facts about paths that a command relied on. Its result holds wherever they all do."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import PathGroup


class Fact(StrEnum):
    """What a command may have learned of a path."""

    KIND = "kind"  # whether it is there, and is a file, a program, a folder or a symlink to some target
    SIZE = "size"  # that, its size and, for a file of the checkout, its mtime
    CONTENT = "content"  # that, and its bytes
    NAMES = "names"  # in a folder
    TREE = "tree"  # all below a folder of the checkout, which the command renamed
    ORDER = "order"  # how its mtime ranks among those that make compared
    PROGRAM = "program"  # For a bare name: the content of the first such file on PATH.
    GIT = "git"  # For no path: the repositories' refs, index and dirty state. For a repository: its refs.
    ANSWER = "answer"  # For a git command in place of a path: its status and what it prints.
    APPEND = "append"  # It only added to the file, and so relied on nothing.
    # A compile's search could end here. Its other candidates are absent, or among the reads.
    PRESENT = "present"
    SAME_FILE = "same file"  # To `#pragma once`, it is the file that the value names.


@dataclass(frozen=True)
class Search:
    """Where a compile's command says to look, and for what."""

    folders: tuple[str, ...]
    start: str  # its working folder
    source: str
    forced: tuple[str, ...] = ()  # by `-include`
    defines: tuple[str, ...] = ()
    merges_twins: bool = True  # clang's `#pragma once` goes by the inode, and not by content and time.


class Observation(NamedTuple):
    path: str
    fact: Fact
    value: str = ""


class Contents:
    """The value of each read of one group."""

    __slots__ = ("__weakref__", "checksums", "digest", "group")

    def __init__(self, group: PathGroup, values: Sequence[str]) -> None:
        self.group = group
        self.digest = digest_text(group.digest, *values)
        # Enough to tell which path differs, at a sixteenth of the size.
        self.checksums = struct.pack(f"<{len(values)}I", *map(checksum, values))


@dataclass(frozen=True)
class Observed:
    contents: Sequence[Contents] = ()  # of what it read
    found: Sequence[Observation] = ()  # by its searches
    names: Sequence[frozenset[str]] = ()  # the base names of files whose coming or going could matter
    clock: frozenset[str] = frozenset()  # the macros of the clock that its text mentions
    hides_a_name: bool = False  # It may have looked for a file that its text does not spell out.
    embeds: bool = False  # Its text mentions `.incbin` or the like.
    is_unsure: bool = False  # One of its files was being written.

    @cached_property
    def digest(self) -> str:
        return digest_text(digest_of(self.contents), *chain.from_iterable(self.found))


def digest_of(contents: Sequence[Contents]) -> str:
    return digest_text(*[each.digest for each in contents])


def checksums_of(contents: Sequence[Contents]) -> bytes:
    return b"".join([each.checksums for each in contents])


def checksum(value: str) -> int:
    """0 for an empty value."""
    return zlib.crc32(os.fsencode(value))


def differing(
    groups: Sequence[PathGroup], checksums: bytes, other_groups: Sequence[PathGroup], other_checksums: bytes
) -> tuple[dict[str, int], dict[str, int]]:
    """Each side's checksums by path, less the groups on which the two agree."""
    one, other = dict(_slices(groups, checksums)), dict(_slices(other_groups, other_checksums))

    def own(side: Sequence[PathGroup], slices: dict[str, bytes]) -> dict[str, int]:
        return {
            path: number
            for group in side
            if one.get(group.digest) != other.get(group.digest)
            for path, (number,) in zip(
                group.paths, struct.iter_unpack("<I", slices[group.digest]), strict=False
            )
        }

    return own(groups, one), own(other_groups, other)


def _slices(groups: Sequence[PathGroup], checksums: bytes) -> Iterator[tuple[str, bytes]]:
    end = 0
    for group in groups:
        start, end = end, end + 4 * len(group.paths)
        yield group.digest, checksums[start:end]
