"""A process tree that a user talks to: on a terminal of its own, or through pipes."""

import asyncio
import contextlib
import os
import pty
import subprocess
import termios
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.sandbox import process
from orchestrator.sandbox.process import Launch

_CHUNK = 1 << 16


class Console:
    def __init__(
        self, launch: Callable[[Sequence[str]], Launch], argv: Sequence[str], size: tuple[int, int]
    ) -> None:
        """With no `size` in rows and columns, it gets pipes."""
        self._terminal = -1
        if all(size):
            self._terminal, theirs = pty.openpty()
            self.resize(size)
            self._input, self.outputs = os.dup(self._terminal), [self._terminal]
            ends = [theirs, os.dup(theirs), os.dup(theirs)]
            # A session's leader takes the first terminal that it opens. Under the reaper, it is the command.
            attach = ["/bin/sh", "-c", 'exec "$@" <>"$0"', os.ttyname(theirs)]
            plain = launch(argv)
            started = (
                replace(plain, argv=[*attach, *plain.argv])
                if plain.in_namespace
                else launch([*attach, *argv])
            )
        else:
            (reads, self._input), (out, writes), (errors, complains) = os.pipe(), os.pipe(), os.pipe()
            self.outputs, ends, started = [out, errors], [reads, writes, complains], launch(argv)
        self._in_namespace = started.in_namespace
        try:
            self._process = subprocess.Popen(
                started.argv,
                env=started.variables,
                cwd=started.folder,
                stdin=ends[0],
                stdout=ends[1],
                stderr=ends[2],
                start_new_session=True,
            )
        finally:
            for end in ends:
                os.close(end)
        for own in (self._input, *self.outputs):
            os.set_blocking(own, False)

    def resize(self, size: tuple[int, int]) -> None:
        if self._terminal >= 0 and all(size):
            termios.tcsetwinsize(self._terminal, (min(size[0], 0xFFFF), min(size[1], 0xFFFF)))

    async def read(self, output: int) -> bytes:
        """Empty at the end, which a terminal tells with an error."""
        loop = asyncio.get_running_loop()
        await _ready(output, loop.add_reader, loop.remove_reader)
        try:
            return os.read(output, _CHUNK)
        except BlockingIOError:
            return await self.read(output)
        except OSError:
            return b""

    async def write(self, data: bytes) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):  # It has stopped reading.
            while data:
                await _ready(self._input, loop.add_writer, loop.remove_writer)
                with contextlib.suppress(BlockingIOError):
                    data = data[os.write(self._input, data) :]

    def end_input(self) -> None:
        if self._input >= 0:
            os.close(self._input)
            self._input = -1

    async def status(self) -> int:
        while self._process.poll() is None:
            await asyncio.sleep(0.02)
        return process.status_of(self._process)

    def close(self) -> None:
        """Returns once every process of the tree is gone. It blocks."""
        while self._process.poll() is None:
            process.kill(self._process, self._in_namespace)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(0.1)
        self.end_input()
        for output in self.outputs:
            os.close(output)


async def _ready(descriptor: int, watch: Callable[..., Any], unwatch: Callable[[int], Any]) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
