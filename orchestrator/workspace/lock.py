"""Keeps a command that writes the workspace itself apart from the others that use its disk.

A scan then shows that command's files alone, and no link reads a file that the index has yet to learn of.
"""

import asyncio
from typing import Self


class WorkspaceLock:
    """Many may share it, or one may have it alone. Waiters are served in order."""

    def __init__(self) -> None:
        self._entrance = asyncio.Lock()
        self._sharers = 0
        self._empty = asyncio.Event()

    async def acquire(self, exclusive: bool) -> None:
        await self._entrance.acquire()
        if not exclusive:
            self._sharers += 1
            self._empty.clear()
            self._entrance.release()
        elif self._sharers:
            try:
                await self._empty.wait()
            except asyncio.CancelledError:
                self._entrance.release()
                raise

    def release(self, exclusive: bool) -> None:
        if exclusive:
            self._entrance.release()
        else:
            self._sharers -= 1
            if not self._sharers:
                self._empty.set()


class LockHold:
    """One attempt's hold on the lock, which it gives up while it waits for a nested build."""

    def __init__(self, lock: WorkspaceLock, exclusive: bool) -> None:
        self._lock = lock
        self._exclusive = exclusive
        self._held = False

    async def acquire(self) -> None:
        if not self._held:
            await self._lock.acquire(self._exclusive)
            self._held = True

    def release(self) -> None:
        if self._held:
            self._held = False
            self._lock.release(self._exclusive)

    async def __aenter__(self) -> Self:
        await self.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.release()
