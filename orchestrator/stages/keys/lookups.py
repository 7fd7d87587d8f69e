"""What a compiler or a linker looked for. A depfile lists what was found, and a new file can change that."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, compress

from orchestrator.execute import lexical
from orchestrator.execute.files import Files
from orchestrator.execute.host_view import within
from orchestrator.execute.lexical import PREDEFINED, base
from orchestrator.stages.plan import Plan
from orchestrator.store.tree import Kind
from orchestrator.workspace.index import Index, basename

_SECOND = 1_000_000_000
_SHARED_KEPT = 64  # each of up to 150 kB at 500 headers
_LIBRARY = re.compile(r"(lib.+?)\.(?:so|a|dll\.a)")


@dataclass(frozen=True)
class Lookups:
    facts: list[str]  # for the key
    holders: list[str]  # the files that a name which it included, probed or embedded could mean
    names: set[str]  # the base names of all files whose coming, going or change could matter
    volatile: str
    embeds: bool


@dataclass(frozen=True)
class _Shared:
    """The lookups of all sources that are alike but for their own name."""

    lookups: Lookups
    mentioned: set[str]  # a source of such a base name is not alike
    once: list[str]  # digests, which must still have no twin


@dataclass(frozen=True, eq=False)
class _Part:
    """A search path's folders in the workspace, or those outside it, which a build looks at only once."""

    folders: tuple[str, ...]
    inside: bool
    holders: Callable[[str], list[str]]
    spellings: Callable[[str], list[str]]


