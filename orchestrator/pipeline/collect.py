"""Chooses a finished build's artifacts."""

import difflib
import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrator.engine.engine import Engine
from orchestrator.errors import UsageError
from orchestrator.package import links
from orchestrator.pipeline import globs, install
from orchestrator.pipeline.build_view import BuildView
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.blobs import BadBlobError, BlobStore
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind, is_utf8
from orchestrator.wire.messages import Artifact
from orchestrator.workspace.database import scope_of

_SHARED_LIBRARY = re.compile(r"\.(so[.\d]*|dll)$")
_SCRATCH = re.compile(r"^build/tmp/|/CMakeFiles/|/meson-private/")


async def of_cmake(engine: Engine, manifest: Manifest) -> Entries:
    """The config's globs; else the named targets' files; else the install tree; else all that was linked."""
    request, settled = engine.root.request, engine.recorder.stages
    if request.artifacts:
        return await in_thread(_globbed, engine, request.artifacts)
    if request.package and (request.package.folder or request.package.command):
        return {}
    if request.targets and "install" not in request.targets:
        return _named(engine, _of_targets(engine, manifest, manifest.to_build(request.targets)))
    installed = await install.run(engine) if manifest.graph.producer("install") else {}
    linked = (step for name, step in manifest.by_name.items() if settled.get(name) == "link")
    paths = (path for step in linked for path in manifest.outputs(step) if not path.endswith(".o"))
    made = _named(engine, paths)
    _tell_of_omitted(engine, made, installed or made)
    return installed or made


async def of_command(engine: Engine) -> Entries:
    """The config's globs; else the wheels that it wrote; else all that was linked."""
    request, index = engine.root.request, engine.root.workspace.index
    if request.artifacts:
        return await in_thread(_globbed, engine, request.artifacts)
    if request.package and (request.package.folder or request.package.command):
        return {}
    if found := wheels_of_command(engine):
        return found
    links = {name for name, stage in engine.recorder.stages.items() if stage == "link"}
    places = [path for path, name in index.owners.items() if name in links]
    places = places or await in_thread(_linked_by_command, engine)
    if places:
        engine.recorder.note(
            "The command left no wheel under src/ or build/, so its programs and libraries come back."
        )
    return _named(engine, (f"{engine.root.path}/{place}" for place in places))


def wheels_of_command(engine: Engine) -> Entries:
    request, index = engine.root.request, engine.root.workspace.index
    wheels = [path for path in index.owners if path.endswith(".whl") and not path.startswith("build/tmp/")]
    wheels = [path for path in wheels if path.startswith("build/dist/")] if request.backend else wheels
    return _entries(engine, {path: posixpath.basename(path) for path in wheels if path in index.entries})


def below(engine: Engine, folder: str) -> Entries:
    place = engine.root.files.locate(f"{engine.root.path}/{folder}")
    paths = [path for path in engine.root.workspace.index.below(place) if is_up_to_date(engine, path)]
    files = _entries(engine, {path: path[len(place) + 1 :] for path in (place, *paths)}) if paths else {}
    if all(entry == FOLDER for entry in files.values()):
        folders = (path for path, entry in engine.root.workspace.index.entries.items() if entry == FOLDER)
        near = "".join(
            f" Did you mean {each}?" for each in difflib.get_close_matches(folder, list(folders), 1)
        )
        raise UsageError(
            f"the build succeeded, but staged nothing in {folder}", f"Mend `package.from` in orch.toml.{near}"
        )
    return files


def for_checks(engine: Engine, patterns: Sequence[str]) -> Entries:
    """They keep their names below src/ or build/."""
    places = {}
    for glob in patterns:
        if not (matches := _matching(engine, glob)):
            raise UsageError(f"no file matches {glob}", "Mend `verify.files` in orch.toml.")
        places.update({path: path.partition("/")[2] for path in matches})
    return _entries(engine, places)


def describe(blobs: BlobStore, files: Entries) -> list[Artifact]:
    """Folders are left out."""
    for text in (*files, *(entry.content for entry in files.values())):
        if not is_utf8(text):
            raise UsageError(
                f"the artifact {os.fsencode(text)!r} is not named in UTF-8",
                'Rename it, or pack it with `package = "archive"` in orch.toml.',
            )
    try:
        return [
            Artifact(name, *entry, blobs.derived(_sha256, entry.content) if entry.is_file else "")
            for name, entry in sorted(files.items())
            if entry != FOLDER
        ]
    except BadBlobError:
        blobs.drop_damaged(entry.content for entry in files.values())
        raise


