"""Lets a user into the workspace that a build has left: for its files, or with a shell."""

import asyncio
import contextlib
import re
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from google.protobuf import json_format

from orchestrator.coordinator.shell import Shell, open_shell
from orchestrator.coordinator.workspaces import Workspaces
from orchestrator.errors import UsageError
from orchestrator.pipeline import collect, globs
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.folders import empty_folder, remove
from orchestrator.store.tree import Entry
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.messages import Artifact, Build, BuildRequest
from orchestrator.wire.v1 import orch_pb2 as api
from orchestrator.workspace import failed_outputs
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.workspace import Workspace

_FACT = "last request"
# Any other variable may hold a secret, so the client brings it again.
_KEPT = re.compile(
    r"PATH|LANG|CC|CXX|CUDA(HOST)?CXX|NVCC_CCBIN|\w*FLAGS|VIRTUAL_ENV|CONDA_PREFIX|PYTHONUSERBASE|\w*_ARCH(_LIST|S)"
)


def leave_word(workspace: Workspace, build: str, request: BuildRequest) -> None:
    variables = {
        name: value for name, value in request.environment.variables.items() if _KEPT.fullmatch(name)
    }
    kept = replace(request, environment=replace(request.environment, variables=variables, packages=""))
    workspace.database.put_fact(_FACT, (build, json_format.MessageToDict(encode(kept, api.BuildRequest))))


def note_build(workspace: Workspace, build: str) -> None:
    """Before it changes any file."""
    if fact := workspace.database.fact(_FACT):
        workspace.database.put_fact(_FACT, (build, fact[1]))


def last_build(workspace: Workspace) -> str:
    return str(workspace.database.fact(_FACT, [""])[0])


class WorkspaceAccess:
    def __init__(self, workspaces: Workspaces, sandbox: Sandbox, git_stores: Path, snapshots: Path) -> None:
        empty_folder(snapshots)
        self._snapshots = snapshots
        self._workspaces = workspaces
        self._sandbox = sandbox
        self._git_stores = git_stores
        self._shells: dict[str, asyncio.Event] = {}  # Those that hold their workspace end when it is set.

    def end_shells(self) -> bool:
        """Whether there was one that a build would have had to wait for."""
        for ending in self._shells.values():
            ending.set()
        return bool(self._shells)

    async def files(self, build: Build, patterns: Sequence[str]) -> list[Artifact]:
        if build.workspace in self._shells:
            return await _matching(
                self._execution_root(self._workspaces.in_use[build.workspace], {}), build, patterns
            )
        async with self._enter(build, {}) as execution_root:
            return await _matching(execution_root, build, patterns)

    @contextlib.asynccontextmanager
    async def for_shell(self, build: Build, variables: Mapping[str, str]) -> AsyncIterator[Shell]:
        """With overlays it gets a snapshot, and leaves the workspace to the next build."""
        async with contextlib.AsyncExitStack() as holding, contextlib.AsyncExitStack() as lasting:
            root = await holding.enter_async_context(self._enter(build, variables))
            folder = Path(tempfile.mkdtemp(dir=self._snapshots))
            lasting.push_async_callback(in_thread, remove, folder)
            shell = await lasting.enter_async_context(open_shell(root, folder, last_build(root.workspace)))
            if self._sandbox.has_overlays:
                await holding.aclose()
            else:
                self._shells[build.workspace] = shell.ending
                holding.callback(self._shells.pop, build.workspace)
            yield shell

    @contextlib.asynccontextmanager
    async def _enter(self, build: Build, variables: Mapping[str, str]) -> AsyncIterator[ExecutionRoot]:
        if self._shells:
            raise UsageError(
                "another `orch shell` is open, and there is no sandbox", "Use that one, or end it."
            )
        if not build.ended or self._workspaces.is_held(build.workspace):
            raise UsageError(
                "a build is using this workspace", "`orch watch` waits for it, and `orch cancel` ends it."
            )
        if not self._workspaces.exists(build.workspace):
            raise _gone(build)
        async with self._workspaces.hold(build.workspace) as workspace:
            if not last_build(workspace):
                raise _gone(build)
            yield self._execution_root(workspace, variables)

    def _execution_root(self, workspace: Workspace, variables: Mapping[str, str]) -> ExecutionRoot:
        stored = json_format.ParseDict(
            workspace.database.fact(_FACT)[1], api.BuildRequest(), ignore_unknown_fields=True
        )
        request = decode(stored, BuildRequest)
        environment = replace(request.environment, variables={**variables, **request.environment.variables})
        return ExecutionRoot(
            replace(request, environment=environment), workspace, self._sandbox, self._git_stores
        )


async def _matching(execution_root: ExecutionRoot, build: Build, patterns: Sequence[str]) -> list[Artifact]:
    """A symlink gives the file that it leads to."""
    workspace, left = execution_root.workspace, failed_outputs.read(execution_root.workspace)
    if (last := last_build(workspace)) != build.id:
        raise UsageError(
            f"the workspace no longer has the files of build {build.id}: build {last} has used it since",
            f"Without --path you still get its artifacts. For the present files, name build {last}.",
        )
    files: dict[str, Entry] = {}
    for pattern in patterns:
        if not pattern.startswith(("build/", "src/")):
            raise UsageError(
                f"{pattern[:200]!r} is not under build/ or src/", "Write it as 'build/**/*.log'."
            )
        places = {
            path: execution_root.files.locate(f"{execution_root.path}/{path}")
            for path in globs.in_index(workspace.index, pattern)
        }
        workspace.restock(places.values())
        found = {
            path: entry for path, place in places.items() if (entry := workspace.index.entries.get(place))
        }
        found |= {path: left[path] for path in filter(globs.as_spec(pattern).match_file, left)}
        found = {
            path: entry
            for path, entry in found.items()
            if entry.is_file and not re.search("[\ud800-\udfff]", path)
        }
        if not found:
            raise UsageError(
                f"no file in the workspace matches {pattern[:200]!r}", "`orch shell` lets you look."
            )
        files |= found
    return await in_thread(collect.describe, workspace.blobs, files)


def _gone(build: Build) -> UsageError:
    return UsageError(f"build {build.id} has no workspace any more", "Submit again to make one.")
