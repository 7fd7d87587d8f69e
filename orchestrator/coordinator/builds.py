"""The life of a build: accepted, run in its workspace, and ended in the history."""

import asyncio
import contextlib
import gc
import logging
import secrets
import sqlite3
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from orchestrator.coordinator import turns, workspace_access
from orchestrator.coordinator.build_runner import BuildRunner
from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.coordinator.engines import Engines
from orchestrator.coordinator.fleet import Fleet
from orchestrator.coordinator.requests import require_sound
from orchestrator.coordinator.sources import Sources
from orchestrator.coordinator.watchdog import Watchdog
from orchestrator.coordinator.workspaces import Workspaces, name_of
from orchestrator.engine.engine import Caches
from orchestrator.engine.incremental_state import IncrementalStates
from orchestrator.errors import ClusterError, DiskFullError, OrchError, UsageError
from orchestrator.observe.accounts import StepReport
from orchestrator.observe.history import History
from orchestrator.observe.metrics import Metrics
from orchestrator.observe.recorder import Recorder, SilentRecorder
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.sandbox.threads import in_thread
from orchestrator.store import pickles
from orchestrator.store.actions import ActionCache
from orchestrator.store.blobs import WatchedBlobStore
from orchestrator.store.costs import Costs
from orchestrator.store.digests import digest_text
from orchestrator.store.space import is_full
from orchestrator.wire.mask import Mask
from orchestrator.wire.messages import Audit, Build, BuildRequest, Event, Failure

MAX_ACTIVE = 1000
SUBMIT_AGAIN = "Submit again: finished steps are kept."
_MAX_RESTARTS = 10  # The build itself may be what brings the coordinator down.
_FETCH_SECONDS = 1  # A client fetches its artifacts before any bookkeeping.
_BUILDS_PER_COLLECTION = 10
_log = logging.getLogger(__name__)


class NotFoundError(UsageError):
    pass


@dataclass
class _Active:
    tree: str
    submitted: float
    recorder: Recorder
    task: asyncio.Task[None]
    watchdog: Watchdog
    cancelled: bool = False  # Its task is also cancelled when it is only suspended.
    stopped_by: Failure | None = None


