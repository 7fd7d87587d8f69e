"""The files that compiles read or could find, and which folders of a search path hold a name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from orchestrator.compilers.lexical import Marks, Scanner
from orchestrator.sandbox.files import Files
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace.index import Index, Reader, basename

_SECOND = 1_000_000_000
Folders = tuple[str, ...]
Text = tuple[str, Marks]  # The path is spelled as the compiler did, since it looks beside that.
_State = (
    tuple[Entry, int, str, bool] | None
)  # of a place: also its mtime, its owner and whether it is private


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


@dataclass(eq=False, slots=True)
class Header:
    """One file, however a path spells it. Through a symlink it is another, since the link may change."""

    path: str
    name: str
    place: str  # empty if it is outside the workspace
    digest: str = ""
    # GCC's `#pragma once` takes files for one if they agree in content and in the second of their mtime.
    likeness: tuple[str, int] | None = None


@dataclass(eq=False, slots=True)
class Spellings:
    """The files that one name could mean on one search path."""

    base_name: str
    paths: list[str]


@dataclass(eq=False, slots=True)
class _SearchPath:
    holders: dict[str, tuple[Header, ...]] = field(default_factory=dict)  # by name
    having: dict[str, Folders] = field(default_factory=dict)  # the folders with a given subfolder
    spellings: dict[str, Spellings | None] = field(default_factory=dict)  # by name


@dataclass(frozen=True)
class News:
    """What is no longer as it was when it was looked at."""

    edited: list[Header]
    changed: list[str]  # all paths of the workspace that have changed, looked at or not
    searches: bool  # some search would now end otherwise


class Headers:
    """Remembers every answer, with the state of each path that it rests on."""

    def __init__(self, index: Index, files: Files, scanner: Scanner) -> None:
        self.files = files
        self.scanner = scanner
        self.rivals: set[Header] = set()  # those that share their base name or their likeness with another
        self.edition = 0  # It counts the changes to any answer.
        self.twins: set[Header] = set()  # those that have shared their likeness
        self._index = index
        self._journal = Reader(index)
        self._inside: dict[str, _State] = {}
        self._outside: dict[str, Entry | None] = {}
        # How many of `_outside` each build has seen for itself, since it last forgot the machine.
        self._confirmed: WeakKeyDictionary[Files, tuple[int, int]] = WeakKeyDictionary()
        self._by_path: dict[str, Header] = {}
        self._by_identity: dict[object, Header] = {}
        self._by_place: dict[str, tuple[Header, ...]] = {}
        self._by_name: dict[str, Header] = {}  # the first of each
        self._by_likeness: dict[tuple[str, int], Header] = {}
        self._searches: dict[Folders, _SearchPath] = defaultdict(_SearchPath)
        # By search path and the folders of computed includes, then by path.
        self._included: dict[tuple[Folders, Folders], dict[str, tuple[Marks, tuple[Header, ...]]]] = {}
        self._name_sets: dict[frozenset[str], frozenset[str]] = {}
        self._found: dict[str, dict[str, Header | None]] = defaultdict(dict)  # by folder, then by name

    def unconfirmed(self, files: Files) -> list[str]:
        """The paths outside the workspace that this build has yet to look at."""
        forgettings, count = self._confirmed.get(files, (0, 0))
        count = count if forgettings == files.forgettings else 0
        return list(islice(self._outside, count, None)) if count < len(self._outside) else []

    def news(self, files: Files) -> News | None:
        """Goes on with `files`. None if any path may now lead elsewhere, or the machine has changed."""
        changed = self._journal.news()
        if changed is None or any(
            files.entry(path) != self._outside[path] for path in self.unconfirmed(files)
        ):
            return None
        self.files, self._confirmed[files] = files, (files.forgettings, len(self._outside))
        edited, searches = list[Header](), False
        for place in filter(self._inside.__contains__, changed):
            if (before := self._inside[place]) != (now := self._state(place)):
                self._inside[place] = now
                searches |= _kind(before) != _kind(now)
                edited += map(self._describe, self._by_place.get(place, ()))
        self.edition += bool(searches or edited)
        if searches:
            self._searches.clear()
            self._found.clear()
            self._included.clear()
        return News(edited, changed, searches)

    def rests_on(self, place: str) -> bool:
        return place in self._inside

    def knows(self, path: str) -> bool:
        return path in self._by_path

    def interned(self, names: frozenset[str]) -> frozenset[str]:
        """As a key, the very same set needs no comparing."""
        return self._name_sets.setdefault(names, names)

    def at(self, path: str) -> Header:
        if not (header := self._by_path.get(path)):
            entry, place = self._look(path)
            plain = posixpath.normpath(path)
            if place:
                identity: object = place if self.files.relative(plain) == place else (path,)
            else:  # After a symlink `..` may lead elsewhere than it seems to.
                identity = (plain, entry)
            if not (header := self._by_identity.get(identity)):
                header = Header(path if identity == (path,) else plain, basename(path), place)
                header.digest = entry.content if entry else ""
                self._by_identity[identity] = self._register(header)
            self._by_path[path] = header
        return header

    def find(self, folders: Folders, names: Iterable[str]) -> set[Header]:
        """Every file that one of the names could mean."""
        known, found = self._searches[folders].holders, set[Header]()
        for name in names:
            if (holders := known.get(name)) is None:
                if name.startswith("/"):
                    candidates = [self._in("", name[1:])]
                else:
                    candidates = [self._in(folder, name) for folder in self._having(folders, name)]
                holders = known[name] = tuple(filter(None, candidates))
            found.update(holders)
        return found

    def included(
        self, search: Folders, computing: Folders, texts: Iterable[Text]
    ) -> Iterator[tuple[Header, ...]]:
        """For each text, what its includes could mean.

        `computing` has the folders of the compile's computed includes, one of which may have led to the text.
        """
        known = self._included.setdefault((search, computing), {})
        for path, marks in texts:
            if not (row := known.get(path)) or row[0] is not marks:
                names, found = [*marks.includes], self.find((folder_of(path),), marks.quoted)
                if computing:
                    names += [path[len(each) + 1 :] for each in search if path.startswith(f"{each}/")]
                    found |= self.find(computing, names)
                row = known[path] = (marks, tuple(found | self.find(search, names)))
            yield row[1]

    def spelled(self, folders: Folders, names: Set[str]) -> tuple[Spellings, ...]:
        """For those of the names that mean any file."""
        known = self._searches[folders].spellings
        for name in [name for name in names if name not in known]:
            paths = [f"{folder}/{name}" for folder in self._having(folders, name) if self._in(folder, name)]
            known[name] = Spellings(basename(name), paths) if paths else None
        return tuple(filter(None, map(known.__getitem__, names)))

    def _having(self, folders: Folders, name: str) -> Folders:
        """Most folders lack the name's own subfolder, which one look shows for all names in it."""
        known, below = self._searches[folders].having, name.rpartition("/")[0]
        if below not in known:
            known[below] = tuple(each for each in folders if self._look(f"{each}/{below}")[0] == FOLDER)
        return known[below]

    def _in(self, folder: str, name: str) -> Header | None:
        """Targets have search paths of their own, but share most folders."""
        if name not in (known := self._found[folder]):
            entry, place = self._look(path := f"{folder}/{name}")
            is_header = entry and entry.is_file and place not in self._index.private
            known[name] = self.at(path) if is_header else None
        return known[name]

    def _look(self, path: str) -> tuple[Entry | None, str]:
        resolved = self.files.resolve(path)
        if place := self.files.relative(resolved):
            state = self._inside[place] = self._state(place)
            return state[0] if state else None, place
        entry = self._outside[resolved] = self.files.entry(resolved)
        return entry, ""

    def _state(self, place: str) -> _State:
        index = self._index
        if not (entry := index.entries.get(place)):
            return None
        if entry == FOLDER:
            return entry, 0, "", False
        return entry, index.mtimes[place], index.owners.get(place, ""), place in index.private

    def _register(self, header: Header) -> Header:
        if (first := self._by_name.setdefault(header.name, header)) is not header:
            self.rivals.update((first, header))
        if header.place:
            self._by_place[header.place] = (*self._by_place.get(header.place, ()), header)
            self._describe(header)
        return header

    def _describe(self, header: Header) -> Header:
        state = self._inside[header.place]
        header.digest = state[0].content if state else ""
        header.likeness = (header.digest, state[1] // _SECOND) if state and state[0].size else None
        if header.likeness and (first := self._by_likeness.setdefault(header.likeness, header)) is not header:
            self.twins.update((first, header))
            self.rivals.update((first, header))
        return header


def _kind(state: _State) -> tuple[bool, bool] | None:
    """What a search makes of a place."""
    return (state[0].is_file, state[3]) if state else None
