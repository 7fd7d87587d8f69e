"""Imports each top package and extension module of a wheel as its users would: in a process of its own."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.action.model import Result
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import OrchError
from orchestrator.package.elf import Elf
from orchestrator.pipeline.verify.environment import IN_SITE_PACKAGES, TestEnvironment
from orchestrator.pipeline.verify.libraries import Needs
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import Entries

# It leaves the modules that are then loaded, and the files that are mapped.
_IMPORT = """
import importlib, sys
try:
    for name in sys.argv[2:]:
        importlib.import_module(name)
except BaseException as error:
    import traceback
    first = error
    while first.__context__:
        first = first.__context__
    for each in dict.fromkeys([error, first]):
        print(*traceback.format_exception_only(type(each), each), sep="", end="")
    sys.exit(1)
modules = list(sys.modules)
import json, os
with open("/proc/self/maps", "rb") as maps, open(sys.argv[1], "w") as file:
    mapped = {os.fsdecode(line.split(None, 5)[-1].strip()) for line in maps}
    json.dump([modules, sorted(mapped)], file)
"""
_NOT_FOR_IMPORT = frozenset(("test", "tests", "setup", "conftest", "__main__"))
_HOLDS_DATA = _NOT_FOR_IMPORT | {"bin", "doc", "docs", "etc", "examples", "include", "lib", "lib64", "share"}
_WAY_OUT = "Mend the package, or try it another way with `verify.run` in orch.toml."


@dataclass
class Imports:
    test_env: TestEnvironment
    task: SingleAttempt
    wheel: str
    contents: Entries
    binaries: Mapping[str, Elf]
    needs: Needs
    imported: list[str] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)

    async def run(self, only_doubtful: bool) -> None:
        """With `only_doubtful`, just the modules for which the loader alone does not find all libraries."""
        files = [name for name, each in self.binaries.items() if each.is_module]
        extensions = {
            _dotted(name): name for name in files if not only_doubtful or name in self.needs.unreached
        }
        extensions.pop("", None)
        loaded: dict[
            str, list[str]
        ] = {}  # for each module that an import has brought: the files mapped by then
        for name in () if only_doubtful else self._top_modules:
            modules, mapped = await self._import(name, [[]])
            loaded.update((each, mapped) for each in modules if f"{each}.".startswith(f"{name}."))
        for name, file in sorted(extensions.items()):
            if name not in loaded:
                modules, mapped = await self._import(name, [[], *await in_thread(self._leads, name, file)])
                loaded.update({name: mapped} if modules else {})
            if name in loaded:
                self._require_own_libraries(name, file, loaded[name])
        self.imported = sorted(loaded.keys() & {*extensions, *self._top_modules})

    @cached_property
    def _top_modules(self) -> list[str]:
        return _tops(self.contents)

    async def _import(self, name: str, leads: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
        """After the first of `leads` with which it works. Empty if it lacks an external library."""
        result, failures = self.task.scratch / "imported", list[Result]()
        seen_at = f"{self.task.scratch_seen_at}/{result.name}"
        for lead in leads:
            result.unlink(missing_ok=True)
            finished = await self.test_env.run(
                ["python", "-I", "-c", _IMPORT, seen_at, *lead, name], plain=True
            )
            if finished.succeeded and result.exists():
                self.task.reported.append(finished)
                modules, mapped = json.loads(result.read_bytes())
                return [*modules, name], mapped
            failures.append(finished)
        if absent := sorted(
            each for each in self.needs.absent if any(each in one.output for one in failures)
        ):
            self.untried.append(f"{name} was not imported: the coordinator has no {absent[0]}.")
            return [], []
        last = failures[-1]
        reason = "\n".join(last.output.strip().splitlines()[-4:]) or last.reason
        self.task.reported.append(last)
        self.task.failed_command = f"python -c 'import {', '.join([*leads[-1], name])}'"
        raise OrchError(f"{self.wheel} fails to import {name}: {reason}", _WAY_OUT)

    def _leads(self, name: str, file: str) -> list[list[str]]:
        """What its users may import first: a dependency with its libraries, or a package that imports it."""
        if file not in self.needs.unreached and "." in name:
            return []
        own = {top.partition(".")[0] for top in self._top_modules}
        providers = {self.needs.providers[each] for each in self.needs.unreached.get(file, ())} - own - {""}
        last = re.escape(name.rpartition(".")[2])
        statement = re.compile(rf"(?m)^[^#\n]*\b(?:import|from|import_module)\b.*\b{last}\b".encode())
        blobs = self.task.engine.root.workspace.blobs
        importers = [
            dotted
            for path, entry in sorted(self.contents.items(), key=lambda row: (row[0].count("/"), row[0]))
            if path.endswith(".py") and (dotted := _dotted(path)).partition(".")[0] in own
            if not dotted.endswith("__main__") and statement.search(blobs.get(entry.content))
        ]
        return [*([sorted(providers)] if providers else []), *([each] for each in importers[:3])]

    def _require_own_libraries(self, name: str, file: str, mapped: Sequence[str]) -> None:
        for library, path in self.needs.unreached.get(file, {}).items():
            if path and os.path.realpath(path) in mapped:
                raise OrchError(
                    f"{name} does not find the package's {library}, and took this machine's {path}",
                    "Set its INSTALL_RPATH from $ORIGIN, or set `package.repair`.",
                )


def _dotted(path: str) -> str:
    """Empty if it cannot be imported."""
    folder, _, name = IN_SITE_PACKAGES.sub("", path).rpartition("/")
    parts = [*filter(None, folder.split("/")), name.partition(".")[0]]
    return ".".join(parts).removesuffix(".__init__") if all(map(str.isidentifier, parts)) else ""


def _tops(contents: Entries) -> list[str]:
    """Top modules and packages. In a namespace, those are the outermost packages with an `__init__.py`."""
    names = {_dotted(path): path for path in contents if path.endswith(".py")}
    packages = {name for name, path in names.items() if path.endswith("/__init__.py")}

    def is_top(name: str) -> bool:
        *above, last = name.split(".")
        is_outermost = all(".".join(above[: end + 1]) not in packages for end in range(len(above)))
        is_in_namespace = name in packages and is_outermost and _HOLDS_DATA.isdisjoint(above)
        return bool(name) and last not in _NOT_FOR_IMPORT and (not above or is_in_namespace)

    return sorted(filter(is_top, names))
