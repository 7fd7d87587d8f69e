"""The configure stage: runs CMake whenever its answer could differ from a fresh one.

It always starts afresh: a kept cache holds old defaults and old answers of checks, and a script that patches
or appends would do so twice.
"""

import os
import re
import shlex
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from orchestrator.errors import OrchError
from orchestrator.execute import overlay
from orchestrator.execute.threads import in_thread, run_process
from orchestrator.stages.context import Context
from orchestrator.stages.downloads import Downloads
from orchestrator.stages.keys.facts import Action, Command, Variables, differences, with_reads
from orchestrator.stages.manifest import NAME, Manifest, load
from orchestrator.stages.single import Task, count_current, run_single
from orchestrator.stages.toolchains import Toolchains
from orchestrator.store.digests import digest_text
from orchestrator.workspace.pristine import Pristine
from orchestrator.workspace.workspace import Workspace

_DEFAULTS = {
    "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
    "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",  # so that fetched programs find the fetched libraries
}
_LANGUAGES = {"C": "c", "CXX": "c++", "CUDA": "cu"}
_GLOB_CHECK = "CMakeFiles/VerifyGlobs.cmake"
_FACT = "configure"
_NOT_FOUND = re.compile(
    r"Cannot find source file|does not (exist|appear to contain)|not an existing|find requested file"
)
_MAY_BE_LEFT_OUT = (
    "If you do have the file that it misses, Orch did not send it. In orch.toml, see `include` "
    "(for files that git ignores), `exclude`, and `mounts` (for those outside the checkout)."
)
_SUMMARIES = {
    "<names>": "a file was added, removed or renamed, or its mode changed",
    "<git>": "git's refs, index or dirty state changed",
    "<programs>": "a compiler, CMake, ninja or Python is another one",
}
_manifests: WeakKeyDictionary[Workspace, Manifest] = WeakKeyDictionary()


def cache_entries(context: Context, folder: str) -> dict[str, str]:
    path = f"{folder}/CMakeCache.txt"
    text = os.fsdecode(context.files.read(path)) if context.files.digest(path) else ""
    return dict(re.findall(r"(?m)^([^#/:\n][^:\n]*):\w+=(.*)$", text))


def last_key(context: Context) -> str:
    """It covers the names of all the upload's files."""
    return str(context.workspace.ledger.fact(_FACT)["inputs"])


