"""Where workspaces lie while they are in use: at home or, with no sandbox, in turns at the fixed root."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from orchestrator.errors import ClusterError
from orchestrator.sandbox.fixed_root import FixedRoot
from orchestrator.sandbox.sandbox import Sandbox

_POLL_SECONDS = 0.05

Tell = Callable[[str], None]  # is told what a build waits for


class AtHome:
    root: Path | None = None

    @contextlib.asynccontextmanager
    async def turn(self, tell: Tell) -> AsyncIterator[None]:
        yield

    @contextlib.asynccontextmanager
    async def aside(self, folder: Path) -> AsyncIterator[None]:
        """Within a turn, others may have theirs meanwhile."""
        yield

    def move_in(self, folder: Path) -> None:
        pass


class InTurns(AtHome):
    def __init__(self, root: Path) -> None:
        self.root = root
        self._fixed = FixedRoot(root)
        self._lock = asyncio.Lock()
        self._holder: asyncio.Task[object] | None = None

    @contextlib.asynccontextmanager
    async def turn(self, tell: Tell) -> AsyncIterator[None]:
        try:
            await self._take(tell)
            yield
        finally:
            self._give_up()

    @contextlib.asynccontextmanager
    async def aside(self, folder: Path) -> AsyncIterator[None]:
        self._give_up()
        yield
        await self._take(lambda _: None)
        self.move_in(folder)

    def move_in(self, folder: Path) -> None:
        self._fixed.move_in(folder)

    async def _take(self, tell: Tell) -> None:
        if self._lock.locked():
            tell("its turn: with no sandbox, one build runs at a time")
        await self._lock.acquire()
        self._holder = asyncio.current_task()
        try:
            while not self._fixed.take():
                tell(f"its turn: another cluster, or a program of `orch run`, uses {self.root}")
                await asyncio.sleep(_POLL_SECONDS)
        except OSError as error:
            raise ClusterError(
                f"builds cannot run at {self.root}: {error.strerror}", "Empty it, or set ORCH_ROOT."
            ) from None
        self._fixed.clear()

    def _give_up(self) -> None:
        if self._holder is asyncio.current_task():
            self._holder = None
            self._lock.release()
            self._fixed.leave()


def for_sandbox(sandbox: Sandbox) -> AtHome:
    return AtHome() if sandbox.has_overlays else InTurns(Path(sandbox.root))
