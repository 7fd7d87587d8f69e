"""The files in a compiler's own folders that a compile could have meant. Two machines must agree on them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from orchestrator.action.observations import Contents
from orchestrator.compilers import lexical
from orchestrator.compilers.lexical import Scanner
from orchestrator.sandbox.files import Files


class _Names:
    """Those that a group of headers has, and those in its text."""

    def __init__(
        self, files: Files, scanner: Scanner, paths: Sequence[str], digest_at: Callable[[str], str]
    ) -> None:
        marks = scanner.marks_of_all(files, paths, list(map(digest_at, paths)))
        self.is_settled = not any(each.is_unsure for each in marks)
        self.has_files = bool(marks)
        self.own = tuple(map(_base, paths))
        self.includes: dict[str, list[str]] = defaultdict(list)  # by their first part
        for name in set[str]().union(*[each.includes for each in marks]):
            self.includes[name.partition("/")[0]].append(name)
        self.probes = tuple(set[str]().union(*[each.probes for each in marks]))
        self.mentions = tuple(set[str]().union(*[each.mentions for each in marks]))
        self.computes_probe = any(each.computes_probe for each in marks)


class SystemHeaders:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._known: WeakKeyDictionary[Contents, _Names] = WeakKeyDictionary()

    def of(
        self,
        files: Files,
        contents: Sequence[Contents],
        digest_at: Callable[[str], str],
        folders: Sequence[str],
    ) -> tuple[str, ...]:
        groups = []
        for each in contents:
            groups.append(
                group := self._known.get(each) or _Names(files, self._scanner, each.group.paths, digest_at)
            )
            if group.is_settled:
                self._known[each] = group
        listed, included = files.names_in(folders), set[str]()
        for group in groups:
            for start in group.includes if listed is None else listed.intersection(group.includes):
                included.update(group.includes[start])
        read = set(map(_base, included)).intersection(name for group in groups for name in group.own)
        names = {name for name in included if _base(name) in read}
        names.update(*[group.probes for group in groups])
        if any(group.computes_probe for group in groups):
            names.update(*[group.mentions for group in groups])
        if any(group.has_files for group in groups):
            names.add(lexical.PREDEFINED)
        return tuple(files.files_in(folders, names))


def _base(path: str) -> str:
    return path.rpartition("/")[2]
