"""The configure stage: runs CMake whenever its answer could differ from a fresh one.

It always starts afresh: a kept cache holds old defaults and old answers of checks, and a script that patches
or appends would do so twice.
"""

import re
import shlex
from collections.abc import Awaitable, Callable
from functools import partial

from orchestrator.action.key import Command, Variables
from orchestrator.action.model import Action, Result
from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import LastRun
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import OrchError
from orchestrator.executors.executor import RunOptions
from orchestrator.pipeline.downloads import Downloads
from orchestrator.pipeline.fresh_files import FreshFiles
from orchestrator.pipeline.script_downloads import ScriptDownloads
from orchestrator.rules.manifest import NAME, Manifest
from orchestrator.sandbox.threads import in_thread
from orchestrator.workspace.file_view import UploadView
from orchestrator.workspace.fresh_tree import FreshTree, adopt_as_configured

_DEFAULTS = {"CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
_FAILED = "CMake could not configure the project"
_NOT_FOUND = re.compile(
    r"Cannot find source file|does not (exist|appear to contain)|not an existing|find requested file"
)
_MAY_BE_LEFT_OUT = (
    "If you do have the file that it misses, Orch did not send it. In orch.toml, see `include` "
    "(for files that git ignores), `exclude`, and `mounts` (for those outside the checkout)."
)


class Configure:
    """Its last run's value has the digests of the generated files that CMake included, as it found them."""

    def __init__(self, engine: Engine, check_out_git: Callable[[bool], None]) -> None:
        """`check_out_git(force)` brings the workspace's repositories in line with the request."""
        root = self._root = engine.root
        self._engine = engine
        self._caches = engine.caches
        self._workspace = root.workspace
        self._check_out_git = check_out_git
        stated = {name.partition(":")[0] for name in root.request.defines}
        defines = {
            name: value for name, value in _DEFAULTS.items() if name not in stated
        } | root.request.defines
        self._argv = (
            *(root.environment.cmake, "-S", f"{root.path}/{root.project}", "-B", root.build_folder),
            *("-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={root.ninja}"),
            *(f"-D{name}={root.for_commands(value)}" for name, value in defines.items()),
        )
        command = Command(self._argv, Variables.of(root.environment))
        self._last = LastRun(engine, "configure", "cmake", command, UploadView(root))

    @property
    def key(self) -> str:
        return self._last.key

    async def run(self) -> Manifest:
        if causes := await self._last.causes():
            leavings = FreshFiles(self._engine, self._check_out_git, has_steps=False)
            return await self._configure(
                partial(self._last.settle, causes, self._run_cmake, leavings), self._as_configured
            )
        return await self._read_manifest(is_new=False)

    async def regenerate(self, manifest: Manifest) -> Manifest:
        """As ninja would, on the files that the steps have written so far."""
        run = partial(self._run_again, manifest.regenerating[-1].command)
        causes = ["a generator has changed a file that CMake includes"]
        return await self._configure(partial(self._last.run, causes, run), self._root.files.digest)

    def made_from(self) -> dict[str, str]:
        return dict(self._last.value)

    def accept(self, manifest: Manifest) -> None:
        """The included files, as they are now, lead to no other manifest."""
        included = {path: self._root.files.digest(path) for path in manifest.generated_inputs()}
        if included != self._last.value:
            self._last.update(included)

    async def _configure(
        self, run: Callable[[], Awaitable[object]], digest_of: Callable[[str], str]
    ) -> Manifest:
        self._last.forget()
        await run()
        self._last.forget()  # until its manifest has been read
        manifest = await self._read_manifest(is_new=True)
        self._last.update({path: digest_of(path) for path in manifest.generated_inputs()})
        self._workspace.save()
        return manifest

    async def _run_cmake(self, task: SingleAttempt) -> None:
        task.downloads, task.folder = True, self._root.build_folder
        fetched = ScriptDownloads(self._root, self._caches.actions)
        result = await self._run_afresh(task, fetched)
        while not fetched.accept(task.layer, result.succeeded):
            result = await self._run_afresh(task, fetched)
        remedy = _MAY_BE_LEFT_OUT if _NOT_FOUND.search(" ".join(result.output.split())) else ""
        task.check(result, shlex.join(self._argv), _FAILED, remedy)

    async def _run_afresh(self, task: SingleAttempt, fetched: ScriptDownloads) -> Result:
        def prepare() -> FreshTree:
            fresh_tree = FreshTree(self._workspace)
            self._check_out_git(True)
            downloads.restore()
            fetched.restore()
            return fresh_tree

        downloads, result = Downloads(self._root, self._caches.actions), None
        fresh_tree = await in_thread(prepare)
        action = Action(argv=(*self._argv, *fetched.options(task.layer)), folder=self._root.build_folder)
        try:
            result = await task.run(action, RunOptions(absorb=fresh_tree.absorb))
        finally:
            await in_thread(fresh_tree.finish)
            downloads.keep(complete=bool(result and result.succeeded))
            task.given = downloads.restored
            await in_thread(self._workspace.save)
        return result

    async def _run_again(self, command: str, task: SingleAttempt) -> None:
        task.folder = self._root.build_folder
        task.reads.update(self._last.reads or ())  # CMake's cache spares it many of them.
        action = Action(argv=("/bin/sh", "-c", command), folder=task.folder)
        try:
            result = await task.run(action, RunOptions(absorb=partial(adopt_as_configured, self._workspace)))
        finally:
            await in_thread(self._workspace.save)
        task.check(result, command, _FAILED)

    def _as_configured(self, path: str) -> str:
        entry = self._workspace.base(self._root.files.locate(path))
        return entry.content if entry else ""

    async def _read_manifest(self, is_new: bool) -> Manifest:
        root, workspace = self._root, self._workspace
        if not root.files.digest(f"{root.build_folder}/{NAME}"):
            raise OrchError(
                f"CMake wrote no {NAME}", "Orch needs the Ninja generator: do not set CMAKE_GENERATOR."
            )
        manifest = await in_thread(self._caches.manifests.load, root.files, root.build_folder)
        if is_new or workspace.manifests.get(root.build_folder) is not manifest:
            await in_thread(lambda: workspace.forget_steps(manifest.outdated(workspace)))
        workspace.manifests[root.build_folder] = manifest
        return manifest
