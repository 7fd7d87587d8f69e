"""Tells from a workspace's journal which steps a change could concern."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable

from orchestrator.store.digests import digest_text
from orchestrator.workspace.index import Index, basename, is_private


class Watchlist:
    """A step watches a path, a folder's files ("a/."), all below a folder ("a/"), or a base name anywhere."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._position = index.position
        self._links = {path: index.entries[path].content for path in index.symlinks}
        self._watchers: dict[str, set[int]] = defaultdict(set)
        # Compiles come by the thousand with the same headers, and share one entry for each.
        self._numbers: dict[str, int] = {}
        self._groups: list[set[int]] = []
        self._groups_of: dict[str, array[int]] = defaultdict(lambda: array("I"))

    def add(self, step: int, own: Iterable[str], shared: Collection[str] = ()) -> None:
        for subject in own:
            self._watchers[subject].add(step)
        if shared:
            number = self._numbers.setdefault(digest_text(*shared), len(self._groups))
            if number == len(self._groups):
                self._groups.append(set())
                for subject in shared:
                    self._groups_of[subject].append(number)
            self._groups[number].add(step)

    def watchers(self, paths: Iterable[str]) -> set[int]:
        """They must be added again before the next change can reach them."""
        subjects: set[str] = set()
        for path in paths:
            subjects.update((path, basename(path), f"{path.rpartition('/')[0]}/."))
            while path and f"{path}/" not in subjects:
                subjects.add(f"{path}/")
                path = path.rpartition("/")[0]
        found: set[int] = set()
        for subject in subjects:
            found.update(self._watchers.pop(subject, ()))
            found.update(*map(self._groups.__getitem__, self._groups_of.get(subject, ())))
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
