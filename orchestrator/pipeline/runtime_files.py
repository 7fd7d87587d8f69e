"""What a built program needs beside itself, on a worker or on the user's machine."""

import os
import posixpath
from contextlib import suppress
from functools import cache

from orchestrator.engine.engine import Engine
from orchestrator.errors import OrchError
from orchestrator.package import elf, gcov
from orchestrator.pipeline.local_files import LocalPaths
from orchestrator.store.tree import Entries, Entry, Kind
from orchestrator.workspace.execution_root import ExecutionRoot

_FACT = "local coverage notes"


def libraries_of(root: ExecutionRoot, program: str) -> list[str]:
    """The paths at which its run paths, and those of its libraries, lead to one. Safe in a thread."""
    found, pending, inherited = dict[str, None](), [program], list[str]()
    while pending:
        if not (binary := _read(root, path := pending.pop(0))):
            continue
        origin = posixpath.dirname(root.files.resolve(path))
        folders = [each.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for each in binary.run_paths]
        inherited += folders if binary.has_rpath else []
        for name in binary.needed:
            candidates = (posixpath.normpath(posixpath.join(each, name)) for each in (*folders, *inherited))
            library = next(filter(root.files.digest, candidates), "")
            if library.startswith(f"{root.path}/") and library not in found:
                found[library] = None
                pending.append(library)
    return list(found)


def _read(root: ExecutionRoot, path: str) -> elf.Elf | None:
    with suppress(OrchError, OSError):
        if (place := root.files.locate(path)) and (entry := root.files.entry(path)):
            root.workspace.restock([place])
            return elf.survey(root.workspace.blobs, {path: entry}).get(path)
        return elf.of_file(root.files.on_disk(path)) if os.path.isfile(root.files.on_disk(path)) else None
    return None


def coverage_notes(engine: Engine) -> Entries:
    """The workspace's, with the user's paths."""
    root, workspace = engine.root, engine.root.workspace
    places = [place for place in workspace.index.private if place.endswith(".gcno")]
    paths = LocalPaths(root)
    folder, known = workspace.database.fact(_FACT, ("", {}))
    known, made, local = known if folder == paths.folder else {}, {}, cache(paths.of)
    workspace.restock(places)
    for content in {workspace.index.entries[place].content for place in places}:
        if content in known and not workspace.blobs.find_missing([known[content][0]]):
            made[content] = known[content]
        else:
            data = gcov.with_paths(workspace.blobs.get(content), root.path, local)
            made[content] = [workspace.blobs.put(data), len(data)]
    if made != known:
        workspace.database.put_fact(_FACT, (paths.folder, made))
    return {place: Entry(Kind.FILE, *made[workspace.index.entries[place].content]) for place in places}
