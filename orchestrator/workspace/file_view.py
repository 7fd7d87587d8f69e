"""Gives each of a trace's reads its value: what the command would find there if it started now."""

import copy
import os
import re
import stat
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

from orchestrator.action.observations import Contents, Fact
from orchestrator.action.reads import GIT, is_visible, machine_value, parsed, paths_read
from orchestrator.compilers.toolchain import find_program
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import PathGroup
from orchestrator.store.tree import FOLDER, Entry, Kind
from orchestrator.workspace.ask_git import ask_git
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import basename

GIT_PLACE = "src/.git"  # In a watchlist, it stands for the state of every repository.
_NAMES_A_COMMIT = re.compile(r"/(HEAD|packed-refs|refs/.*)$")
_FEW = 4  # files to hash, which are not worth a thread


class FileView:
    """The workspace as it is, and the machine around it."""

    def __init__(self, root: ExecutionRoot) -> None:
        self._root = root
        self._files = root.files
        self._workspace = root.workspace
        self._index = root.workspace.index
        self._has_times = True
        self._is_earlier = False  # A symlink that the command has made since leads nowhere.

    def without_times(self) -> Self:
        """For a result that a second run has shown not to depend on them."""
        view = copy.copy(self)
        view._has_times, view._is_earlier = False, True
        return view

    def relevant(self, reads: Iterable[str], own: Container[str] = ()) -> list[str]:
        """Those of a trace's reads that could matter. `own` has the places that the command wrote."""
        pairs = [(fact, path) for fact, path in parsed(reads) if fact != Fact.APPEND]
        if self._is_earlier:
            pairs += [(fact, real) for fact, path in pairs if (real := self._files.resolve(path)) != path]
        kept = (self._if_relevant(fact, path, own) for fact, path in pairs)
        return sorted(set(filter(None, kept)))

    async def prepare(self, groups: Sequence[PathGroup]) -> None:
        """Hashes the machine's files, and asks git, in a thread."""
        files = self._files
        paths = (path for group in groups for path in paths_read(group.paths))
        unseen = [path for path in paths if not files.is_seen(path) and not files.relative(path)]
        if len(unseen) > _FEW:
            await in_thread(files.digests, unseen)
        for group in groups:
            for fact, question in parsed(group.paths) if group.paths[0].startswith(Fact.ANSWER) else ():
                if fact == Fact.ANSWER:
                    await in_thread(ask_git, self._root, question)

    async def observed(self, groups: Sequence[PathGroup]) -> list[Contents]:
        """`observe`, without holding up the event loop. Nothing else runs in the workspace meanwhile."""
        return await in_thread(self.observe, groups)

    def observe(self, groups: Sequence[PathGroup]) -> list[Contents]:
        compared = (group.paths for group in groups if group.paths[0].startswith(Fact.ORDER))
        times = {
            path: self._workspace.times.get(self._files.locate(path), 0)
            for each in compared
            for _, path in parsed(each)
        }
        ranks = {time: str(rank) for rank, time in enumerate(sorted(set(times.values())))}
        return [
            Contents(
                group,
                [
                    ranks[times[path]] if fact == "order" else self.value(fact, path)
                    for fact, path in parsed(group.paths)
                ],
            )
            for group in groups
        ]

    def value(self, fact: str, path: str) -> str:
        """Empty if nothing is there."""
        files = self._files
        if not path.startswith("/"):
            if fact == Fact.GIT:
                return self._refs(path) if path else self._root.git_state
            if fact == Fact.ANSWER:
                return repr(ask_git(self._root, path) or self._root.git_state)
            return files.digest(find_program(path, self._root.build_folder, ":".join(self._path), files))
        resolved = files.resolve(path)
        if resolved != path and self._is_earlier:
            resolved = files.with_entries(_Entries(self, fact)).resolve(path)
        link = self._link(path, fact) if resolved != path else ""
        if not (place := files.relative(resolved)):
            return link + machine_value(files, self._root.visible, fact, resolved)
        if "/.git" in place and "/.git/" in f"{place}/":
            return self._of_a_repository(fact, place)
        if fact == "tree":
            start = f"{place}/"
            return digest_text(
                *(str(row) for row in self._workspace.uploaded.items() if row[0].startswith(start))
            )
        if not (entry := self.entry(place, fact)):
            return link
        if fact == "names":
            return digest_text(*sorted(self.names(place)))
        detail = entry.content if fact == "content" else entry.size if fact == "size" else ""
        return f"{link}{entry.kind} {detail}{self._metadata(place, fact) if entry.is_file else ''}"

    def watched(self, reads: Iterable[str]) -> set[str]:
        """The subjects of a `Watchlist` whose change could alter one of the values."""
        subjects = set()
        for fact, path in parsed(reads):
            if not path.startswith("/"):
                subjects.add(path if fact == Fact.PROGRAM else GIT_PLACE)
            elif place := self._files.locate(path):
                subjects.add(place)
                if fact in (Fact.NAMES, Fact.TREE):
                    subjects.add(f"{place}/." if fact == Fact.NAMES else f"{place}/")
        return subjects

    def changed_outside(self, reads: Iterable[str], since: int) -> bool:
        """Whether one of the machine's files is newer than a command, which may so have read an older one."""
        own = f"{self._root.path}/"
        return any(
            self._files.changed_outside(path, since)
            for fact, path in parsed(reads)
            if path.startswith("/") and not path.startswith(own) and is_visible(path, self._root.visible)
            if (kind := self._files.status(path).kind) and (fact == Fact.NAMES or kind is not Kind.FOLDER)
        )

    def entry(self, place: str, fact: str) -> Entry | None:
        return self._index.entries.get(place)

    def names(self, folder: str) -> Iterable[str]:
        """Each with a slash if it is a folder."""
        found = ((place, self.entry(place, Fact.KIND)) for place in self._children(folder))
        return (basename(place) + ("/" if entry == FOLDER else "") for place, entry in found if entry)

    def _children(self, folder: str) -> Iterable[str]:
        return self._index.children(folder)

    def _metadata(self, place: str, fact: str) -> str:
        """What no entry holds: the time of the user's file, and the whole mode of a step's."""
        if fact == Fact.SIZE and place in self._workspace.times:
            return self._age(place)
        with suppress(OSError):
            if fact != Fact.KIND and self._index.writer(place):
                mode = stat.S_IMODE(os.lstat(f"{self._workspace.root}/{place}").st_mode)
                return "" if mode in (0o644, 0o755) else f" {mode:o}"
        return ""

    def _age(self, place: str) -> str:
        """Of a file of the checkout. Where its time cannot tell of an edit, its content must."""
        uploaded = self._workspace.uploaded.get(place)
        return f" {self._workspace.times.get(place) if self._has_times else uploaded and uploaded.content}"

    def _refs(self, top: str) -> str:
        found = self._root.repositories.get(top)
        return repr((found.head, found.branch, found.refs, found.aliases)) if found else ""

    def _if_relevant(self, fact: str, path: str, own: Container[str]) -> str:
        if not path.startswith("/"):
            return f"{fact}:{path}"
        place = self._files.locate(path)
        top, is_git, below = f"{place}/".partition("/.git/")
        if is_git and top in self._root.repositories and (below or fact == Fact.CONTENT):
            return f"{GIT}{top}" if _NAMES_A_COMMIT.search(place) else GIT
        if is_git and below and not _NAMES_A_COMMIT.search(place):
            return ""
        uploaded = self._workspace.uploaded.get(place)
        if fact == Fact.TREE and uploaded == FOLDER:
            return f"{fact}:{path}"
        if fact == Fact.ORDER and not (uploaded and uploaded.is_file):
            return ""
        if place in own or self._files.relative(path) in own:
            return f"{fact}:{path}" if fact == Fact.NAMES else ""
        return f"{Fact.CONTENT if fact == Fact.TREE else fact}:{path}"

    def _link(self, path: str, fact: str) -> str:
        entry = self.entry(self._root.place_of(path), fact)
        return f"{entry.content} " if entry and entry.kind is Kind.SYMLINK else ""

    def _of_a_repository(self, fact: str, place: str) -> str:
        """No index describes these. One that came with the checkout may not be laid out yet."""
        if place.removesuffix("/.git") in self._root.repositories:
            return "a repository"
        entry = self._files.entry_on_disk(f"{self._root.path}/{place}")
        return f"{entry.kind} {entry.content}" if entry else ""

    @cached_property
    def _path(self) -> list[str]:
        folders = self._root.environment.variables.get("PATH", "").split(":")
        return [
            f"{self._root.path}/bin",
            *(os.path.normpath(each) for each in folders if each.startswith("/")),
        ]


