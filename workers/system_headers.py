"""The files in a compiler's own folders that a compile could have meant. Two machines must agree on them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from orchestrator.action.observations import Contents
from orchestrator.compilers import lexical
from orchestrator.compilers.lexical import Scanner
from orchestrator.sandbox.files import Files

_MOST_LISTINGS = 8


class _Names(NamedTuple):
    """Those of a group's own files, and those in its text that the folders could hold."""

    own: frozenset[str]
    includes: tuple[str, ...]
    probes: tuple[str, ...]
    mentions: tuple[str, ...]
    computes_probe: bool
    has_files: bool


class SystemHeaders:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        # By the names that lie right in the folders, if those are known.
        self._known: dict[frozenset[str] | None, WeakKeyDictionary[Contents, _Names]] = {}

    def of(self, files: Files, contents: Sequence[Contents], folders: Sequence[str]) -> tuple[str, ...]:
        listed = files.names_in(folders)
        if len(self._known) > _MOST_LISTINGS:
            self._known.clear()
        known = self._known.setdefault(None if listed is None else frozenset(listed), WeakKeyDictionary())
        groups = []
        for each in contents:
            if not (names := known.get(each)):
                paths = each.group.paths
                marks = self._scanner.marks_of_all(files, paths, files.digests(paths))
                names = _names(paths, marks, listed)
                if not any(text.is_unsure for text in marks):
                    known[each] = names
            groups.append(names)
        included = {name: _base(name) for name in set[str]().union(*[group.includes for group in groups])}
        bases = set(included.values())
        read = set[str]().union(*[bases & group.own for group in groups])
        meant = {name for name, base in included.items() if base in read}
        meant.update(*[group.probes for group in groups])
        if any(group.computes_probe for group in groups):
            meant.update(*[group.mentions for group in groups])
        if any(group.has_files for group in groups):
            meant.add(lexical.PREDEFINED)
        return tuple(files.files_in(folders, meant))


def _names(paths: Sequence[str], marks: Sequence[lexical.Marks], listed: set[str] | None) -> _Names:
    def possible(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
        names = set[str]().union(*lists)
        return tuple(name for name in names if listed is None or name.partition("/")[0] in listed)

    return _Names(
        frozenset(map(_base, paths)),
        possible(each.includes for each in marks),
        possible(each.probes for each in marks),
        possible(each.mentions for each in marks),
        any(each.computes_probe for each in marks),
        bool(marks),
    )


def _base(path: str) -> str:
    return path.rpartition("/")[2]
