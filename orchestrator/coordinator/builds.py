"""The life of a build: accepted, run in its workspace, and ended in the history."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from orchestrator.coordinator import environments
from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.coordinator.fleet import Fleet
from orchestrator.coordinator.sources import Sources
from orchestrator.coordinator.workspaces import Workspaces
from orchestrator.errors import ClusterError, OrchError, UsageError
from orchestrator.execute.sandbox import Sandbox
from orchestrator.observe.accounts import Line
from orchestrator.observe.history import History
from orchestrator.observe.metrics import Metrics
from orchestrator.observe.recorder import Recorder
from orchestrator.stages import native, pipeline
from orchestrator.stages.context import Context, in_thread
from orchestrator.store.actions import ActionCache
from orchestrator.store.blobs import BadBlobError, WatchedBlobStore
from orchestrator.wire.messages import Audit, Build, BuildRequest, Failure

MAX_ACTIVE = 1000
_JOIN_SECONDS = 10  # for the embedded worker, whose devices `native` and the GPU check need
_log = logging.getLogger(__name__)


class UnknownBuildError(UsageError):
    pass


@dataclass
class _Active:
    tree: str
    submitted: float
    recorder: Recorder
    task: asyncio.Task[None]
    stopped_by: Failure | None = None


class Builds:
    def __init__(
        self,
        folder: Path,
        sandbox: Sandbox,
        notice: str,
        dispatcher: Dispatcher,
        fleet: Fleet,
        networked: bool,
    ) -> None:
        """`notice` is a warning that every build gets, if it is not empty."""
        self.networked = networked
        self.folder = folder
        self.metrics = Metrics()
        self._locks = folder / "locks"
        self._pythons = folder / "pythons"
        self.blobs = WatchedBlobStore(folder / "blobs")
        self.history = History(folder / "history.sqlite")
        self.sources = Sources(folder, self.blobs, sandbox.hidden)
        self.workspaces = Workspaces(folder / "workspaces", self.blobs)
        self.actions = ActionCache(folder / "actions.sqlite")
        self._sandbox = sandbox
        self._notice = notice
        self._dispatcher = dispatcher
        self._fleet = fleet
        self._active: dict[str, _Active] = {}

    @property
    def busy(self) -> bool:
        return bool(self._active)

    async def submit(self, request: BuildRequest) -> Build:
        if len(self._active) >= MAX_ACTIVE:
            raise ClusterError(f"{MAX_ACTIVE:,} builds are queued already", "Wait, or cancel some.")
        has_programs = self.networked or (request.environment.cmake and request.environment.ninja)
        if not (request.config and request.checkout and has_programs):
            raise UsageError("a build request needs a config, a checkout, and the paths of cmake and ninja")
        if not 0 <= request.audit <= 1:
            raise UsageError("the share of hits to audit must be from 0 to 1")
        if request.backend and not request.python:
            raise UsageError("a backend needs a Python environment of its own: set `python`")
        await in_thread(self.sources.admit, request.source)
        build = Build(
            secrets.token_hex(6), request.config, request.checkout, request.out, "queued", time.time()
        )
        recorder = Recorder(replace(build, audit=Audit() if request.audit else None), self.history)
        task = asyncio.create_task(self._run(build.id, request, recorder))
        self._active[build.id] = _Active(request.source.tree, build.submitted, recorder, task)
        task.add_done_callback(lambda _: self._end(build.id))
        return recorder.summary()

    def get(self, name: str) -> Build:
        match self.history.matching(name):
            case [build]:
                return self.current(build)
            case []:
                raise UnknownBuildError(f"there is no build {name[:80]!r}", "`orch builds` lists them.")
            case _:
                raise UsageError(f"several builds start with {name!r}", "Give more of the id.")

    def current(self, build: Build) -> Build:
        return self._active[build.id].recorder.summary() if build.id in self._active else build

    def news(self, id: str) -> asyncio.Event | None:
        """Set by the build's next event. None if it has ended."""
        return self._active[id].recorder.news() if id in self._active else None

    def accounts(self, id: str) -> list[Line]:
        active = self._active.get(id)
        return list(active.recorder.accounts.values()) if active else self.history.accounts(id)

    def oldest_active(self) -> float:
        """When it was submitted, or now."""
        return min((active.submitted for active in self._active.values()), default=time.time())

    def trees_in_use(self) -> list[str]:
        return [active.tree for active in self._active.values()]

    def forget(self, id: str) -> bool:
        """Whether it had ended, and is now gone from the history."""
        if id not in self._active:
            self.history.drop(id)
        return id not in self._active

    async def cancel(self, id: str, failure: Failure | None = None) -> None:
        if active := self._active.get(id):
            active.stopped_by = failure
            if not active.task.cancelling():
                active.task.cancel()
            await asyncio.wait([active.task])

    async def close(self, failure: Failure) -> None:
        await asyncio.gather(*(self.cancel(id, failure) for id in list(self._active)))

    async def _run(self, id: str, request: BuildRequest, recorder: Recorder) -> None:
        if self.workspaces.is_held(request):
            recorder.note(
                "Queued behind an earlier build of this checkout and config. `orch builds` lists it."
            )
        async with self.workspaces.hold(request) as workspace:
            recorder.begin()
            if self._notice:
                recorder.note(self._notice, warning=True)
            tree = await in_thread(self.sources.tree, request.source.tree)
            try:
                await in_thread(workspace.apply_upload, request.source.tree, tree)
            except BadBlobError:
                await in_thread(self.blobs.drop_damaged, (entry.content for entry in tree.entries.values()))
                raise
            request, interpreter = await self._complete(request, recorder)
            context = Context(
                request,
                workspace,
                self._sandbox,
                self.actions,
                recorder,
                self.sources.git_folder,
                partial(self._dispatcher.run, id),
                self._fleet,
                self._pythons,
                partial(environments.interpreter_for, request, self._locks, _teller(recorder)),
                interpreter,
            )
            repositories = request.source.repositories
            check_out = partial(self.sources.check_out, workspace, repositories, context.git_stores_seen_at)
            await pipeline.build(context, check_out)

    async def _complete(self, request: BuildRequest, recorder: Recorder) -> tuple[BuildRequest, str]:
        while not self.networked and not self._fleet.workers() and recorder.summary().seconds < _JOIN_SECONDS:
            values = (*request.defines.values(), *request.environment.variables.values())
            if "native" not in values and not (request.verify and request.verify.gpu):
                break
            await asyncio.sleep(0.1)
        request, note = native.in_request(request, self._fleet.workers())
        if note:
            recorder.note(note)
        tell = _teller(recorder)
        # A cancelled build need not wait for a download, which touches no workspace.
        return await asyncio.to_thread(
            environments.complete, request, self.networked, bool(self._sandbox.bwrap), self._locks, tell
        )

    def _end(self, id: str) -> None:
        active = self._active.pop(id)
        if active.task.cancelled():
            active.recorder.end("failed" if active.stopped_by else "cancelled", active.stopped_by)
        elif error := active.task.exception():
            failure = _failure(id, error)
            if failure.exit_status == ClusterError.exit_status:
                self.sources.tree.cache_clear()  # A blob may be gone: have the next submit look.
            active.recorder.end("failed", failure)
        else:
            active.recorder.end("succeeded")
        build = active.recorder.summary()
        self.metrics.count(build)
        self.actions.add_to_totals(asdict(build.cache))
        self.actions.save()


def _teller(recorder: Recorder) -> Callable[[str], None]:
    """For use in a thread."""
    loop = asyncio.get_running_loop()

    def tell(text: str) -> None:
        loop.call_soon_threadsafe(recorder.note, text)

    return tell


def _failure(id: str, error: BaseException) -> Failure:
    if isinstance(error, OrchError):
        return Failure(error.cause, error.remedy, error.exit_status, error.reason)
    _log.error("build %s ended with an unexpected error", id, exc_info=error)
    cause = (
        f"the coordinator could not go on: {error}"
        if isinstance(error, OSError)
        else f"Orch has a bug: {error!r}"
    )
    return Failure(
        cause,
        "The coordinator's log has the details; `orch cluster` names an embedded one's.",
        ClusterError.exit_status,
    )
