"""Keeps a command that writes the workspace itself apart from the others that use its disk.

A scan then shows that command's files alone, and no link reads a file that the index has yet to learn of.
"""

import asyncio
from typing import Self


class Gate:
    def __init__(self) -> None:
        self._entrance = asyncio.Lock()
        self._sharers = 0
        self._empty = asyncio.Event()

    async def enter(self, exclusive: bool) -> None:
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

    def leave(self, exclusive: bool) -> None:
        if exclusive:
            self._entrance.release()
        else:
            self._sharers -= 1
            if not self._sharers:
                self._empty.set()


class Turn:
    """One attempt's place at the gate, which it gives up while it waits for a nested build."""

    def __init__(self, gate: Gate, exclusive: bool) -> None:
        self._gate = gate
        self._exclusive = exclusive
        self._held = False

    async def take(self) -> None:
        if not self._held:
            await self._gate.enter(self._exclusive)
            self._held = True

    def give(self) -> None:
        if self._held:
            self._held = False
            self._gate.leave(self._exclusive)

    async def __aenter__(self) -> Self:
        await self.take()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.give()
