"""From the paths that a compiler spells to the names that a mirror must hold for them."""

import os
import posixpath
from collections.abc import Iterable, Sequence

from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER, MAX_SYMLINKS, Kind, is_utf8
from orchestrator.wire.jobs import OUTSIDE, FileState
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import basename


class MirrorPaths:
    def __init__(self, execution_root: ExecutionRoot) -> None:
        self._files = execution_root.files
        self._workspace = execution_root.workspace
        self._entries = execution_root.workspace.index.entries
        self._prefix = f"{execution_root.path}/"
        self._looked = -1  # the forgettings of `_files` at the last look outside

    def on_the_way_to(self, path: str, outside: Sequence[str]) -> list[str]:
        """Each folder, symlink and file on the way, in the workspace or in the `outside` folders."""
        if not path.startswith(self._prefix) and not (outside and within(posixpath.normpath(path), outside)):
            return []
        names, pending, reached, links = [], path.split("/")[::-1], "", 0
        while pending and links < MAX_SYMLINKS:
            if (name := pending.pop()) == "..":
                reached = reached.rpartition("/")[0]
            elif not is_utf8(name):
                break
            elif name not in ("", "."):
                reached = f"{reached}/{name}"
                if place := self._files.relative(reached):
                    if not (entry := self._entries.get(place)):
                        break
                    names.append(place)
                    if entry.kind is Kind.SYMLINK:
                        links += 1
                        pending += entry.content.split("/")[::-1]
                        reached = "" if entry.content.startswith("/") else reached.rpartition("/")[0]
                elif within(reached, outside):  # There a mirror has the content in place of a symlink.
                    if not self._files.entry(reached):
                        break
                    names.append(OUTSIDE + reached)
        return names

    def names_in(self, folder: str) -> Iterable[str]:
        """Other compiles' objects are left out."""
        if place := self._files.locate(folder):
            index = self._workspace.index
            return [basename(each) for each in index.children(place) if each not in index.private]
        return self._files.names_in([folder]) or ()

    async def describe(self, names: Iterable[str]) -> None:
        """Looks at those from outside that are new, and stores them."""
        known = self._workspace.outside
        if new := {name for name in names if name.startswith(f"{OUTSIDE}/") and name not in known}:
            known.update(await in_thread(self._states, new))

    async def refresh(self) -> None:
        """Once a build, and whenever a command may have written outside the index."""
        if self._looked != self._files.forgettings:
            forgettings, known = self._files.forgettings, self._workspace.outside
            states = await in_thread(self._states, list(known)) if known else {}
            changed = [name for name, state in states.items() if state != known[name]]
            known.update(states)
            for supply in self._workspace.supplies.values():
                supply.note_changes(changed)
            self._looked = forgettings

    def forget(self) -> None:
        self._looked = -1

    def _states(self, names: Iterable[str]) -> dict[str, FileState]:
        blobs, states = self._workspace.blobs, {}
        for name in names:
            states[name] = FileState(name)
            if (entry := self._files.entry(path := name.removeprefix(OUTSIDE))) == FOLDER:
                states[name] = FileState(name, Kind.FOLDER)
            elif entry:
                status = os.stat(file := self._files.on_disk(path))
                if blobs.find_missing([entry.content]):
                    entry = blobs.put_file(file, status)
                states[name] = FileState(name, *entry, status.st_mtime_ns)
        return states
