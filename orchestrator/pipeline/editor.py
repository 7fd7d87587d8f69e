"""What an editor needs of a build, even of a failed one: its compile commands and generated headers."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any

from orchestrator.engine.children import CompileCommand
from orchestrator.engine.engine import Engine
from orchestrator.pipeline import compile_commands, local_files
from orchestrator.pipeline.local_files import OUTSIDE, LocalPaths
from orchestrator.rules.manifest import NAME
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import FOLDER, HEADER_SUFFIXES, Entries, Kind, as_entries

PART = "editor"
_FACT = "compile commands"
_SUFFIXES = (*HEADER_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".cu")
# Staged copies, and what CMake's probes have left.
_OF_NO_USE = re.compile(r"^build/tmp/|/(lib|bdist)\.linux[^/]*/|/CMakeFiles/\d")
_INSTALL_STEP = "CMakeFiles/install.util"
_LARGEST_FILE = 16 << 20
_MOST_OUTSIDE = 20_000  # files in one searched folder


async def prepare(engine: Engine, folders: Sequence[str], called: Sequence[CompileCommand]) -> None:
    """`folders` are those that were configured. `called` are the compiles that no manifest has."""
    root, workspace = engine.root, engine.root.workspace
    scopes = {scope for record in workspace.database.records.values() for scope in record.scopes}
    nested = {*workspace.manifests, *(posixpath.dirname(f"{root.path}/{scope}") for scope in scopes)}
    folders = [*folders, *sorted(nested.difference(folders))]
    manifests = [
        root.files.digest(f"{each}/{name}") for each in folders for name in (NAME, compile_commands.FILE)
    ]
    if not (any(manifests) or called):
        return
    generated = await in_thread(_generated, engine)
    generated_in = _with_parents(posixpath.dirname(each) for each in generated if each.startswith("src/"))
    paths = LocalPaths(root)
    key = digest_text(
        repr((manifests, called, sorted(generated_in), paths.folder, root.request.remote, root.environment))
    )
    known = workspace.database.fact(_FACT)
    if not known or known["key"] != key or workspace.blobs.find_missing([known["blob"]]):
        known = {"key": key, **await in_thread(_rewrite, engine, folders, called, generated_in)}
        workspace.database.put_fact(_FACT, known)
    engine.recorder.update(compile_commands=known["blob"])
    if (
        root.request.out
        and root.request.checkout.startswith("/")
        and not root.request.client.endswith("--git")
    ):
        files = dict.fromkeys(known["folders"], FOLDER) | as_entries(known["outside"])
        files |= await in_thread(lambda: paths.entries(_reachable(generated, set(known["searched"]))))
        local_files.offer(engine, PART, files)


def _rewrite(
    engine: Engine, folders: Sequence[str], called: Sequence[CompileCommand], generated_in: Collection[str]
) -> dict[str, Any]:
    rewriter = compile_commands.Rewriter(engine, generated_in)
    latest = {(each.source, each.output): each for each in called}
    listed = (each for folder in folders for each in compile_commands.of_folder(engine, folder))
    text = rewriter.text([*listed, *(latest[each] for each in sorted(latest))])
    outside = {name: entry for path in rewriter.outside for name, entry in _headers_in(engine, path).items()}
    uploaded = engine.root.workspace.uploaded
    return {
        "blob": engine.root.workspace.blobs.put(text.encode()),
        "searched": sorted(rewriter.searched - {""}),
        "folders": sorted(each for each in rewriter.folders - {"", "src"} if each not in uploaded),
        "outside": outside,
    }


def _generated(engine: Engine) -> list[str]:
    """Headers may have no suffix, as Eigen's."""
    index, found = engine.root.workspace.index, []
    for place, owner in index.owners.items():
        if place in index.private or not (entry := index.entries.get(place)):
            continue
        is_text = place.endswith(_SUFFIXES) or (
            entry.kind is Kind.FILE and "." not in place[place.rfind("/") :]
        )
        if (is_text or entry.kind is Kind.SYMLINK) and entry != FOLDER and entry.size <= _LARGEST_FILE:
            found += [] if owner.endswith(_INSTALL_STEP) or _OF_NO_USE.search(place) else [place]
    return sorted(found)


def _reachable(places: Sequence[str], searched: set[str]) -> list[str]:
    """Those below a searched folder, and the symlinks on the way to one."""
    tops, ways = tuple(f"{each}/" for each in searched), _with_parents(searched)
    is_below: dict[str, bool] = {}
    for place in places:
        if (folder := posixpath.dirname(place)) not in is_below:
            is_below[folder] = f"{folder}/".startswith(tops)
    return [place for place in places if is_below[posixpath.dirname(place)] or place in ways]


def _with_parents(folders: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for folder in set(folders):
        while folder and folder not in found:
            found.add(folder)
            folder = posixpath.dirname(folder)
    return found


def _headers_in(engine: Engine, folder: str) -> Entries:
    files, blobs, found = engine.root.files, engine.root.workspace.blobs, {}
    disk = files.on_disk(folder)
    paths = (f"{folder}{top[len(disk) :]}/{name}" for top, _, names in os.walk(disk) for name in names)
    for path in islice(paths, _MOST_OUTSIDE):
        is_header = path.endswith(HEADER_SUFFIXES) or "." not in posixpath.basename(path)
        if is_header and (entry := files.entry(path)) and entry.kind is Kind.FILE:
            found[OUTSIDE + path] = blobs.put_file(file := files.on_disk(path), os.stat(file))
    return found
