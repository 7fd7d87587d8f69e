"""Decides when a checkout is built a second time, so that its traced steps can be shared."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from orchestrator.coordinator.turns import AtHome
from orchestrator.engine.second_run import AllDecided
from orchestrator.engine.sharing import Witnesses
from orchestrator.errors import OrchError
from orchestrator.observe.recorder import Recorder
from orchestrator.sandbox.threads import cancel_all
from orchestrator.wire.messages import BuildRequest, Verify
from orchestrator.workspace.workspace import Workspace

_log = logging.getLogger(__name__)
_REMEMBERED = 32  # workspaces
_WORTH_WAITING = 10  # seconds, beyond what the steps would take anyway
_PATIENCE, _SLOWER = 120, 10  # A program may hang on the shifted clock.


@dataclass
class Planned:
    request: BuildRequest
    interpreter: str
    content: str  # of its tree
    witnesses: Witnesses
    timer: asyncio.TimerHandle | None = None
    task: asyncio.Task[None] | None = None
    is_awaited: bool = False

    def seconds(self, runs: int) -> float:
        """For at most that many runs of each step that is due."""
        return sum(each.effects.seconds * min(runs, each.runs_due) for each in self.witnesses.values())


class SecondRuns:
    def __init__(self, run: Callable[[Planned, bool], Awaitable[None]], delay: float, turns: AtHome) -> None:
        """`run` makes one pass, with equal times in either order."""
        self._run = run
        self._delay = delay
        self._turns = turns
        self._witnesses: dict[str, tuple[int, Witnesses]] = {}  # by workspace, with the time of its creation
        self._planned: dict[str, Planned] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._one_at_a_time = asyncio.Lock()

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def trees(self) -> list[str]:
        return [each.request.source.tree for each in self._planned.values() if each.task]

    def witnesses(self, workspace: Workspace) -> Witnesses:
        created, known = self._witnesses.pop(workspace.name, (0, {}))
        self._witnesses[workspace.name] = (workspace.created, known if created == workspace.created else {})
        if len(self._witnesses) > _REMEMBERED:
            del self._witnesses[oldest := next(iter(self._witnesses))]
            self._drop(oldest)
        return self._witnesses[workspace.name][1]

    def make_way(self) -> None:
        """Where builds take turns, a user's goes first."""
        for planned in self._planned.values() if self._turns.root else ():
            if planned.task and not planned.is_awaited:
                planned.task.cancel()
                planned.task = None
                planned.timer = asyncio.get_running_loop().call_later(self._delay, self._start, planned)

    async def before_build(self, request: BuildRequest, workspace: Workspace, recorder: Recorder) -> None:
        """A new workspace waits for the second run of the same files, which does the work that it would."""
        own = self._planned.get(workspace.name)
        if own and (own.content != workspace.content or request.no_cache):
            self._drop(workspace.name)
        if workspace.index.owners or request.no_cache:
            return
        alike = (each for each in self._planned.values() if each.content == workspace.content)
        planned = next((each for each in alike if _is_same_build(each.request, request)), None)
        if planned and planned.seconds(2) <= planned.seconds(1) + _WORTH_WAITING:
            with recorder.activity("checking that another checkout's results can be shared"):
                planned.is_awaited = True
                async with self._turns.aside(workspace.folder):
                    patience = 3 * (planned.seconds(2) + _WORTH_WAITING)
                    await asyncio.wait([self._start(planned)], timeout=patience)

    def after_build(
        self, request: BuildRequest, interpreter: str, workspace: Workspace, is_new: bool
    ) -> None:
        """Others are likely to build a first checkout or a commit. An edit waits until someone does."""
        witnesses = dict(self.witnesses(workspace))
        if (last := self._planned.get(workspace.name)) and last.witnesses == witnesses:
            return
        self._drop(workspace.name)
        if not any(each.runs_due for each in witnesses.values()):
            return
        is_wanted = not request.no_cache
        request = replace(
            request,
            clean=False,
            no_cache=False,
            audit=0,
            keep_going=True,
            verify=replace(request.verify or Verify(), skip=True),
        )
        planned = self._planned[workspace.name] = Planned(request, interpreter, workspace.content, witnesses)
        repositories = request.source.repositories
        if is_wanted and (is_new or (repositories and not any(each.dirty for each in repositories))):
            planned.timer = asyncio.get_running_loop().call_later(self._delay, self._start, planned)

    async def finish(self) -> None:
        """Every one that is planned, so that the cache has all that it can."""
        if due := list(self._planned.values()):
            for planned in due:
                planned.is_awaited = True
            await asyncio.wait(list(map(self._start, due)))

    async def stop(self) -> None:
        for name in list(self._planned):
            self._drop(name)
        await cancel_all(list(self._tasks))

    def _drop(self, name: str) -> None:
        if planned := self._planned.pop(name, None):
            if planned.timer:
                planned.timer.cancel()
            if planned.task:
                planned.task.cancel()

    def _start(self, planned: Planned) -> asyncio.Task[None]:
        if planned.timer:
            planned.timer.cancel()
        planned.timer = None
        if not planned.task:
            planned.task = asyncio.create_task(self._confirm(planned))
            self._tasks.add(planned.task)
            planned.task.add_done_callback(self._tasks.discard)
        return planned.task

    async def _confirm(self, planned: Planned) -> None:
        async with self._one_at_a_time:
            started, checkout = time.monotonic(), planned.request.checkout
            try:
                async with asyncio.timeout(_PATIENCE + _SLOWER * planned.seconds(2)):
                    for is_descending in (False, True):
                        if any(each.runs_due for each in planned.witnesses.values()):
                            with contextlib.suppress(AllDecided, OrchError):
                                await self._run(planned, is_descending)
            except (OSError, sqlite3.Error) as error:
                _log.warning("the second run of %s has ended early: %r", checkout, error)
            except Exception:
                _log.exception("the second run of %s has ended with an unexpected error", checkout)
            for witness in planned.witnesses.values():
                if witness.runs_due:
                    witness.refuse("its second run did not end")
            shared = sum(not each.unshared for each in planned.witnesses.values())
            _log.info(
                "%d of %d traced steps of %s can be shared; finding out took %.1f s",
                *(shared, len(planned.witnesses), checkout, time.monotonic() - started),
            )
            self._planned = {name: each for name, each in self._planned.items() if each is not planned}


def _is_same_build(one: BuildRequest, other: BuildRequest) -> bool:
    return (one.config, one.defines, one.environment.variables) == (
        other.config,
        other.defines,
        other.environment.variables,
    )