def is_up_to_date(engine: Engine, path: str) -> bool:
    """What a step outside this build wrote may not be."""
    index = engine.root.workspace.index
    if index.entries[path] == FOLDER and not index.is_empty(path):
        return True
    writer = index.writer(path)
    return not writer or writer in engine.recorder.stages or bool(scope_of(writer))


def _linked_by_command(engine: Engine) -> list[str]:
    """No step stands for a link that make or a script runs, so these go by their names and contents."""
    workspace = engine.root.workspace

    def is_binary(place: str) -> bool:
        entry = workspace.index.entries.get(place, FOLDER)
        if entry.kind is Kind.EXECUTABLE:
            workspace.restock([place])
            return workspace.blobs.derived(_is_elf, entry.content)
        return entry != FOLDER and (place.endswith(".a") or bool(_SHARED_LIBRARY.search(place)))

    return [
        place
        for place in workspace.index.owners
        if place.startswith(("src/", "build/")) and not _SCRATCH.search(place) and is_binary(place)
    ]


def _tell_of_omitted(engine: Engine, made: dict[str, Entry], files: dict[str, Entry]) -> None:
    returned = set(map(posixpath.basename, files))
    programs = (posixpath.basename(path) for path, entry in made.items() if entry.kind is Kind.EXECUTABLE)
    if omitted := sorted(set(programs) - returned):
        more = f" and {len(omitted) - 1} more" if len(omitted) > 1 else ""
        engine.recorder.note(
            f"The artifacts are the install tree, which lacks {omitted[0]}{more}. "
            "To get such a file, name it with --target, or in `artifacts` in orch.toml."
        )


def _globbed(engine: Engine, patterns: Sequence[str]) -> dict[str, Entry]:
    """Names start below the deepest folder that all the globs under build/, or under src/, share."""
    fixed = {glob: globs.fixed_folder(glob) for glob in patterns}
    places = {}
    for glob, folder in fixed.items():
        base = posixpath.commonpath([other for other in fixed.values() if other[0] == folder[0]])
        # A wheel that came with the checkout is no result, unless it lies in a folder that the glob names.
        matches = [
            path
            for path in _matching(engine, glob)
            if not (path.endswith(".whl") and glob.endswith(".whl"))
            or path in engine.root.workspace.index.owners
        ]
        if all(engine.root.workspace.index.entries[path] == FOLDER for path in matches):
            raise UsageError(
                f"the build succeeded, but no file matches the artifact {glob}",
                "Mend `artifacts` in orch.toml.",
            )
        places.update({path: path[len(base) + 1 :] for path in matches})
    return _entries(engine, places)


def _matching(engine: Engine, glob: str) -> list[str]:
    return [
        path
        for path in globs.in_index(engine.root.workspace.index, glob, True)
        if is_up_to_date(engine, path)
    ]


def _of_targets(engine: Engine, manifest: Manifest, targets: Sequence[str]) -> list[str]:
    """The targets' files, and the project's shared libraries that they need in order to run."""
    found = dict.fromkeys(manifest.through_phonies(map(posixpath.normpath, targets)))
    pending = list(found)
    while pending:
        path = pending.pop()
        if not (step := manifest.by_output.get(path)):
            continue
        if engine.recorder.stages.get(step.outputs[0]) == "link":
            related = [*manifest.outputs(step), *manifest.through_phonies((*step.inputs, *step.order_only))]
            more = [
                other for other in related if _SHARED_LIBRARY.search(other) and other in manifest.by_output
            ]
        elif not engine.root.files.entry(path):  # A custom target has no file but those that it wrote.
            more = [
                f"{engine.root.path}/{name}"
                for name in engine.root.workspace.database.records[step.outputs[0]].written
            ]
        else:
            continue
        pending += (other for other in more if other not in found)
        found.update(dict.fromkeys(more))
    return list(found)


def _named(engine: Engine, paths: Iterable[str]) -> dict[str, Entry]:
    entries = engine.root.workspace.index.entries
    places = [engine.root.files.relative(path) for path in paths]
    return _entries(
        engine, {place: place.partition("/")[2] for place in places if entries.get(place, FOLDER) != FOLDER}
    )


def _entries(engine: Engine, names: dict[str, str]) -> dict[str, Entry]:
    """Of two files that would get one name, the second keeps its whole path."""
    entries, holders, named = engine.root.workspace.index.entries, dict[str, str](), {}
    for place, name in sorted(names.items()):
        is_taken = entries[holders.setdefault(name, place)] != entries[place]
        named[f"{engine.root.path}/{place}"] = place if is_taken else name
    return links.gather(BuildView(engine.root), named)


def _is_elf(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
