"""Keeps the archives that CMake downloads, since every configure starts from an empty build folder.

One is put back where it was last time. CMake's script checks its hash, and downloads anew if that differs.
"""

import os
import posixpath
import re
from contextlib import suppress

from orchestrator.store.actions import ActionCache, ActionResult
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING
from orchestrator.store.tree import FOLDER, Entry, is_plain
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import CONFIGURE, basename
from orchestrator.workspace.workspace import Workspace

_FORMAT = "orch downloads 1"
_PLACE = re.compile(r'^if\(EXISTS "(/.+)"\)$', re.MULTILINE)
_HASH = re.compile(r'if\("\w+" STREQUAL ""\)')  # With none, the algorithm's name is empty.


def key_of(root: ExecutionRoot, format: str) -> str:
    """The same for every workspace of a project and config."""
    top = f"{root.path}/{root.project}/CMakeLists.txt"
    text = os.fsdecode(root.files.read(top)) if root.files.digest(top) else ""
    name = re.search(r"(?im)^\s*project\s*\(\s*([^\s)]+)", text)
    return digest_text(format, name[1] if name else "", root.request.config)


def put_back(workspace: Workspace, path: str, entry: Entry) -> list[str]:
    """As configure's, unless something is in the way. Returns it and the folders that it needed."""
    entries, lacking, above = workspace.index.entries, list[str](), path
    while above not in entries:
        lacking.append(above)
        above = posixpath.dirname(above)
    if lacking and entries[above] == FOLDER:
        with suppress(BadBlobError):
            workspace.write(path, entry, CONFIGURE)
            workspace.configured.update((each, entries[each]) for each in lacking)
            return lacking
    return []


class Downloads:
    def __init__(self, root: ExecutionRoot, actions: ActionCache) -> None:
        """Make it before the steps' files are set aside: a step that has its own download keeps that."""
        self._root = root
        self._actions = actions
        self._workspace = workspace = root.workspace
        self._key = key_of(root, _FORMAT)
        found = actions.get(self._key)
        self._kept = found.outputs if found else {}
        self._wanted = {
            path: entry
            for path, entry in self._kept.items()
            if not (root.request.no_cache or workspace.index.writer(path))
        }
        self.restored: list[str] = []

    def restore(self) -> None:
        """Safe in a thread."""
        for path, entry in self._wanted.items():
            self.restored += put_back(self._workspace, path, entry)

    def keep(self, complete: bool) -> None:
        """Unless `complete`, configure may not have reached the others."""
        workspace, actions, named = self._workspace, self._actions, self._named()
        for path in sorted(set(self.restored) - named, reverse=True):
            if path in self._wanted or (path in workspace.index.entries and workspace.index.is_empty(path)):
                workspace.configured.pop(path, None)
                workspace.revert(path)
        if self.restored:
            workspace.database.put_fact("configured", workspace.configured)
        kept: dict[str, Entry] = {
            path: entry for path, entry in self._kept.items() if path in named or not complete
        }
        kept |= {path: entry for path in named if (entry := workspace.index.entries.get(path)) and entry.size}
        if kept != self._kept:
            actions.put(self._key, self._key, actions.put_read_set(NOTHING), ActionResult(kept, "", 0))
            actions.save()

    def _named(self) -> set[str]:
        """Where the download scripts that have a hash put their files."""
        files, index = self._root.files, self._workspace.index
        scripts = (
            os.fsdecode(files.read(f"{files.root}/{path}"))
            for path in index.owners
            if path.endswith(".cmake") and basename(path).startswith("download-") and path in index.entries
        )
        places = (
            files.relative(place) for text in scripts if _HASH.search(text) for place in _PLACE.findall(text)
        )
        return {place for place in places if place.startswith(("src/", "build/")) and is_plain(place)}
