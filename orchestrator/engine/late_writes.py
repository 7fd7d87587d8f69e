"""Finds the pure steps whose files a generator changed after their verdict, in no declared order."""

from bisect import bisect
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from operator import itemgetter

from orchestrator.ninja.model import Step
from orchestrator.rules.manifest import Manifest
from orchestrator.workspace.index import Index, basename

Names = Sequence[frozenset[str]]


class _Late:
    """What some generators changed."""

    def __init__(self, index: Index, paths: set[str]) -> None:
        self.paths = paths
        self._is_far_from = cache(frozenset(map(basename, paths)).isdisjoint)
        # Such a path may be, or have been, the way to a file of any name.
        self._has_ways = any(path not in index.entries or index.is_public_symlink(path) for path in paths)

    def may_concern(self, names: Names) -> bool:
        return self._has_ways or not names or not all(map(self._is_far_from, names))


class LateWrites:
    """Serves one pass over a graph."""

    def __init__(self, index: Index, manifest: Manifest) -> None:
        self._index = index
        self._manifest = manifest
        self._checked: dict[
            int, tuple[int, Names]
        ] = {}  # pure steps, and the journal position of their verdict
        self._generated: list[tuple[int, int, Sequence[str]]] = []  # the position, the step and its paths

    def checked(self, step: Step, position: int, names: Names = ()) -> None:
        """`names` has the base names that could concern it, if those are known."""
        self._checked[step.index] = (position, names)

    def generated(self, step: Step, paths: Sequence[str]) -> None:
        if paths:
            self._generated.append((self._index.position, step.index, paths))

    def suspects(self, dirty: Container[int]) -> Iterator[tuple[Step, set[str]]]:
        """Judged by names alone, which spares most steps their key. Each comes with what has changed."""
        late_of = lru_cache(maxsize=16)(self._late_of)  # Steps come in the order of their checks.
        for step, (position, names) in self._checked.items():
            if step in dirty:
                later = range(bisect(self._generated, position, key=itemgetter(0)), len(self._generated))
                unordered = tuple(
                    at for at in later if not self._manifest.follows(self._generated[at][1], step)
                )
                if unordered and (late := late_of(unordered)).may_concern(names):
                    yield self._manifest.steps[step], late.paths

    def _late_of(self, numbers: Iterable[int]) -> _Late:
        return _Late(self._index, {path for at in numbers for path in self._generated[at][2]})
