"""Tells from a workspace's journal which steps a change could concern."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from orchestrator.workspace.index import Index, basename, is_private

_PAGE = 1024  # steps


class Watchlist:
    """A step watches a path, a folder's files ("a/."), all below a folder ("a/"), or a base name anywhere."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._position = index.position
        self._links = {path: index.entries[path].content for path in index.symlinks}
        # For a page of steps, each subject's watchers as bits. Thousands of compiles watch one header.
        self._pages: dict[int, dict[str, int]] = defaultdict(dict)

    def add(self, step: int, subjects: Iterable[str]) -> None:
        page, bit = self._pages[step // _PAGE], 1 << step % _PAGE
        for subject in subjects:
            page[subject] = page.get(subject, 0) | bit

    def watchers(self, paths: Iterable[str]) -> set[int]:
        """They must be added again before the next change can reach them."""
        subjects: set[str] = set()
        for path in paths:
            subjects.update((path, basename(path), f"{path.rpartition('/')[0]}/."))
            while path and f"{path}/" not in subjects:
                subjects.add(f"{path}/")
                path = path.rpartition("/")[0]
        found: set[int] = set()
        for number, page in self._pages.items():
            bits = 0
            for subject in page.keys() & subjects:
                bits |= page.pop(subject)
            found.update(_positions(bits, number * _PAGE))
        return found

    def news(self) -> list[str] | None:
        """The paths that have changed since the last call. None if any path may now lead elsewhere."""
        index, is_rerouted = self._index, False
        changed, self._position = list(index.changes_after(self._position)), index.position
        for path in changed:
            before = self._links.pop(path, None)
            if path in index.symlinks:
                self._links[path] = index.entries[path].content
            # A library's other names appear all through a build, and nothing lies behind them.
            is_rerouted |= before != self._links.get(path) and not (before is None and is_private(path))
        return None if is_rerouted else changed


def _positions(bits: int, first: int) -> Iterator[int]:
    while bits:
        yield first + (highest := bits.bit_length() - 1)
        bits ^= 1 << highest
