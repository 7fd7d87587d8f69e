"""For `orch run`: finds the program among what was built, and offers it with all that it may open."""

import difflib
import os
import posixpath
import re

from orchestrator.engine.engine import Engine
from orchestrator.errors import UsageError
from orchestrator.pipeline import collect, local_files, runtime_files
from orchestrator.pipeline.local_files import OUTSIDE, LocalPaths
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER, Entries, Kind
from orchestrator.wire.messages import Program

_ONLY_FOR_BUILDING = re.compile(
    r"\.(o|obj|a|d|ddi|gcm|[gp]ch|gcno|rsp|ninja|cmake|whl)$|/(CMakeCache\.txt|compile_commands\.json|\.ninja_\w+)$"
    r"|^build/tmp/|/(meson-\w+|_deps/[^/]+-(src|subbuild)|\.cmake)/|/CMakeFiles/(?!.*\.(dwo|c|cxx)$)|/CMakeFiles/\d"
)


async def prepare(engine: Engine, manifest: Manifest | None) -> None:
    root, name = engine.root, engine.root.request.program
    place = _find(engine, manifest, name)
    libraries = await in_thread(runtime_files.libraries_of, root, f"{root.path}/{place}")
    index = root.workspace.index
    places = [
        each
        for each in index.owners
        if index.entries.get(each, FOLDER) != FOLDER and collect.is_up_to_date(engine, each)
        if each == place or not _ONLY_FOR_BUILDING.search(each)
    ]
    files = LocalPaths(root).entries(places) | await in_thread(runtime_files.coverage_notes, engine)
    files |= await in_thread(_outside, engine, [each for each in libraries if not root.files.relative(each)])
    await in_thread(root.workspace.restock, places)
    local_files.offer(engine, f"run {name}", files)
    folders = (root.files.relative(each) or OUTSIDE + each for each in map(posixpath.dirname, libraries))
    engine.recorder.update(program=Program(place, tuple(dict.fromkeys(folders)), root.path))


def _find(engine: Engine, manifest: Manifest | None, name: str) -> str:
    files, index = engine.root.files, engine.root.workspace.index

    def is_program(place: str) -> bool:
        is_executable = index.entries.get(place, FOLDER).kind is Kind.EXECUTABLE
        return is_executable and not re.search(r"\.so[.\d]*$|/CMakeFiles/", place)

    if manifest:
        found = list(
            filter(is_program, map(files.locate, manifest.through_phonies([posixpath.normpath(name)])))
        )
    else:
        found = [
            place for place in sorted(index.owners) if f"/{place}".endswith(f"/{name}") and is_program(place)
        ]
    if len(found) == 1:
        return found[0]
    if found:
        paths = [place.partition("/")[2] for place in found[:5]]
        raise UsageError(f"{name} stands for several programs: {', '.join(paths)}", "Name one of them.")
    programs = sorted({posixpath.basename(place) for place in index.owners if is_program(place)})
    near = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, programs, 1))
    raise UsageError(f"{name} is not a program", f"Name an executable's target.{near}")


def _outside(engine: Engine, libraries: list[str]) -> Entries:
    """Such as a pinned toolchain's libstdc++."""
    root = engine.root
    files = ((path, root.files.on_disk(path)) for path in libraries)
    return {OUTSIDE + path: root.workspace.blobs.put_file(file, os.stat(file)) for path, file in files}
