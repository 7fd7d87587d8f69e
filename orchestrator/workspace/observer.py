"""What a compile relied on, from its depfile and its search path.

A depfile lists what was found, and a new file can change that. The compiler's failed look-ups are too many
to trace, so they are worked out from the text: once for each group of headers and search path.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from orchestrator.action.observations import Contents, Fact, Observation, Observed, Search
from orchestrator.compilers import lexical
from orchestrator.compilers.lexical import Marks, Scanner
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.read_sets import PathGroup, ReadSet
from orchestrator.store.tree import FOLDER
from orchestrator.workspace.header_groups import HeaderGroup
from orchestrator.workspace.headers import Folders, Header, Headers, Spellings, Text, folder_of
from orchestrator.workspace.index import Index, basename

_MOST_PATHS = 4_000_000  # in all groups that are remembered
_MOST_PASSING = 256
_FEW_PATHS = 32  # are not worth a thread
_STRETCH_SECONDS = 0.005  # of work, before the loop gets a turn


class _Computed(NamedTuple):
    """The folders of the files in which a macro gives the name. Such a search starts there."""

    includes: Folders
    probes: Folders


class Observer:
    """Serves all builds of a workspace, so a rebuild works out again only what has changed."""

    def __init__(self, index: Index, scanner: Scanner) -> None:
        self.scanner = scanner
        self._index = index
        self._headers: Headers | None = None
        self._groups: dict[str, HeaderGroup] = {}
        self._readers: dict[Header, list[str]] = defaultdict(list)  # the digests of their groups
        self._probed_names: dict[str, bool] = {}  # whether any file of the workspace has each
        self._kept: dict[tuple[str, Search], tuple[list[HeaderGroup], Observed]] = {}  # by their reads
        self._passing: dict[tuple[str, Search], None] = {}  # those kept only while a job's result is taken in
        self._paths = 0

    async def prepare(self, files: Files, reads: ReadSet, search: Search) -> None:
        """Does the slow part of `observe` ahead: the disk's in a thread, and the rest a little at a time."""
        if self._headers and len(unconfirmed := self._headers.unconfirmed(files)) > _FEW_PATHS:
            await in_thread(files.digests, unconfirmed)
        headers = self._refresh(files)
        if self._recall(reads, search):
            return
        unknown = (path for each in reads.groups if each.digest not in self._groups for path in each.paths)
        if len(unread := [path for path in unknown if not headers.knows(path)]) > _FEW_PATHS:
            await in_thread(lambda: self.scanner.marks_of_all(files, unread, files.digests(unread)))
        unusual: list[Text] = [(search.source, self.scanner.of_defines(search.defines))]
        await self._for_each(files, reads, lambda group: unusual.extend(group.unusual))
        computed = _computed(unusual)
        await self._for_each(files, reads, lambda group: group.included(search.folders, computed.includes))

    def headers(self, files: Files) -> Headers:
        """Good until the event loop's next turn."""
        return self._refresh(files)

    def contents(self, files: Files, reads: ReadSet) -> list[Contents]:
        headers = self._refresh(files)
        return [self._group(headers, each).contents for each in reads.groups]

    def observe(self, files: Files, reads: ReadSet, search: Search, keep: bool = False) -> Observed:
        """`keep` is for a compile that every build will ask about."""
        headers = self._refresh(files)
        if observed := self._recall(reads, search):
            if keep:
                self._passing.pop((reads.digest, search), None)
            return observed
        groups = [self._group(headers, each) for each in reads.groups]
        observed = self._observe(headers, groups, search, reads.unused)
        self._kept[reads.digest, search] = (groups, observed)
        if keep:
            self._paths += len(groups)
        else:
            self._passing[reads.digest, search] = None
            if len(self._passing) > _MOST_PASSING:
                del self._passing[oldest := next(iter(self._passing))]
                self._kept.pop(oldest, None)
        return observed

    def _recall(self, reads: ReadSet, search: Search) -> Observed | None:
        """An edit of a file that was read ends its group. `_refresh` sees to every other change."""
        groups, observed = self._kept.get((reads.digest, search), (None, None))
        return (
            observed
            if groups and groups == [self._groups.get(each.digest) for each in reads.groups]
            else None
        )

    def _observe(
        self, headers: Headers, groups: Sequence[HeaderGroup], search: Search, unused: tuple[str, ...]
    ) -> Observed:
        command = (search.source, self.scanner.of_defines(search.defines))
        unusual = [*(text for group in groups for text in group.unusual), command]
        computed = _computed(unusual)
        probed, names = self._probed(headers, groups, search, command[1], computed.probes)
        shadows, same = self._rivals(headers, groups, search, computed.includes)
        found = [Observation(header.path, Fact.PRESENT) for header in probed | shadows]
        found += (Observation(one.path, Fact.SAME_FILE, other.path) for one, other in same)
        all_marks = [marks for _, marks in unusual]
        others = {header.name for header, _ in same}
        others.update(basename(header.place) for header in (*probed, *shadows) if header.place)
        others.update(*[group.targets for group in groups if group.targets])
        return Observed(
            [group.contents_without(unused) for group in groups],
            sorted(found),
            [*[group.names for group in groups], *names, frozenset(others)],
            frozenset[str]().union(*[marks.clock for marks in all_marks]),
            lexical.hides_a_name(all_marks),
            any(marks.embeds_any for marks in all_marks),
            any(marks.is_unsure for marks in all_marks),
        )

    def system_headers(self, files: Files, reads: ReadSet, folders: Folders) -> set[str]:
        """What a worker finds that has the same files."""
        headers = self._refresh(files)
        groups = [self._group(headers, each) for each in reads.groups]
        any_mention = any(marks.computes_probe for group in groups for _, marks in group.unusual)
        answers = [group.in_system(folders, any_mention) for group in groups]
        read = set[str]().union(*[group.names for group in groups])
        included = set[Spellings]().union(*[included for included, _ in answers])
        meant = {each for each in included if each.base_name in read}.union(*[each for _, each in answers])
        meant.update(headers.spelled(folders, {lexical.PREDEFINED}) if reads else ())
        return {path for each in meant for path in each.paths}

    def folders_searched(self, files: Files, reads: Mapping[Folders, Set[str]]) -> set[str]:
        """Given the files read on each search path: the folders where a new name could matter."""
        subfolders: dict[str, set[str]] = {}  # by file: those in the names that it could search for
        tried: dict[str, set[str]] = defaultdict(set)  # by folder: those that could be tried in it
        for path in set[str]().union(*reads.values()):
            marks = (
                self.scanner.marks_of(files, path, digest)
                if (digest := files.digest(path))
                else lexical.EMPTY
            )
            subfolders[path] = set(map(folder_of, (*marks.includes, *marks.probes, *marks.mentions)))
            tried[folder_of(path)].update(map(folder_of, (*marks.quoted, *marks.probes, *marks.mentions)))
        for search, paths in reads.items():
            below, own = set[str]().union(*[subfolders[path] for path in paths]), set(map(folder_of, paths))
            below.update(each[len(top) + 1 :] for top in search for each in own if each.startswith(f"{top}/"))
            for top in search:
                tried[top] |= below
        found = set(tried)
        for top, names in tried.items():
            starts = {name.partition("/")[0] for name in names}
            there = {start for start in starts if start and files.entry(f"{top}/{start}") == FOLDER}
            for name in (name for name in names if name.partition("/")[0] in there):
                while files.entry(f"{top}/{name}") != FOLDER:
                    name = folder_of(name)
                found.add(f"{top}/{name}")
        return found

    def rests_on(self, place: str) -> bool:
        """Whether the observations of any compile have taken this place of the workspace into account."""
        return bool(self._headers and self._headers.rests_on(place))

    def _refresh(self, files: Files) -> Headers:
        news = self._headers.news(files) if self._headers and self._paths < _MOST_PATHS else None
        if not (self._headers and news):
            self._headers, self._paths = Headers(self._index, files, self.scanner), 0
            for remembered in (self._groups, self._readers, self._probed_names, self._kept):
                remembered.clear()
            return self._headers
        for header in news.edited:
            for digest in self._readers.pop(header, ()):
                self._groups.pop(digest, None)
        named = self._probed_names.keys() & set(map(basename, news.changed))
        turned = [name for name in named if self._probed_names[name] != bool(self._index.names.get(name))]
        self._note_probed(turned)
        if news.searches or turned:
            for group in self._groups.values():
                group.forget(includes=news.searches)
        if news.searches or turned or not self._headers.twins.isdisjoint(news.edited):
            self._kept.clear()
        return self._headers

    def _note_probed(self, names: Iterable[str]) -> None:
        self._probed_names.update((name, bool(self._index.names.get(name))) for name in names)

    async def _for_each(self, files: Files, reads: ReadSet, work: Callable[[HeaderGroup], object]) -> None:
        headers, rested = self._refresh(files), time.monotonic()
        for each in reads.groups:
            if time.monotonic() - rested > _STRETCH_SECONDS:
                await asyncio.sleep(0)
                headers, rested = self._refresh(files), time.monotonic()
            work(self._group(headers, each))

    def _group(self, headers: Headers, paths: PathGroup) -> HeaderGroup:
        if not (group := self._groups.get(paths.digest)):
            group = HeaderGroup(headers, self._index, paths)
            self._note_probed(group.probed_names(any_mention=True))
            self._paths += len(paths.paths)
            if group.is_settled:
                self._groups[paths.digest] = group
                for header in group.reads.headers:
                    if header.place:
                        self._readers[header].append(paths.digest)
        return group

    def _rivals(
        self, headers: Headers, groups: Sequence[HeaderGroup], search: Search, computing: Folders
    ) -> tuple[set[Header], list[tuple[Header, Header]]]:
        """The unread files that could have stood in for a read, and those that are one file with a read.

        An include in an inactive branch has no read of its name, and so adds nothing.
        """
        included = [group.included(search.folders, computing) for group in groups]
        forced = headers.find((search.start, *search.folders), search.forced)
        read = set[Header]().union(*[group.reads.among(headers.rivals) for group in groups])
        reached = forced.union(*[each.among(headers.rivals) for each in included])
        # GCC leaves a `#pragma once` header out of the depfile if it took it for one that it had read.
        alike = headers.twins & (read | reached) if headers.twins and search.merges_twins else ()
        twins = sorted(alike, key=lambda each: each.path)
        once = {
            header.likeness: header
            for header in twins
            if header.likeness and header in read
            if self.scanner.marks_of(headers.files, header.path, header.digest).once
        }
        same = [
            (header, first)
            for header in twins
            if header.likeness and (first := once.get(header.likeness, header)) is not header
        ]
        names = {header.name for header in read}.union(header.name for header, _ in same)
        return {header for header in reached - read if header.name in names}, same

    def _probed(
        self,
        headers: Headers,
        groups: Sequence[HeaderGroup],
        search: Search,
        defined: Marks,
        computing: Folders,
    ) -> tuple[set[Header], list[frozenset[str]]]:
        """What `__has_include` could find, and the base names that it could ask for."""
        folders, any_mention = (*search.folders, *computing), bool(computing)
        own = {lexical.PREDEFINED, *defined.probes, *(defined.mentions if any_mention else ())}
        self._note_probed(own_names := frozenset(map(basename, own)))
        answers = [group.probed(folders, any_mention) for group in groups if group.may_probe]
        found = headers.find(folders, own).union(*[holders for holders, _ in answers])
        # A probe in a macro looks beside the file that uses the macro, which may be any.
        present = frozenset(name for name in own if self._index.names.get(basename(name)))
        if present := present.union(*[names for _, names in answers]):
            present = headers.interned(present)
            found.update(*[group.beside(present) for group in groups])
        return found, [own_names, *[group.probed_names(any_mention) for group in groups if group.may_probe]]


def _computed(texts: Sequence[Text]) -> _Computed:
    return _Computed(
        _folders(path for path, marks in texts if marks.computes_include),
        _folders(path for path, marks in texts if marks.computes_probe),
    )


def _folders(paths: Iterable[str]) -> Folders:
    return tuple(sorted(set(map(folder_of, paths))))
