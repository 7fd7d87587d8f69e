"""The hand-over between a command that writes the workspace itself and the builds that it calls for."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from orchestrator.context import Context
from orchestrator.errors import OrchError
from orchestrator.executors.shims.shim_server import Answer, Call
from orchestrator.sandbox.opens import Opens
from orchestrator.sandbox.threads import in_thread
from orchestrator.workspace import changes
from orchestrator.workspace.changes import Changes
from orchestrator.workspace.lock import LockHold


@dataclass
class Nested:
    """All the builds of one attempt."""

    parent: int  # the attempt, which lends them its slot
    restore: Callable[[Sequence[str]], Awaitable[None]] | None = None  # is told the steps that a call wants
    folders: set[str] = field(default_factory=set)
    scopes: set[str] = field(default_factory=set)
    steps: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)  # what their results depend on
    volatile: bool = False
    failure: OrchError | None = None


Build = Callable[[Context, Call, Nested], Awaitable[Answer]]


class Nesting:
    def __init__(
        self,
        context: Context,
        hold: LockHold,
        nested: Nested,
        build: Build,
        absorb: Callable[[Changes], None],
        opens: Opens | None = None,
    ) -> None:
        """`absorb` records what the command has written so far."""
        self._context = context
        self._hold = hold
        self._nested = nested
        self._build = build
        self._absorb = absorb
        self._opens = opens
        self._changing = asyncio.Lock()
        self._calls = 0
        self._since = time.time_ns()

    async def answer(self, call: Call) -> Answer:
        async with self._changing:
            self._calls += 1
            self._watch(False)
            self._absorb(await self.scan())
            self._hold.release()
        answer = await self._build(self._context, call, self._nested)
        async with self._changing:
            self._calls -= 1
            if not self._calls:
                await self._hold.acquire()
                self._since = time.time_ns()
                self._watch(True)
        return answer

    async def scan(self) -> Changes:
        """Hits and workers' results arrive meanwhile, and the index knows of those."""
        workspace = self._context.workspace
        await self._hold.acquire()
        position = workspace.index.position
        found = await in_thread(changes.scan, workspace, self._since)
        self._context.look_again()
        own = [change for change in found.indexed if not workspace.index.changed_after(change.path, position)]
        return Changes(own, found.unindexed)

    def _watch(self, on: bool) -> None:
        if self._opens:
            self._opens.attend(on)
