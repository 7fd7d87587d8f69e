"""Points the run paths that lead into the build folder at the libraries that are delivered with a file.

CMake gives them to whatever it links, and the build relies on them. So they change only on the way out.
"""

import importlib.metadata
import os
import posixpath
import shutil
from collections.abc import Mapping
from contextlib import suppress

from orchestrator.action.model import Action
from orchestrator.errors import OrchError
from orchestrator.package import elf
from orchestrator.package.elf import Elf
from orchestrator.sandbox import overlay
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.threads import in_thread, run_process
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entries, Entry, Kind, as_entries
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import basename

_PATCH = """
while [ $# -gt 0 ]; do
  ./patchelf $3 ${2:+--set-rpath} "${2:---remove-rpath}" "$1" || exit
  shift 3
done
"""


async def relocated(root: ExecutionRoot, label: str, files: Entries) -> Entries:
    """The project's own command or backend answers for its run paths itself."""
    if root.request.command or root.request.backend:
        return files
    wanted = await in_thread(_wanted, root, files)
    keys = {name: digest_text(files[name].content, *arguments) for name, arguments in wanted.items()}
    database, fact = root.workspace.database, f"relocated {label}"
    last = as_entries(database.fact(fact, {}))
    lost = root.workspace.blobs.find_missing([entry.content for entry in last.values()])
    made = {key: last[key] for key in keys.values() if key in last and last[key].content not in lost}
    if due := {key: (files[name], wanted[name]) for name, key in keys.items() if key not in made}:
        made |= await _patched(root, due)
    if made != last:
        database.put_fact(fact, made)
    return files | {name: made[key] for name, key in keys.items()}


def _wanted(root: ExecutionRoot, files: Entries) -> dict[str, tuple[str, str]]:
    """For each file that needs another run path: that, and patchelf's option for its kind."""
    folders: dict[str, list[str]] = {}
    for name in files:
        if ".so" in name and files[name].kind is not Kind.FOLDER:
            folders.setdefault(basename(name), []).append(posixpath.dirname(name))
    wanted = {}
    for name, entry in files.items():
        if entry.kind is Kind.EXECUTABLE or ".so" in name:
            with suppress(OrchError):  # A damaged file comes back as it is.
                for binary in elf.survey(root.workspace.blobs, {name: entry}).values():
                    paths = [
                        new
                        for old in binary.run_paths
                        for new in _replacements(root, name, binary, old, folders)
                    ]
                    if paths != list(binary.run_paths):
                        wanted[name] = (
                            ":".join(dict.fromkeys(paths)),
                            "--force-rpath" if binary.has_rpath else "",
                        )
    return wanted


def _replacements(
    root: ExecutionRoot, name: str, binary: Elf, path: str, folders: Mapping[str, list[str]]
) -> list[str]:
    """A path that the config itself states is the user's, and stays."""
    stated = (*root.request.defines.values(), *root.request.environment.variables.values())
    is_stated = any(path in root.for_commands(value).replace(":", ";").split(";") for value in stated)
    if is_stated or not within(os.path.normpath(path), [root.build_folder]):
        return [path]
    place, own = root.files.locate(path), posixpath.dirname(name)
    held = sorted(folders.keys() & set(map(basename, root.workspace.index.children(place))))
    found = []
    for library in [each for each in held if each in binary.needed] or held:
        # Of several copies, the one that has kept its place, or else the nearest.
        ways = {posixpath.relpath(f"/{folder}", f"/{own}"): folder for folder in folders[library]}
        found.append(
            min(ways, key=lambda way: (f"build/{ways[way]}".rstrip("/") != place, way.count("/"), way))
        )
    return ["$ORIGIN" if way == "." else f"$ORIGIN/{way}" for way in found]


async def _patched(root: ExecutionRoot, due: Mapping[str, tuple[Entry, tuple[str, str]]]) -> Entries:
    blobs = root.workspace.blobs
    program = next(each for each in importlib.metadata.files("patchelf") or () if each.name == "patchelf")
    with overlay.temporary(root.workspace.scratch) as layer:
        scratch = layer / "scratch"

        def lay_out() -> None:
            shutil.copy(program.locate(), scratch)
            for key, (entry, _) in due.items():
                os.replace(blobs.copy_out(entry, 0), scratch / key)

        await in_thread(lay_out)
        argv = [
            "/bin/sh",
            "-c",
            _PATCH,
            "orch",
            *(word for key, (_, how) in due.items() for word in (key, *how)),
        ]
        finished = await run_process(
            root.launch_action(Action(argv=tuple(argv), folder=root.sandbox.scratch_of(layer)), layer)
        )
        if finished.status:
            raise OrchError(
                f"cannot set a built file's run path: {finished.output.strip()[-300:]}",
                "Build with -D CMAKE_BUILD_RPATH_USE_ORIGIN=ON, which needs no such change.",
            )
        return await in_thread(
            lambda: {key: blobs.put_file(scratch / key, (scratch / key).stat()) for key in due}
        )