class Configure:
    def __init__(self, context: Context, check_out_git: Callable[[bool], None]) -> None:
        """`check_out_git(force)` brings the workspace's repositories in line with the request."""
        self._context = context
        self._workspace = context.workspace
        self._check_out_git = check_out_git
        self._toolchains = Toolchains(context)
        self._used: list[str] = []
        self._used_git = False
        request = context.request
        stated = {name.partition(":")[0] for name in request.defines}
        defines = {name: value for name, value in _DEFAULTS.items() if name not in stated} | request.defines
        self._argv = [
            *(
                request.environment.cmake,
                "-S",
                f"{context.root}/{context.project}",
                "-B",
                context.build_folder,
            ),
            *("-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={context.ninja}"),
            *(f"-D{name}={context.for_commands(value)}" for name, value in defines.items()),
        ]

    async def run(self) -> Manifest:
        context, workspace = self._context, self._workspace
        last = workspace.ledger.fact(_FACT)
        if causes := await self._causes(last):
            await self._configure(causes)
        else:
            await in_thread(self._check_out_git, False)
            count_current(context, "configure", "cmake")
        if workspace not in _manifests:
            _manifests[workspace] = await in_thread(self._read_manifest)
        return _manifests[workspace]

    async def _causes(self, last: Any) -> list[str]:
        """Why configure must run; empty if it need not."""
        if not last or "facts" not in last:
            return ["first run in this workspace: configure is not cached"]
        action = await self._inputs(**last["uses"])
        if action.key == last["inputs"]:
            return ["a glob outside the tree finds other files"] * await self._outside_glob_changed()
        old, new = (with_reads(facts, ()) for facts in (last["facts"], action.facts()))
        found = differences(old, new, lambda path: path.removeprefix("src/"))
        causes = [_SUMMARIES.get(each.path, each.text) for each in found]
        return causes or ["its environment differs"]

    async def _configure(self, causes: list[str]) -> None:
        context, workspace = self._context, self._workspace
        _manifests.pop(workspace, None)
        workspace.ledger.put_fact(_FACT, None)
        workspace.save()
        await run_single(context, "configure", "cmake", causes, self._run_cmake)
        context.look_again()
        cache = cache_entries(context, context.build_folder)
        manifest = _manifests[workspace] = await in_thread(self._read_manifest)
        listed = [context.files.locate(path) or path for path in manifest.configure_inputs]
        uses: dict[str, Any] = {
            "sources": sorted({*self._used, *(path for path in listed if path in workspace.uploaded)}),
            "outside": [path for path in listed if path.startswith("/")],
            "compilers": {
                language: path
                for name, language in _LANGUAGES.items()
                if (path := cache.get(f"CMAKE_{name}_COMPILER"))
            },
            "git": self._used_git,
        }
        action = await self._inputs(**uses)
        workspace.ledger.put_fact(_FACT, {"inputs": action.key, "facts": action.facts(), "uses": uses})
        workspace.save()

    async def _run_cmake(self, task: Task) -> None:
        workspace = self._workspace
        repositories = [
            workspace.root / "src" / each.path for each in self._context.request.source.repositories
        ]

        def prepare() -> Pristine:
            pristine = Pristine(workspace)
            self._check_out_git(True)
            downloads.restore()
            pristine.watch(repositories)
            return pristine

        def conclude(pristine: Pristine) -> None:
            self._used, self._used_git = pristine.sources_used(), pristine.git_used()
            if f"{self._context.project}/CMakeLists.txt" not in self._used:
                # This file system keeps no atimes, so anything may have been read.
                self._used, self._used_git = list(workspace.uploaded), True
            pristine.finish()

        downloads, finished = Downloads(self._context), None
        task.downloads, task.folder = True, self._context.build_folder
        pristine = await in_thread(prepare)
        try:
            finished = await run_process(self._context.launch(self._argv, task.layer, direct=True))
        finally:
            await in_thread(conclude, pristine)
            downloads.keep(complete=bool(finished and not finished.status))
            await in_thread(workspace.save)
        remedy = _MAY_BE_LEFT_OUT * bool(_NOT_FOUND.search(" ".join(finished.output.split())))
        task.check(finished, shlex.join(self._argv), "CMake could not configure the project", remedy)

    async def _inputs(
        self, sources: list[str], outside: list[str], compilers: dict[str, str], git: bool
    ) -> Action:
        """Any file's name counts, since a glob or a check for a file leaves no trace."""
        context = self._context
        environment = context.environment
        # A compiler that appears earlier on PATH is the one that a fresh configure would take.
        programs = [self._toolchains.program(name, context.build_folder) for name in ("cc", "c++", "nvcc")]
        toolchains = [await self._toolchains.of(path, language, ()) for language, path in compilers.items()]
        programs += [
            environment.ninja,
            environment.python,
            environment.toolchain,
            *(each.fingerprint for each in toolchains),
        ]
        repositories = [each.path for each in context.request.source.repositories]
        files = [
            ("<names>", self._workspace.names()),
            ("<git>", context.git_state if git else str(repositories)),
            ("<programs>", digest_text(*programs)),
            *((path, str(self._workspace.uploaded.get(path, ""))) for path in sources),
            *((path, context.files.digest(path)) for path in (environment.cmake, *outside)),
        ]
        variables = Variables(environment.variables, environment.packages)
        return Action(Command(tuple(self._argv), None, variables, files, ()), (), (), (), (), set(), 0)

    async def _outside_glob_changed(self) -> bool:
        """`_inputs` covers globs within the tree. CMake's own check is run for any that lead out of it."""
        context = self._context
        script = f"{context.build_folder}/{_GLOB_CHECK}"
        if not context.files.digest(script):
            return False
        patterns = re.findall(
            r'^file\(GLOB.*"(.*)"\)$', os.fsdecode(context.files.read(script)), re.MULTILINE
        )
        if all(map(context.files.relative, patterns)):
            return False
        with overlay.temporary(self._workspace.scratch) as layer:
            checked = await run_process(context.launch([context.environment.cmake, "-P", script], layer))
        return "GLOB mismatch" in checked.output

    def _read_manifest(self) -> Manifest:
        context, workspace = self._context, self._workspace
        if not context.files.digest(f"{context.build_folder}/{NAME}"):
            raise OrchError(
                f"CMake wrote no {NAME}", "Orch needs the Ninja generator: do not set CMAKE_GENERATOR."
            )
        manifest = load(context.files, context.build_folder)
        workspace.forget_steps(manifest.outdated(workspace))
        return manifest
