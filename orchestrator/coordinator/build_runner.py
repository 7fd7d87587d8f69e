"""Runs an accepted build in its workspace, and its second run later."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.checkout import outside_paths
from orchestrator.coordinator import environments, workspace_access
from orchestrator.coordinator.engines import Engines, teller
from orchestrator.coordinator.fleet import Fleet
from orchestrator.coordinator.second_runs import Planned, SecondRuns
from orchestrator.coordinator.sources import Sources
from orchestrator.coordinator.workspace_access import WorkspaceAccess
from orchestrator.coordinator.workspaces import Workspaces, name_of
from orchestrator.engine.second_run import with_other_times
from orchestrator.observe.recorder import Recorder
from orchestrator.rules import native
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.blobs import BadBlobError
from orchestrator.wire.mask import Mask
from orchestrator.wire.messages import TEST, Build, BuildRequest
from orchestrator.workspace.workspace import Workspace

SECOND_RUN = "second-run"  # the name of such a build, and of its workspace
_JOIN_SECONDS = 10  # for workers that are on their way, whose devices `native` and the GPU check need


class BuildRunner:
    def __init__(
        self,
        folder: Path,
        sandbox: Sandbox,
        notice: str,
        networked: bool,
        fleet: Fleet,
        sources: Sources,
        workspaces: Workspaces,
        access: WorkspaceAccess,
        engines: Engines,
        silent_recorder: Callable[[Build, Mask], Recorder],
        second_run_after: float,
    ) -> None:
        self._folder = folder
        self._sandbox = sandbox
        self._notice = notice
        self._networked = networked
        self._fleet = fleet
        self._sources = sources
        self._workspaces = workspaces
        self._access = access
        self._engines = engines
        self._silent_recorder = silent_recorder
        self.second_runs = SecondRuns(self._second_run, second_run_after, workspaces.turns)

    async def run(self, id: str, request: BuildRequest, recorder: Recorder) -> None:
        name = name_of(request)
        if self._access.end_shells():
            recorder.note("The `orch shell` that stood in its way has been ended.")
        elif self._workspaces.is_held(name):
            recorder.note(
                "Queued behind an earlier build of this checkout and config. `orch builds` lists it."
            )
            recorder.wait_for(self, "an earlier build of this checkout and config")
        self.second_runs.make_way()
        async with self._workspaces.hold(name, request.clean, partial(recorder.wait_for, self)) as workspace:
            recorder.wait_for(self, "")
            recorder.begin(replace(request, clean=False))
            if self._notice:
                recorder.note(self._notice, warning=True)
            if request.outside:
                with recorder.activity("comparing the folders outside the checkout with the client's"):
                    caches = self._folder / "outside"
                    await in_thread(outside_paths.require_same, request.outside, self._sandbox.hidden, caches)
            workspace_access.note_build(workspace, id)
            with recorder.activity("copying the checkout into its workspace"):
                await in_thread(self._apply_upload, workspace, request.source.tree)
            with recorder.activity("getting the toolchain and Python ready"):
                request, interpreter = await self._complete(request, recorder)
            workspace_access.leave_word(workspace, id, recorder.mask.request(request))
            await self.second_runs.before_build(request, workspace, recorder)
            is_new, witnesses = not workspace.index.owners, self.second_runs.witnesses(workspace)
            await self._engines.build(request, interpreter, workspace, recorder, witnesses)
            if not request.dry_run:
                self.second_runs.after_build(request, interpreter, workspace, is_new)

    async def _second_run(self, planned: Planned, is_last: bool) -> None:
        request = planned.request
        build = Build(SECOND_RUN, request.config, request.checkout, "", "running", time.time())
        recorder = self._silent_recorder(build, Mask(request))
        tree = with_other_times(await in_thread(self._sources.tree, request.source.tree), is_last)
        async with self._workspaces.hold_for_once(SECOND_RUN) as workspace:
            await in_thread(workspace.apply_upload, request.source.tree, tree)
            try:
                await self._engines.second_run(
                    request, planned.interpreter, workspace, recorder, planned.witnesses, is_last
                )
            finally:
                recorder.suspend()

    def _apply_upload(self, workspace: Workspace, digest: str) -> None:
        tree = self._sources.tree(digest)
        try:
            workspace.apply_upload(digest, tree)
        except BadBlobError:
            workspace.blobs.drop_damaged(entry.content for entry in tree.entries.values())
            raise

    async def _complete(self, request: BuildRequest, recorder: Recorder) -> tuple[BuildRequest, str]:
        values = (*request.defines.values(), *request.environment.variables.values())
        has_gpu_tests = request.goal == TEST and request.test and request.test.gpu_labels
        if request.dry_run or "native" in values or (request.verify and request.verify.gpu) or has_gpu_tests:
            await self._await_devices(resumed=bool(recorder.summary().faults.restarts))
        request, note = native.in_request(request, self._fleet.workers())
        if note:
            recorder.note(note)
        tell = teller(recorder)
        # A cancelled build need not wait for a download, which touches no workspace.
        return await asyncio.to_thread(
            environments.complete, request, self._networked, self._sandbox, self._folder / "locks", tell
        )

    async def _await_devices(self, resumed: bool) -> None:
        """The embedded worker joins a moment after its coordinator starts, as do all after a restart."""
        for _ in range(_JOIN_SECONDS * 10):
            workers = self._fleet.workers()
            if (not resumed or any(worker.gpus for worker in workers)) if self._networked else workers:
                return
            await asyncio.sleep(0.1)