class _Entries(dict[str, Entry]):
    """A view's, for following symlinks."""

    def __init__(self, view: FileView, fact: str) -> None:
        self._view, self._fact = view, fact

    def get(self, place: str, default: Any = None) -> Any:
        return self._view.entry(place, self._fact)


class SharedView(FileView):
    """For a compile or a link, whose key must be the same in other checkouts, with another PATH."""

    def _children(self, folder: str) -> Iterable[str]:
        return (place for place in self._index.children(folder) if place not in self._index.private)

    def _metadata(self, place: str, fact: str) -> str:
        return ""

    def _if_relevant(self, fact: str, path: str, own: Container[str]) -> str:
        if fact in (Fact.KIND, Fact.SIZE):
            folder, _, name = path.rpartition("/")
            if folder in self._path:
                return f"{Fact.PROGRAM}:{name}"
            if self._index.entries.get(self._files.locate(path)) == FOLDER:  # Another may not have it yet.
                return ""
        return super()._if_relevant(fact, path, own)


class UploadView(FileView):
    """For configure and the project's own command, which start on the checkout and an empty build folder."""

    def entry(self, place: str, fact: str) -> Entry | None:
        return FOLDER if place == "src" else self._workspace.uploaded.get(place)

    def _children(self, folder: str) -> Iterable[str]:
        return self._workspace.uploaded_children(folder)

    def _metadata(self, place: str, fact: str) -> str:
        return self._age(place) if fact == Fact.SIZE else ""

    def _if_relevant(self, fact: str, path: str, own: Container[str]) -> str:
        files = self._files
        is_built = path.startswith("/") and all(
            f"{place}/".startswith("build/")
            for place in (files.relative(os.path.normpath(path)), files.locate(path))
        )
        return "" if is_built else super()._if_relevant(fact, path, own)

    def _of_a_repository(self, fact: str, place: str) -> str:
        return "a repository" if place.removesuffix("/.git") in self._root.repositories else ""


class MachineView(FileView):
    """For a command that sees another tree in place of the workspace."""

    def _if_relevant(self, fact: str, path: str, own: Container[str]) -> str:
        own_folders = (f"{self._root.path}/", f"{self._workspace.scratch}/")  # the second with no sandbox
        is_own = f"{path}/".startswith(own_folders) or fact in (Fact.ORDER, Fact.TREE)
        return "" if is_own else f"{fact}:{path}"
