"""Notices native code that came about behind the scheduler's back: compiled by a step, or downloaded."""

import re
from collections.abc import Iterable, Mapping

from orchestrator.errors import OrchError
from orchestrator.observe.recorder import Recorder
from orchestrator.package.elf import Elf
from orchestrator.rules.plan import Plan
from orchestrator.store.tree import Entry
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import CONFIGURE, basename

_OF_A_CHECK = re.compile(r"/CMakeFiles/(?![^/]+\.dir/)|/meson-private/")
_NAMED = 3


def note_objects(root: ExecutionRoot, recorder: Recorder, plan: Plan, written: Iterable[str]) -> None:
    """A script that calls the compiler for an object that it declares is no surprise."""
    declared = () if plan.make_jobs else set(map(root.place_of, plan.outputs))
    count_objects(root, recorder, plan.label, plan.name, (path for path in written if path not in declared))


def count_objects(
    root: ExecutionRoot, recorder: Recorder, label: str, owner: str, written: Iterable[str]
) -> None:
    index = root.workspace.index
    objects = (
        index.entries.get(path) for path in written if _is_object(path) and index.owners.get(path) == owner
    )
    if count := sum(bool(entry and entry.content not in recorder.called_objects) for entry in objects):
        recorder.unscheduled[label] = count


def refuse_if_fetched(
    root: ExecutionRoot,
    recorder: Recorder,
    wheel: str,
    files: Mapping[str, Entry],
    binaries: Mapping[str, Elf],
) -> None:
    """What is built or packed here leaves its files in the workspace. A wheel that came whole does not."""
    if not binaries or recorder.unscheduled or {"compile", "link"} & {*recorder.stages.values()}:
        return
    names, contents = set(map(basename, binaries)), {files[path].content for path in binaries}
    entries = root.workspace.index.entries
    if not any(basename(path) in names or entry.content in contents for path, entry in entries.items()):
        raise OrchError(
            f"the project seems to download {wheel} in place of building it: "
            f"nothing was compiled, and the build has no file like its {min(binaries)}",
            "Look in its setup.py for the variable that forces a build, such as NAME_FORCE_BUILD, "
            "and set it with --env.",
        )


def warn_of_foreign(
    root: ExecutionRoot,
    recorder: Recorder,
    wheel: str,
    files: Mapping[str, Entry],
    binaries: Mapping[str, Elf],
) -> None:
    """A file may be stripped or renamed on its way into the wheel, so its name or its content will do."""
    index, settled = root.workspace.index, recorder.stages
    compilers = {owner for path, owner in index.owners.items() if _is_object(path)} - {CONFIGURE}
    made = [
        path
        for path, owner in index.owners.items()
        if path in index.entries and (settled.get(owner) == "link" or owner in compilers or scope_of(owner))
    ]
    names, contents = {_stem(path) for path in made}, {index.entries[path].content for path in made}
    # setuptools links a module itself, from objects that it or ninja has compiled.
    request = root.request
    runs_own = request.command or request.backend or (request.package and request.package.command)
    links_modules = bool(compilers or recorder.unscheduled or "compile" in settled.values()) and bool(
        runs_own
    )
    foreign = [
        path
        for path, binary in sorted(binaries.items())
        if _stem(path) not in names and files[path].content not in contents
        if not (links_modules and binary.is_module)
    ]
    if foreign:
        more = f" and {len(foreign) - _NAMED:,} more" if len(foreign) > _NAMED else ""
        recorder.note(
            f"{wheel} holds native code that no step built: {', '.join(foreign[:_NAMED])}{more}. "
            "If the project has downloaded it, your edits are not in it.",
            warning=True,
        )


def _is_object(path: str) -> bool:
    return path.endswith(".o") and not _OF_A_CHECK.search(path)


def _stem(path: str) -> str:
    return basename(path).partition(".")[0]
