"""The configure stage: runs CMake whenever its answer could differ from a fresh one.

It always starts afresh: a kept cache holds old defaults and old answers of checks, and a script that patches
or appends would do so twice.
"""

import os
import re
import shlex
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from orchestrator.context import Context
from orchestrator.engine.facts import Action, Command, Variables, differences
from orchestrator.engine.single import Task, count_current, run_single
from orchestrator.errors import OrchError
from orchestrator.pipeline.downloads import Downloads
from orchestrator.pipeline.script_downloads import ScriptDownloads
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.rules.manifest import NAME, Manifest, load
from orchestrator.rules.toolchains import Toolchains
from orchestrator.sandbox import overlay
from orchestrator.sandbox.process import Finished
from orchestrator.sandbox.threads import in_thread, run_process
from orchestrator.store.actions import Run
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING
from orchestrator.workspace import changes
from orchestrator.workspace.fresh_tree import FreshTree, adopt_as_configured
from orchestrator.workspace.workspace import Workspace

_DEFAULTS = {"CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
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


def last_key(context: Context) -> str:
    """It covers the names of all the upload's files."""
    return str(context.workspace.database.fact(_FACT)["inputs"])


class Configure:
    def __init__(self, context: Context, check_out_git: Callable[[bool], None]) -> None:
        """`check_out_git(force)` brings the workspace's repositories in line with the request."""
        self._context = context
        self._workspace = context.workspace
        self._check_out_git = check_out_git
        self._toolchains = Toolchains(context)
        self._used: list[str] = []
        self._used_git = False
        self._included: Callable[[str], str] = self._as_configured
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
        last = workspace.database.fact(_FACT)
        if causes := await self._causes(last):
            await self._configure(causes, self._run_cmake)
        else:
            await in_thread(self._check_out_git, False)
            count_current(context, "configure", "cmake")
        if workspace not in _manifests:
            _manifests[workspace] = await in_thread(self._read_manifest)
        return _manifests[workspace]

    async def regenerate(self, manifest: Manifest) -> Manifest:
        """As ninja would, on the files that the steps have written so far."""
        cause = "a generator has changed a file that CMake includes"
        await self._configure([cause], partial(self._run_again, manifest.regenerating[-1].command))
        return _manifests[self._workspace]

    def made_from(self) -> dict[str, str]:
        """The generated files that CMake included, as it found them."""
        return dict(self._workspace.database.fact(_FACT)["included"])

    def accept(self, manifest: Manifest) -> None:
        """Those files, as they are now, lead to no other manifest."""
        included = {path: self._context.files.digest(path) for path in manifest.generated_inputs()}
        if included != (fact := self._workspace.database.fact(_FACT))["included"]:
            self._workspace.database.put_fact(_FACT, {**fact, "included": included})

    async def _causes(self, last: Any) -> list[str]:
        """Why configure must run; empty if it need not."""
        if not last or "included" not in last:
            return ["first run in this workspace: configure is not cached"]
        action = await self._inputs(**last["uses"])
        if action.key == last["inputs"]:
            return ["a glob outside the tree finds other files"] * await self._outside_glob_changed()
        found = differences(
            Run(NOTHING, b"", 0, last["facts"]),
            action.as_run(self._context.recorder.mask),
            lambda path: path.removeprefix("src/"),
        )
        causes = [_SUMMARIES.get(each.path, each.text) for each in found]
        return causes or ["its environment differs"]

    async def _configure(self, causes: list[str], run: Callable[[Task], Awaitable[None]]) -> None:
        context, workspace = self._context, self._workspace
        _manifests.pop(workspace, None)
        workspace.database.put_fact(_FACT, None)
        workspace.save()
        await run_single(context, "configure", "cmake", causes, run)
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
        included = {path: self._included(path) for path in manifest.generated_inputs()}
        fact = {
            "inputs": action.key,
            "facts": action.as_run(context.recorder.mask).facts,
            "uses": uses,
            "included": included,
        }
        workspace.database.put_fact(_FACT, fact)
        workspace.save()

    async def _run_cmake(self, task: Task) -> None:
        task.downloads, task.folder = True, self._context.build_folder
        fetched = ScriptDownloads(self._context)
        finished = await self._run_afresh(task, fetched)
        while not fetched.accept(task.layer, succeeded=not finished.status):
            finished = await self._run_afresh(task, fetched)
        remedy = _MAY_BE_LEFT_OUT * bool(_NOT_FOUND.search(" ".join(finished.output.split())))
        task.check(finished, shlex.join(self._argv), "CMake could not configure the project", remedy)

    async def _run_afresh(self, task: Task, fetched: ScriptDownloads) -> Finished:
        workspace = self._workspace
        repositories = [
            workspace.root / "src" / each.path for each in self._context.request.source.repositories
        ]

        def prepare() -> FreshTree:
            fresh_tree = FreshTree(workspace)
            self._check_out_git(True)
            downloads.restore()
            fetched.restore()
            fresh_tree.watch(repositories)
            return fresh_tree

        def conclude(fresh_tree: FreshTree) -> None:
            self._used, self._used_git = fresh_tree.sources_used(), fresh_tree.git_used()
            if f"{self._context.project}/CMakeLists.txt" not in self._used:
                # This file system keeps no atimes, so anything may have been read.
                self._used, self._used_git = list(workspace.uploaded), True
            fresh_tree.finish()

        downloads, finished = Downloads(self._context), None
        fresh_tree = await in_thread(prepare)
        argv = [*self._argv, *fetched.options(task.layer)]
        try:
            finished = await run_process(task.heard(self._context.launch(argv, task.layer, direct=True)))
        finally:
            await in_thread(conclude, fresh_tree)
            downloads.keep(complete=bool(finished and not finished.status))
            await in_thread(workspace.save)
        return finished

    async def _run_again(self, command: str, task: Task) -> None:
        workspace, started = self._workspace, time.time_ns()
        self._used, self._used_git, self._included = (
            list(workspace.uploaded),
            True,
            self._context.files.digest,
        )
        task.folder = self._context.build_folder
        try:
            finished = await run_process(
                self._context.launch(["/bin/sh", "-c", command], task.layer, direct=True)
            )
        finally:
            adopt_as_configured(workspace, await in_thread(changes.scan, workspace, started))
            await in_thread(workspace.save)
        task.check(finished, command, "CMake could not configure the project")

    def _as_configured(self, path: str) -> str:
        entry = self._workspace.base(self._context.files.locate(path))
        return entry.content if entry else ""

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
        return Action(Command(tuple(self._argv), None, variables, files, ()))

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
