"""What a compiler or a linker looked for. A depfile lists what was found, and a new file can change that."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from orchestrator.execute import lexical
from orchestrator.execute.files import Files
from orchestrator.stages.plan import Plan
from orchestrator.store.tree import Kind
from orchestrator.workspace.index import Index, basename

_SECOND = 1_000_000_000
_PREDEFINED = "stdc-predef.h"
_SHARED_KEPT = 256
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


class Searcher:
    """Remembers which folders hold a name, until a file of that name comes or goes."""

    def __init__(self, files: Files, index: Index) -> None:
        self._files = files
        self._index = index
        self._position = index.position
        self._holders: dict[str, dict[tuple[int, str], list[str]]] = {}
        self._paths: dict[tuple[str, ...], int] = {}
        self._split: dict[tuple[str, ...], list[tuple[int, tuple[str, ...], bool]]] = {}
        self._shared: dict[tuple[object, ...], _Shared] = {}
        self._shared_names: set[str] = set()
        self.probed: set[str] = set()  # base names that any compile asked for without reading them

    def lookups(self, plan: Plan, reads: tuple[str, ...], digests: Sequence[str]) -> Lookups:
        """Generated sources come by the thousand with the same headers, and share one answer."""
        self._forget_changes()
        if not (plan.compile and reads and all(digests)):
            return self._search(plan, self._marked(reads, digests))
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
        marked = self._marked(reads, digests)
        lookups = self._search(plan, marked)
        once = [digest for _, digest, each in marked if each.once]
        if not (lookups.embeds or marks.once or self._any_twin(once)) and not any(
            each.computes_include or each.computes_probe for *_, each in marked
        ):
            named = set().union(
                *(each.includes for *_, each in marked), *(each.probes for *_, each in marked)
            )
            mentioned = set(map(basename, (*named, *line.forced, *reads[1:], _PREDEFINED)))
            if own not in mentioned:
                if len(self._shared) >= _SHARED_KEPT:
                    self._shared.clear()
                self._shared[question] = _Shared(
                    replace(lookups, names=lookups.names - {own}), mentioned, once
                )
                self._shared_names |= mentioned
        return lookups

    def _marked(self, reads: Sequence[str], digests: Sequence[str]) -> list[tuple[str, str, lexical.Marks]]:
        pairs = zip(reads, digests, strict=True)
        return [
            (path, digest, lexical.marks_of(self._files, path, digest)) for path, digest in pairs if digest
        ]

    def _any_twin(self, digests: Sequence[str]) -> bool:
        return any(len(self._index.twins(digest)) > 1 for digest in digests)

    def _search(self, plan: Plan, marked: Sequence[tuple[str, str, lexical.Marks]]) -> Lookups:
        read_names = {basename(path) for path, *_ in marked}
        # GCC leaves a `#pragma once` header out of the depfile if it took it for one that it had read.
        twins = {
            twin: path
            for path, digest, marks in marked
            if marks.once and len(equal := self._index.twins(digest)) > 1
            for twin in equal
        }
        taken = read_names | set(map(basename, twins))
        includes: set[str] = set().union(*(marks.includes for *_, marks in marked))
        includes.update(plan.compile.forced if plan.compile else (), [_PREDEFINED])
        if any(marks.computes_include for *_, marks in marked):
            includes.update(_names_below(plan.search, [path for path, *_ in marked]))
        probes: set[str] = set().union(*(marks.probes for *_, marks in marked))
        if any(marks.computes_probe for *_, marks in marked):
            defines = os.fsencode(" ".join(plan.compile.defines if plan.compile else ()))
            probes.update(lexical.mentioned(defines), *(marks.mentions for *_, marks in marked))
        asked = {name for name in includes if basename(name) in taken} | probes
        found = self._find(plan.search, asked)
        found += self._find((plan.folder,), plan.compile.forced if plan.compile else ())
        embedded: list[str] = []
        for path, _, marks in marked:
            if marks.quoted or marks.probes or marks.embeds or marks.computes_probe:
                beside = (path.rpartition("/")[0],)
                found += self._find(beside, probes if marks.computes_probe else marks.probes)
                found += self._find(beside, marks.quoted & asked)
                embedded += (
                    self._find((*beside, plan.folder, *plan.search), marks.embeds) if marks.embeds else []
                )
        facts = sorted(set(found))
        facts += [f"{path} holds {self._files.digest(path)}" for path in sorted(embedded)]
        if twins:
            pairs = [(path, twins.get(self._files.locate(path))) for path in sorted(set(found))]
            facts += [f"{path} is {twin}" for path, twin in pairs if twin and self._same_second(path, twin)]
        unread = {basename(name) for name in probes.union(*(marks.embeds for *_, marks in marked))}
        self.probed |= unread
        return Lookups(
            facts,
            found + embedded,
            taken | unread,
            next((marks.volatile for *_, marks in marked if marks.volatile), ""),
            any(marks.embeds or marks.volatile.startswith("embeds") for *_, marks in marked),
        )

    def _same_second(self, one: str, other: str) -> bool:
        first, second = self._files.locate(one), self._files.locate(other)
        mtimes = self._index.mtimes
        return first != second and mtimes.get(first, 0) // _SECOND == mtimes.get(second, -1) // _SECOND

    def _find(self, folders: tuple[str, ...], names: Collection[str]) -> list[str]:
        found: list[str] = []
        if not names:
            return found
        for number, part, inside in self._parts(folders):
            for name in names:
                base = basename(name)
                if inside and not self._index.names.get(base):
                    continue
                remembered = self._holders.setdefault(base, {})
                holders = remembered.get((number, name))
                if holders is None:
                    paths = [name] if name.startswith("/") else [f"{folder}/{name}" for folder in part]
                    holders = remembered[number, name] = [path for path in paths if self._is_header(path)]
                found += holders
        return found

    def _parts(self, folders: tuple[str, ...]) -> list[tuple[int, tuple[str, ...], bool]]:
        """Targets differ in their own folders and share the system's, so the two are remembered apart."""
        if folders not in self._split:
            inside = tuple(folder for folder in folders if self._files.locate(folder))
            outside = tuple(folder for folder in folders if folder not in inside)
            self._split[folders] = [
                (self._paths.setdefault(part, len(self._paths)), part, part is inside)
                for part in (inside, outside)
                if part
            ]
        return self._split[folders]

    def _is_header(self, path: str) -> bool:
        return bool(self._files.digest(path)) and self._files.locate(path) not in self._index.private

    def _forget_changes(self) -> None:
        for path in self._index.changes_after(self._position):
            entry = self._index.entries.get(path)
            if not entry or entry.kind is Kind.SYMLINK:  # It may be, or have been, the way into a folder.
                self._holders.clear()
                self._split.clear()
                self._shared.clear()
            elif basename(path) in self._shared_names:
                self._shared.clear()
            self._holders.pop(basename(path), None)
        self._position = self._index.position


def _names_below(folders: Sequence[str], paths: Sequence[str]) -> list[str]:
    """How each path could have been spelled in an `#include`."""
    return [path[len(folder) + 1 :] for folder in folders for path in paths if path.startswith(f"{folder}/")]


def libraries(files: Files, plan: Plan, reads: Sequence[str]) -> list[str]:
    """The files in a link's search folders that could stand in for a library or start-up file."""
    declared = set(map(basename, plan.inputs))
    names: set[str] = set()
    for name in set(map(basename, reads)):
        if library := _LIBRARY.fullmatch(name):
            names.update(f"{library[1]}.{kind}" for kind in ("so", "a", "dll.a"))
        elif name not in declared and (name.endswith((".o", ".ld", ".specs")) or ".so." in name):
            names.add(name)
    paths = (f"{folder}/{name}" for folder in plan.search for name in sorted(names))
    return [path for path in paths if files.entry(path)]
