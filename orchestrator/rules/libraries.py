"""What a linker looked for. Its list has what was found, and a new library can change that."""

import re
from collections.abc import Iterable

from orchestrator.rules.plan import Plan
from orchestrator.sandbox.files import Files
from orchestrator.workspace.index import basename

_LIBRARY = re.compile(r"(lib.+?)\.(?:so|a|dll\.a)")


def libraries(files: Files, plan: Plan, reads: Iterable[str]) -> list[str]:
    """The files in a link's search folders that could stand in for a library or start-up file."""
    names = sorted(library_names(plan, reads))
    paths = (f"{folder}/{name}" for folder in plan.search for name in names)
    return [path for path in paths if files.entry(path)]


def library_names(plan: Plan, reads: Iterable[str]) -> set[str]:
    declared = set(map(basename, plan.inputs))
    names: set[str] = set()
    for name in set(map(basename, reads)):
        if library := _LIBRARY.fullmatch(name):
            names.update(f"{library[1]}.{kind}" for kind in ("so", "a", "dll.a"))
        elif name not in declared and (name.endswith((".o", ".ld", ".specs")) or ".so." in name):
            names.add(name)
    return names