class Builds:
    def __init__(
        self,
        folder: Path,
        sandbox: Sandbox,
        notice: str,
        dispatcher: Dispatcher,
        fleet: Fleet,
        metrics: Metrics,
        networked: bool,
        sccache: bool,
        second_run_after: float,
    ) -> None:
        """`notice` is a warning that every build gets, if it is not empty."""
        self.networked = networked
        self.folder = folder
        self.metrics = metrics
        self.blobs = WatchedBlobStore(folder / "blobs")
        self.history = History(folder / "history.sqlite")
        self.sources = Sources(folder, self.blobs, sandbox.hidden)
        code = pickles.code_in(Path(__file__).parents[1])
        self.workspaces = Workspaces(folder / "workspaces", self.blobs, code, turns.for_sandbox(sandbox))
        self.workspace_access = workspace_access.WorkspaceAccess(
            self.workspaces, sandbox, self.sources.git_folder, folder / "shells"
        )
        self.actions = ActionCache(folder / "actions.sqlite")
        self._caches = Caches(
            self.actions, Costs(folder / "costs.sqlite"), incremental=IncrementalStates(code)
        )
        engines = Engines(folder, sandbox, dispatcher, fleet, self.sources, self._caches, sccache)
        self.listings = engines.listings
        self._runner = BuildRunner(
            folder,
            sandbox,
            notice,
            networked,
            fleet,
            self.sources,
            self.workspaces,
            self.workspace_access,
            engines,
            lambda build, mask: SilentRecorder(build, self.history, metrics, mask),
            second_run_after,
        )
        self.second_runs = self._runner.second_runs
        self.sandbox = sandbox
        self._untidy = 0
        self._active: dict[str, _Active] = {}
        self._unstored: dict[str, Recorder] = {}  # of builds that ended while the disk was full

    @property
    def busy(self) -> bool:
        return bool(self._active) or self.second_runs.busy

    async def submit(self, request: BuildRequest) -> Build:
        if len(self._active) >= MAX_ACTIVE:
            raise ClusterError(f"{MAX_ACTIVE:,} builds are queued already", "Wait, or cancel some.")
        require_sound(request, self.networked)
        await in_thread(self.sources.admit, request.source)
        id = digest_text(request.client, request.nonce)[:12] if request.nonce else secrets.token_hex(6)
        if self.history.matching(id):
            return self.get(id)
        self._store_late()
        audit = Audit() if request.audit else None
        build = Build(id, request.config, request.checkout, request.out, "queued", time.time(), audit=audit)
        build = replace(
            build,
            workspace=name_of(request),
            passed_env=request.passed_env,
            owner=request.owner,
            goal=request.goal,
            user=request.user,
            ref=_ref(request),
            variant=request.variant,
            targets=request.targets if request.partial else (),
        )
        recorder = Recorder(build, self.history, self.metrics, Mask(request))
        self.history.put(recorder.summary(), request)
        self._start(request, recorder)
        return recorder.summary()

    def resume(self) -> None:
        """Goes on with the builds that an earlier process accepted."""
        for build, request in self.history.unended():
            recorder = Recorder(replace(build, state="queued"), self.history, self.metrics, Mask(request))
            recorder.resume()
            if request and recorder.summary().faults.restarts <= _MAX_RESTARTS:
                self._start(request, recorder)
            else:
                cause = (
                    "the coordinator keeps stopping during this build"
                    if request
                    else "the coordinator stopped"
                )
                recorder.end("failed", _failure(build.id, ClusterError(cause, SUBMIT_AGAIN)))

    def _start(self, request: BuildRequest, recorder: Recorder) -> None:
        build = recorder.summary()
        self.metrics.expect(build.config)
        _log.info("building %s with %s", build.checkout, build.config, extra={"build": build.id})
        task = asyncio.create_task(self._runner.run(build.id, request, recorder))
        watchdog = Watchdog(
            request, build.submitted, bool(build.faults.restarts), partial(self._end_early, build.id)
        )
        self._active[build.id] = _Active(request.source.tree, build.submitted, recorder, task, watchdog)
        task.add_done_callback(lambda _: self._end(build.id))

    def _end_early(self, id: str, why: OrchError, has_failed: bool) -> None:
        active = self._active[id]
        if not active.task.cancelling():
            if has_failed and (waiting := active.recorder.summary().waiting):
                why = OrchError(f"{why.cause}, while waiting for {waiting}", why.remedy)
            active.cancelled, active.stopped_by = True, _failure(id, why) if has_failed else None
            if not has_failed:
                active.recorder.note(f"The build is cancelled, since {why.cause}. {why.remedy}")
            active.task.cancel()

    def watch(self, id: str) -> Callable[[], None]:
        """Returns what to call when the watcher has left."""
        return self._active[id].watchdog.watched() if id in self._active else lambda: None

    def get(self, name: str) -> Build:
        match self.history.matching(name):
            case [build]:
                return self.current(build)
            case []:
                raise NotFoundError(f"there is no build {name[:80]!r}", "`orch builds` lists them.")
            case _:
                raise UsageError(f"several builds start with {name!r}", "Give more of the id.")

    def current(self, build: Build) -> Build:
        recorder = self._recorder(build.id)
        return recorder.summary() if recorder else build

    def unstored(self, id: str, after: int) -> list[Event]:
        """The events that the history has no room for."""
        recorder = self._recorder(id)
        return [event for event in recorder.unstored if event.number > after] if recorder else []

    def _recorder(self, id: str) -> Recorder | None:
        return self._active[id].recorder if id in self._active else self._unstored.get(id)

    def news(self, id: str) -> asyncio.Event | None:
        """Set by the build's next event. None if it has ended."""
        return self._active[id].recorder.news() if id in self._active else None

    def accounts(self, id: str) -> list[StepReport]:
        recorder = self._recorder(id)
        return list(recorder.accounts.values()) if recorder else self.history.accounts(id)

    def users(self) -> dict[str, str]:
        """Of the builds that have not ended."""
        return {id: active.recorder.user for id, active in self._active.items()}

    def active_states(self) -> list[str]:
        return [active.recorder.state for active in self._active.values()]

    def oldest_active(self) -> float:
        """When it was submitted, or now."""
        return min((active.submitted for active in self._active.values()), default=time.time())

    def trees_in_use(self) -> list[str]:
        return [*(active.tree for active in self._active.values()), *self.second_runs.trees()]

    def forget(self, id: str) -> bool:
        """Whether it had ended, and is now gone from the history."""
        if not self._recorder(id):
            self.history.drop(id)
        return not self._recorder(id)

    async def cancel(self, id: str, user: str = "") -> None:
        """`user` is the name of the token that asks, if it has one."""
        if active := self._active.get(id):
            if self.networked and not active.cancelled:
                active.recorder.note(f"The build is cancelled by {user or 'an admin'}.")
            active.cancelled = True
            await _interrupt(active.task)

    async def stop(self, reason: ClusterError | None) -> None:
        """Builds fail with `reason`. With none, they are left for the next process to resume."""
        for id, active in self._active.items():
            if reason and not active.cancelled:
                active.cancelled, active.stopped_by = True, _failure(id, reason)
        await asyncio.gather(*(_interrupt(active.task) for active in self._active.values()))
        await self.second_runs.stop()

    def close(self) -> None:
        self._store_late()
        self.workspaces.close(self._caches.incremental.store)
        for store in (self.history, self.actions, self._caches.costs):
            with contextlib.suppress(sqlite3.OperationalError):
                store.close()

    def _store_late(self) -> None:
        self._unstored = {id: recorder for id, recorder in self._unstored.items() if not recorder.store()}

    def _end(self, id: str) -> None:
        self._active[id].watchdog.stop()
        if self._active[id].task.cancelled() and not self._active[id].cancelled:
            self._active[id].recorder.suspend()
            return
        active = self._active.pop(id)
        profile = ""
        with contextlib.suppress(OSError):
            profile = (
                self.blobs.put(active.recorder.profile.encode()) if active.recorder.profile.passes else ""
            )
        if active.task.cancelled():
            active.recorder.end("failed" if active.stopped_by else "cancelled", active.stopped_by, profile)
        elif error := active.task.exception():
            failure = _failure(id, error)
            if failure.exit_status == ClusterError.exit_status:
                self.sources.forget_trees()  # A blob may be gone: have the next submit look.
            active.recorder.end("failed", failure, profile)
        else:
            active.recorder.end("succeeded", None, profile)
        build = active.recorder.summary()
        if active.recorder.unstored:
            self._unstored[id] = active.recorder
        with contextlib.suppress(sqlite3.OperationalError):
            self.actions.add_to_totals(asdict(build.cache))
            self.actions.commit()
        asyncio.get_running_loop().call_later(_FETCH_SECONDS, self._tidy_up)

    def _tidy_up(self) -> None:
        with contextlib.suppress(sqlite3.Error):  # The disk may be full, or the cache closed by now.
            self.actions.save()
        self._untidy += 1
        if self._untidy >= _BUILDS_PER_COLLECTION * (10 if self._active else 1):  # A build would wait for it.
            self._untidy = 0
            gc.collect()  # At the server's thresholds, the oldest objects' turn would hardly ever come.


def _ref(request: BuildRequest) -> str:
    top = next((each for each in request.source.repositories if not each.path), None)
    return top.branch.removeprefix("refs/heads/") or top.head[:12] if top else ""


async def _interrupt(task: asyncio.Task[None]) -> None:
    if not task.cancelling():
        task.cancel()
    await asyncio.wait([task])


def _failure(id: str, error: BaseException) -> Failure:
    if is_full(error):
        error = DiskFullError()
    if isinstance(error, OrchError):
        return Failure(error.cause, error.remedy, error.exit_status, error.reason)
    _log.error("the build ended with an unexpected error", exc_info=error, extra={"build": id})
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
