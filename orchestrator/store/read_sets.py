"""The paths that a step read, in groups that steps share.

A compile of a framework reads thousands of headers, nearly all of which the next one reads too. So whatever
is sent, stored or worked out for them is done once for each group, and a step only joins its groups.
"""

import os
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import zstandard

from orchestrator.store.digests import digest_text

_USUAL_PATHS = 64  # in a group


class PathGroup:
    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = tuple(paths)
        self.digest = digest_text(*self.paths)

    @cached_property
    def packed(self) -> bytes:
        return zstandard.compress(os.fsencode("\0".join(self.paths)), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> "PathGroup":
        group = cls(map(sys.intern, os.fsdecode(zstandard.decompress(packed)).split("\0")))
        group.packed = packed
        return group


class ReadSet(Collection[str]):
    """The first group is the step's own: for a compile, its source."""

    __slots__ = ("digest", "groups")

    def __init__(self, groups: Iterable[PathGroup]) -> None:
        self.groups = tuple(groups)
        self.digest = digest_text(*[group.digest for group in self.groups])

    @classmethod
    def of(cls, paths: Sequence[str]) -> "ReadSet":
        """The names alone decide where a group ends, so one more path changes only its own group."""
        groups, current = [list(paths[:1])], list[str]()
        for path in sorted(set(paths).difference(paths[:1])):
            if current and not path.startswith(_top_folder(current[0])):
                current = []
            if not current:
                groups.append(current)
            current.append(path)
            if not zlib.crc32(os.fsencode(path)) % _USUAL_PATHS:
                current = []
        return cls(map(PathGroup, filter(None, groups)))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(group.paths for group in self.groups)

    def __len__(self) -> int:
        return sum(len(group.paths) for group in self.groups)

    def __contains__(self, path: object) -> bool:
        return any(path in group.paths for group in self.groups)

    def __bool__(self) -> bool:
        return bool(self.groups)


NOTHING = ReadSet(())


def _top_folder(path: str) -> str:
    """The system's headers are the same for sources that share none of the project's."""
    return path[: path.find("/", 1) + 1]
