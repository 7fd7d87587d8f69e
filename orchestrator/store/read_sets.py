"""The paths that a step read, in groups that steps share.

A compile of a framework reads thousands of headers, nearly all of which the next one reads too. So whatever
is sent, stored or worked out for them is done once for each group, and a step only joins its groups.
"""

import os
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise

import zstandard

from orchestrator.store.digests import digest_text

_USUAL_PATHS = 64  # in a group


def pack_paths(paths: Iterable[str]) -> bytes:
    return zstandard.compress(os.fsencode("\0".join(paths)), 1)


def unpack_paths(packed: bytes) -> list[str]:
    return os.fsdecode(zstandard.decompress(packed)).split("\0")


class PathGroup:
    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = tuple(paths)
        self.digest = digest_text(*self.paths)

    @cached_property
    def packed(self) -> bytes:
        return pack_paths(self.paths)

    @classmethod
    def unpack(cls, packed: bytes) -> "PathGroup":
        group = cls(map(sys.intern, unpack_paths(packed)))
        group.packed = packed
        return group


class ReadSet(Collection[str]):
    """The first group is the step's own: for a compile, its source.

    `unused` names the stamps in a compile's headers whose strings it did not rely on.
    """

    __slots__ = ("digest", "groups", "unused")

    def __init__(self, groups: Iterable[PathGroup], unused: Iterable[str] = ()) -> None:
        self.groups = tuple(groups)
        self.unused = tuple(unused)
        self.digest = digest_text(*[group.digest for group in self.groups], *self.unused)

    @classmethod
    def of(cls, paths: Sequence[str], group: Callable[[tuple[str, ...]], PathGroup] = PathGroup) -> "ReadSet":
        """The names alone decide where a group ends, so one more path changes only its own group."""
        rest = sorted(set(paths).difference(paths[:1]))
        checksums = map(zlib.crc32, os.fsencode("\0".join(rest)).split(b"\0"))
        ends = {end for end, each in enumerate(checksums, 1) if not each % _USUAL_PATHS}
        runs = (rest[start:end] for start, end in pairwise(sorted({0, *ends, len(rest)})))
        groups = chain([tuple(paths[:1])], chain.from_iterable(map(_by_top_folder, filter(None, runs))))
        return cls(map(group, filter(None, groups)))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(group.paths for group in self.groups)

    def __len__(self) -> int:
        return sum(len(group.paths) for group in self.groups)

    def __contains__(self, path: object) -> bool:
        return any(path in group.paths for group in self.groups)

    def __bool__(self) -> bool:
        return bool(self.groups)


NOTHING = ReadSet(())


def _by_top_folder(run: list[str]) -> Iterator[tuple[str, ...]]:
    """The system's headers are the same for sources that share none of the project's."""
    while run:
        top = run[0][: run[0].find("/", 1) + 1] or run[0][:1]
        end = len(run) if run[-1].startswith(top) else sum(path.startswith(top) for path in run)
        yield tuple(run[:end])
        run = run[end:]
