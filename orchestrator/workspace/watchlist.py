"""Tells from a workspace's journal which steps a change could concern."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from orchestrator.workspace.index import Index, Reader, basename

_PAGE = 1024  # steps
_FEW = 4
_Subject = str | frozenset[str]


class Watchlist:
    """A step watches a path, a folder's files ("a/."), all below a folder ("a/"), or a base name anywhere."""

    def __init__(self, index: Index) -> None:
        self.news = Reader(index).news
        # For a page of steps, each subject's watchers as bits. Thousands of compiles watch one header.
        self._pages: dict[int, dict[_Subject, int]] = defaultdict(dict)
        self._sets: set[frozenset[str]] = set()
        self._sets_with: dict[str, list[frozenset[str]]] = defaultdict(list)

    def __getstate__(self) -> dict[str, object]:
        """Whoever unpickles it gives it `news` again."""
        return {name: value for name, value in vars(self).items() if name != "news"}

    def add(self, step: int, subjects: Iterable[str], shared: Iterable[frozenset[str]] = ()) -> None:
        """`shared` has sets of subjects that other steps watch too. Each costs as one."""
        own: list[_Subject] = list(subjects)
        for names in shared:
            if len(names) <= _FEW:
                own += names
                continue
            own.append(names)
            if names not in self._sets:
                self._sets.add(names)
                for name in names:
                    self._sets_with[name].append(names)
        page, bit = self._pages[step // _PAGE], 1 << step % _PAGE
        for subject in own:
            page[subject] = page.get(subject, 0) | bit

    def watchers(self, paths: Iterable[str]) -> set[int]:
        """They must be added again before the next change can reach them."""
        subjects: set[str] = set()
        for path in paths:
            subjects.update((path, basename(path), f"{path.rpartition('/')[0]}/."))
            while path and f"{path}/" not in subjects:
                subjects.add(f"{path}/")
                path = path.rpartition("/")[0]
        sets = {names for subject in subjects for names in self._sets_with.get(subject, ())}
        found: set[int] = set()
        for number, page in self._pages.items():
            bits = 0
            for subject in page.keys() & subjects | page.keys() & sets:
                bits |= page.pop(subject)
            found.update(_positions(bits, number * _PAGE))
        return found


def _positions(bits: int, first: int) -> Iterator[int]:
    while bits:
        yield first + (highest := bits.bit_length() - 1)
        bits ^= 1 << highest
