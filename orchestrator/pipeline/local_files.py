"""The workspace's files that a client keeps beside the artifacts, and their paths there."""

import json
import posixpath
import re
from collections.abc import Iterable

from orchestrator.engine.engine import Engine
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entries, Entry, Kind, is_utf8
from orchestrator.workspace.execution_root import ExecutionRoot

OUTSIDE = "outside"  # holds those of the coordinator's other files that a client needs


class LocalPaths:
    def __init__(self, root: ExecutionRoot) -> None:
        request = root.request
        self._root = root
        is_own = request.out == f"{request.checkout}/dist/{request.config}" and not request.variant
        # Several checkouts and configs may share an output folder.
        self.name = (
            ".orch"
            if is_own
            else f".orch-{digest_text(request.checkout, request.config, request.variant)[:8]}"
        )
        self.folder = f"{request.out}/{self.name}"
        self._in_text = re.compile(rf"(?<![\w./~]){re.escape(root.path)}/build(?![\w.-])")

    def of(self, path: str) -> str:
        """A file of the checkout keeps its own path, unless a step has written it."""
        root = self._root
        if not (place := root.files.relative(posixpath.normpath(path))):
            return root.for_user(path)
        is_generated = place in root.workspace.index.owners and place != "src"
        if is_generated or f"{place}/".startswith("build/"):
            return f"{self.folder}/{place}"
        return root.request.checkout + place.removeprefix("src")

    def in_text(self, text: str) -> str:
        return self._root.for_user(self._in_text.sub(lambda _: f"{self.folder}/build", text))

    def entries(self, places: Iterable[str]) -> Entries:
        """A symlink leads where it did."""
        root, found = self._root, {}
        for place in places:
            entry = found[place] = root.workspace.index.entries[place]
            if entry.kind is Kind.SYMLINK and "/" in entry.content:
                target = posixpath.join(root.path, posixpath.dirname(place), entry.content)
                found[place] = Entry(Kind.SYMLINK, self.of(target))
        return found


def offer(engine: Engine, part: str, files: Entries, restock: Iterable[str] = ()) -> None:
    """`restock` has the places whose blobs the client cannot do without."""
    workspace = engine.root.workspace
    workspace.restock(restock)
    rows = {name: entry for name, entry in files.items() if is_utf8(name + entry.content)}
    engine.recorder.update(local_folder=LocalPaths(engine.root).name)
    engine.recorder.add_local_files(part, workspace.blobs.put(json.dumps(rows).encode()) if rows else "")