class Searcher:
    """Remembers which folders hold a name, until a file of that name comes or goes."""

    def __init__(self, files: Files, index: Index, probed: set[str]) -> None:
        """It adds to `probed` the base names that a compile asks for without reading them."""
        self._files = files
        self._index = index
        self._position = index.position
        self._holders: dict[str, dict[tuple[_Part, str], list[str]]] = defaultdict(dict)
        self._known_parts: dict[tuple[str, ...], _Part] = {}
        self._split: dict[tuple[str, ...], list[_Part]] = {}
        self._shared: dict[tuple[object, ...], _Shared] = {}
        self._shared_names: set[str] = set()
        self._probed = probed
        self._forgettings = files.forgettings

    def lookups(self, plan: Plan, reads: tuple[str, ...], digests: Sequence[str]) -> Lookups:
        """Generated sources come by the thousand with the same headers, and share one answer."""
        self._forget_changes()
        if not (plan.compile and reads and all(digests)):
            return self._search(plan, lexical.marked(self._files, reads, digests))
        folder, _, own = reads[0].rpartition("/")
        marks, line = lexical.marks_of(self._files, reads[0], digests[0]), plan.compile
        question = (
            folder,
            marks,
            reads[1:],
            *digests[1:],
            plan.search,
            plan.folder,
            line.forced,
            line.defines,
        )
        shared = self._shared.get(question)
        if shared and own not in shared.mentioned and not self._any_twin(shared.once):
            return replace(shared.lookups, names={own, *shared.lookups.names})
        marked = lexical.marked(self._files, reads, digests)
        lookups = self._search(plan, marked)
        once = [digest for _, digest, each in marked if each.once]
        all_marks = [lexical.of_defines(line.defines), *[each for _, _, each in marked]]
        if not (lookups.embeds or marks.once or self._any_twin(once)) and not any(
            each.computes_include or each.computes_probe for each in all_marks
        ):
            named = set().union(*[each.includes for each in all_marks], *[each.probes for each in all_marks])
            mentioned = set(map(base, (*named, *line.forced, *reads[1:], PREDEFINED)))
            if own not in mentioned:
                if len(self._shared) >= _SHARED_KEPT:
                    self._shared.clear()
                self._shared[question] = _Shared(
                    replace(lookups, names=lookups.names - {own}), mentioned, once
                )
                self._shared_names |= mentioned
        return lookups

    def _any_twin(self, digests: Sequence[str]) -> bool:
        return any(len(self._index.twins(digest)) > 1 for digest in digests)

    def _search(self, plan: Plan, marked: Sequence[tuple[str, str, lexical.Marks]]) -> Lookups:
        paths, _, all_marks = zip(*marked, strict=True) if marked else ((), (), ())
        read_names = set(map(base, paths))
        # GCC leaves a `#pragma once` header out of the depfile if it took it for one that it had read.
        twins = {
            twin: path
            for path, digest, marks in marked
            if marks.once and len(equal := self._index.twins(digest)) > 1
            for twin in equal
        }
        taken = read_names | set(map(basename, twins))
        includes: set[str] = set().union(*[marks.includes for marks in all_marks])
        includes.update(plan.compile.forced if plan.compile else (), [PREDEFINED])
        if any(marks.computes_include for marks in all_marks):
            includes.update(self._spellings(plan.search, paths))
        defined = lexical.of_defines(plan.compile.defines if plan.compile else ())
        probes = lexical.probed([defined, *all_marks])
        asked = probes.union(compress(includes, map(taken.__contains__, map(base, includes))))
        found = self._find(plan.search, asked)
        found += self._find((plan.folder,), plan.compile.forced if plan.compile else ())
        for path, _, marks in marked:
            if marks.quoted or marks.probes or marks.computes_probe or marks.computes_include:
                beside = (path.rpartition("/")[0],)
                found += self._find(beside, probes if marks.computes_probe else marks.probes)
                found += self._find(
                    beside, asked if marks.computes_include else asked.intersection(marks.quoted)
                )
        # A probe in a macro looks beside the file that uses the macro, which may be any.
        if present := list(compress(probes, map(self._index.names.get, map(base, probes)))):
            for folder in {path.rpartition("/")[0] for path in paths}:
                found += self._find((folder,), present)
        texts = [(path, marks) for path, _, marks in marked if marks.embeds_any]
        texts.append((plan.source, defined))
        embedded = self._embedded(plan, texts)
        facts = sorted(set(found))
        facts += [f"{path} holds {self._files.digest(path)}" for path in sorted(embedded)]
        if twins:
            pairs = [(path, twins.get(self._files.locate(path))) for path in sorted(set(found))]
            facts += [f"{path} is {twin}" for path, twin in pairs if twin and self._same_second(path, twin)]
        unread = {basename(name) for name in probes.union(*[marks.embeds for _, marks in texts])}
        self._probed |= unread
        return Lookups(
            facts,
            found + embedded,
            taken | unread,
            lexical.volatile([*all_marks, *[marks for _, marks in texts]]),
            any(marks.embeds_any for _, marks in texts),
        )

    def _embedded(self, plan: Plan, texts: list[tuple[str, lexical.Marks]]) -> list[str]:
        """It adds to `texts` those that the assembler includes, which are in no depfile."""
        embedded: list[str] = []
        seen: set[str] = set()
        for path, marks in texts:
            if marks.embeds:
                folders = (path.rpartition("/")[0], plan.folder, *plan.search)
                embedded += self._find(folders, marks.embeds)
                for found in self._find(folders, marks.assembles):
                    if (place := os.path.normpath(found)) not in seen:
                        seen.add(place)
                        texts.append((found, lexical.marks_of(self._files, found, self._files.digest(found))))
        return embedded

    def _same_second(self, one: str, other: str) -> bool:
        first, second = self._files.locate(one), self._files.locate(other)
        mtimes = self._index.mtimes
        return first != second and mtimes.get(first, 0) // _SECOND == mtimes.get(second, -1) // _SECOND

    def _find(self, folders: tuple[str, ...], names: Collection[str]) -> list[str]:
        found: list[str] = []
        for part in self._parts(folders) if names else ():
            if part.inside:
                for name in compress(names, map(self._index.names.get, map(base, names))):
                    remembered = self._holders[base(name)]
                    if (holders := remembered.get((part, name))) is None:
                        holders = remembered[part, name] = self._look(part.folders, name)
                    found += holders
            else:
                found += chain.from_iterable(map(part.holders, names))
        return found

    def _look(self, folders: Sequence[str], name: str) -> list[str]:
        paths = [name] if name.startswith("/") else [f"{folder}/{name}" for folder in folders]
        return [path for path in paths if self._is_header(path)]

    def _look_outside(self, folders: Sequence[str], name: str) -> list[str]:
        return [] if name.startswith(self._files.root) else self._look(folders, name)

    def _leads_inside(self, folder: str) -> bool:
        return bool(self._files.locate(folder)) or within(self._files.root, [os.path.normpath(folder)])

    def _spellings(self, folders: tuple[str, ...], paths: Sequence[str]) -> list[str]:
        """How each path could have been spelled in an `#include`."""
        found: list[str] = []
        for part in self._parts(folders):
            near = [path for path in paths if path.startswith(part.folders)] if part.inside else paths
            found += chain.from_iterable(map(part.spellings, near))
        return found

    def _parts(self, folders: tuple[str, ...]) -> list[_Part]:
        """Targets differ in their own folders and share the system's, so the two are remembered apart."""
        if folders not in self._split:
            inside = tuple(folder for folder in folders if self._leads_inside(folder))
            outside = tuple(folder for folder in folders if folder not in inside)
            for each in {inside, outside} - self._known_parts.keys():
                holders, spellings = cache(partial(self._look_outside, each)), cache(partial(_below, each))
                self._known_parts[each] = _Part(each, each == inside, holders, spellings)
            self._split[folders] = [self._known_parts[each] for each in (inside, outside) if each]
        return self._split[folders]

    def _is_header(self, path: str) -> bool:
        return bool(self._files.digest(path)) and self._files.locate(path) not in self._index.private

    def _forget_changes(self) -> None:
        for path in self._index.changes_after(self._position):
            entry = self._index.entries.get(path)
            if not entry or entry.kind is Kind.SYMLINK:  # It may be, or have been, the way into a folder.
                self._forget_all()
            elif basename(path) in self._shared_names:
                self._shared.clear()
            self._holders.pop(basename(path), None)
        if self._forgettings != self._files.forgettings:
            self._forget_all()
        self._position, self._forgettings = self._index.position, self._files.forgettings

    def _forget_all(self) -> None:
        for remembered in (self._holders, self._split, self._known_parts, self._shared):
            remembered.clear()


def _below(folders: Sequence[str], path: str) -> list[str]:
    return [path[len(folder) + 1 :] for folder in folders if path.startswith(f"{folder}/")]


def libraries(files: Files, plan: Plan, reads: Sequence[str]) -> list[str]:
    """The files in a link's search folders that could stand in for a library or start-up file."""
    names = sorted(library_names(plan, reads))
    paths = (f"{folder}/{name}" for folder in plan.search for name in names)
    return [path for path in paths if files.entry(path)]


def library_names(plan: Plan, reads: Sequence[str]) -> set[str]:
    declared = set(map(basename, plan.inputs))
    names: set[str] = set()
    for name in set(map(basename, reads)):
        if library := _LIBRARY.fullmatch(name):
            names.update(f"{library[1]}.{kind}" for kind in ("so", "a", "dll.a"))
        elif name not in declared and (name.endswith((".o", ".ld", ".specs")) or ".so." in name):
            names.add(name)
    return names
