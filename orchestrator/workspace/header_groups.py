"""A group of a compile's reads as the files are now, and what the names in their text could mean."""

from collections.abc import Iterable

from orchestrator.action.observations import Contents
from orchestrator.compilers import lexical
from orchestrator.store.read_sets import PathGroup
from orchestrator.workspace.headers import Folders, Header, Headers, Spellings, Text, folder_of
from orchestrator.workspace.index import Index, basename

InSystem = tuple[tuple[Spellings, ...], tuple[Spellings, ...]]
_NO_NAMES: frozenset[str] = frozenset()


class HeaderSet:
    """Only a header with a rival can tell two states apart, and ever more are known to have one."""

    __slots__ = ("_counted", "_rivals", "headers")

    def __init__(self, headers: Iterable[Header]) -> None:
        self.headers = tuple(headers)
        self._counted = 0
        self._rivals: tuple[Header, ...] = ()

    def among(self, rivals: set[Header]) -> tuple[Header, ...]:
        if self._counted != len(rivals):
            self._counted, self._rivals = len(rivals), tuple(rivals.intersection(self.headers))
        return self._rivals


class HeaderGroup:
    """It works each answer out once."""

    def __init__(self, headers: Headers, index: Index, paths: PathGroup) -> None:
        self._headers = headers
        self._index = index
        self.reads = HeaderSet(map(headers.at, paths.paths))
        read = self.reads.headers
        self.contents = Contents(paths, [header.digest for header in read])
        self.names = frozenset(header.name for header in read)
        # The base names that symlinks among the reads lead to.
        self.targets = tuple({basename(header.place) for header in read if header.place} - self.names)
        self._marks = [
            headers.scanner.marks_of(headers.files, path, header.digest) if header.digest else lexical.EMPTY
            for path, header in zip(paths.paths, read, strict=True)
        ]
        self._has_stamps = any(marks.stamps for marks in self._marks)
        self._unstamped: dict[tuple[str, ...], Contents] = {}
        self.unusual = tuple(text for text in self._texts() if text[1].is_unusual)
        self.is_settled = not any(marks.is_unsure for _, marks in self.unusual)
        self.may_probe = any(marks.probes or marks.mentions for marks in self._marks)
        self._probed_names = [
            frozenset(map(basename, self._probes(any_mention))) or _NO_NAMES for any_mention in (False, True)
        ]
        self._included: dict[tuple[Folders, Folders], HeaderSet] = {}
        self._probed: dict[tuple[Folders, bool], tuple[tuple[Header, ...], tuple[str, ...]]] = {}
        self._beside: dict[frozenset[str], tuple[Header, ...]] = {}
        self._in_system: dict[tuple[Folders, bool], InSystem] = {}

    def forget(self, includes: bool) -> None:
        self._probed.clear()
        if includes:
            for remembered in (self._included, self._beside, self._in_system):
                remembered.clear()

    def contents_without(self, unused: tuple[str, ...]) -> Contents:
        """The same whatever strings those stamps hold."""
        if not (unused and self._has_stamps):
            return self.contents
        if not (known := self._unstamped.get(unused)):
            values = [
                marks.stamps.digest_without(unused) if marks.stamps else header.digest
                for header, marks in zip(self.reads.headers, self._marks, strict=True)
            ]
            known = self._unstamped[unused] = Contents(self.contents.group, values)
        return known

    def included(self, search: Folders, computing: Folders) -> HeaderSet:
        if not (known := self._included.get((search, computing))):
            each = self._headers.included(search, computing, self._texts())
            known = self._included[search, computing] = HeaderSet(set[Header]().union(*each))
        return known

    def probed_names(self, any_mention: bool) -> frozenset[str]:
        return self._probed_names[any_mention]

    def probed(self, search: Folders, any_mention: bool) -> tuple[tuple[Header, ...], tuple[str, ...]]:
        """What its probes could find, and those whose base name any file of the workspace has."""
        if not (known := self._probed.get((search, any_mention))):
            names = self._probes(any_mention)
            found = self._headers.find(search, names)
            for path, marks in self._texts():
                if marks.probes:
                    found |= self._headers.find((folder_of(path),), marks.probes)
            present = (name for name in names if self._index.names.get(basename(name)))
            known = self._probed[search, any_mention] = (tuple(found), tuple(present))
        return known

    def beside(self, names: frozenset[str]) -> tuple[Header, ...]:
        if (known := self._beside.get(names)) is None:
            folders = set(map(folder_of, self.contents.group.paths))
            found = (header for folder in folders for header in self._headers.find((folder,), names))
            known = self._beside[names] = tuple(found)
        return known

    def in_system(self, folders: Folders, any_mention: bool) -> InSystem:
        """What its includes could mean there, and what its probes could."""
        if not (known := self._in_system.get((folders, any_mention))):
            known = self._in_system[folders, any_mention] = (
                self._headers.spelled(folders, self._includes()),
                self._headers.spelled(folders, self._probes(any_mention)),
            )
        return known

    def _texts(self) -> Iterable[Text]:
        return zip(self.contents.group.paths, self._marks, strict=True)

    def _includes(self) -> set[str]:
        return set[str]().union(*[marks.includes for marks in self._marks])

    def _probes(self, any_mention: bool) -> set[str]:
        """With `any_mention`, a macro gives some probe its name."""
        if not self.may_probe:
            return set()
        mentions = [marks.mentions for marks in self._marks] if any_mention else []
        return set[str]().union(*[marks.probes for marks in self._marks], *mentions)
