"""Puts together what runs one build in its workspace, for a user or as a second run."""

import asyncio
import contextlib
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from orchestrator.coordinator import environments
from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.coordinator.fleet import Fleet
from orchestrator.coordinator.sources import Sources
from orchestrator.engine.engine import Caches, Engine
from orchestrator.engine.second_run import SecondRun, WithoutWorkers
from orchestrator.engine.sharing import Reasons, Sharing, Witnesses
from orchestrator.executors.executor import Executor, PlacingExecutor
from orchestrator.executors.local import LocalExecutor
from orchestrator.executors.remote import RemoteExecutor
from orchestrator.executors.remote_command import RemoteCommands
from orchestrator.executors.shims.program_server import StandInLibrary
from orchestrator.observe.recorder import Recorder
from orchestrator.pipeline.build import run_build
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.blobs import BadBlobError
from orchestrator.wire.messages import BuildRequest
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.workspace import Workspace


class Engines:
    def __init__(
        self,
        folder: Path,
        sandbox: Sandbox,
        dispatcher: Dispatcher,
        fleet: Fleet,
        sources: Sources,
        caches: Caches,
        sccache: bool,
    ) -> None:
        self._folder = folder
        self._sandbox = sandbox
        self._dispatcher = dispatcher
        self._fleet = fleet
        self._sources = sources
        self._caches = caches
        self._sccache = sccache
        self._stand_in, self._shifting_stand_in = StandInLibrary(), StandInLibrary(shifts_clock=True)
        self._python_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._unshared: Reasons = {}
        self.listings: dict[str, str] = {}  # of pinned toolchains, as blobs

    async def build(
        self,
        request: BuildRequest,
        interpreter: str,
        workspace: Workspace,
        recorder: Recorder,
        witnesses: Witnesses,
    ) -> None:
        """If the store has lost a hit that was never written out, its step runs after all."""
        root = ExecutionRoot(request, workspace, self._sandbox, self._sources.git_folder)
        sharing = Sharing(root, self._caches.actions, recorder, witnesses, self._unshared)
        run = partial(self._run, root, interpreter, recorder, sharing, partial(self._executor, recorder))
        try:
            await run()
        except BadBlobError:
            if not await in_thread(workspace.drop_lost):
                raise
            await run()
        finally:
            with contextlib.suppress(sqlite3.OperationalError):  # On a full disk, they stay private.
                sharing.conclude()
                recorder.update(unexported=sharing.exportable.why_not)

    async def second_run(
        self,
        request: BuildRequest,
        interpreter: str,
        workspace: Workspace,
        recorder: Recorder,
        witnesses: Witnesses,
        is_last: bool,
    ) -> None:
        since = int(time.time()) - 1
        root = ExecutionRoot(request, workspace, self._sandbox, self._sources.git_folder, 0, since)
        sharing = SecondRun(root, self._caches.actions, recorder, witnesses, self._unshared, is_last)

        def executor_for(root: ExecutionRoot) -> Executor:
            return PlacingExecutor(
                LocalExecutor(root, self._shifting_stand_in), WithoutWorkers(), WithoutWorkers()
            )

        await self._run(root, interpreter, recorder, sharing, executor_for)

    async def _run(
        self,
        root: ExecutionRoot,
        interpreter: str,
        recorder: Recorder,
        sharing: Sharing,
        executor_for: Callable[[ExecutionRoot], Executor],
    ) -> None:
        request, run_graph = root.request, partial(self._dispatcher.run, recorder)
        engine = Engine(root, recorder, self._caches, self._fleet, run_graph, executor_for, sharing)
        interpreter_for = partial(
            environments.interpreter_for, request, self._folder / "locks", teller(recorder)
        )
        pythons = Pythons(
            root, recorder, self._folder / "pythons", self._python_locks, interpreter, interpreter_for
        )
        repositories = request.source.repositories
        check_out = partial(self._sources.check_out, root.workspace, repositories, root.git_stores_seen_at)
        await run_build(engine, pythons, check_out)

    def _executor(self, recorder: Recorder, root: ExecutionRoot) -> Executor:
        remote = RemoteExecutor(
            root, self._fleet, recorder, self._caches.actions, self.listings, self._sccache
        )
        commands = RemoteCommands(root, self._fleet, recorder, self.listings)
        return PlacingExecutor(LocalExecutor(root, self._stand_in), remote, commands)


def teller(recorder: Recorder) -> Callable[[str], None]:
    """For use in a thread."""
    loop = asyncio.get_running_loop()

    def tell(text: str) -> None:
        loop.call_soon_threadsafe(recorder.note, text)

    return tell
