"""An attempt's own socket, on which the stand-in for ninja calls."""

import asyncio
import contextlib
import json
import os
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.sandbox.process import Finished, Launch
from orchestrator.sandbox.threads import run_process

_MAX_CALL_BYTES = 16 << 20


@dataclass(frozen=True)
class Call:
    folder: str
    manifest: str
    targets: list[str]
    keep_going: bool
    variables: dict[str, str]
    regenerated: list[str]  # the tokens of the commands that it has run


class Answer(NamedTuple):
    """With neither a status nor a command, real ninja takes over."""

    status: int | None
    text: str = ""  # a line to print
    command: str = ""  # to run in the manifest's folder, before it calls again
    token: str = ""


class ShimServer:
    def __init__(self, layer: Path, answer: Callable[[Call], Awaitable[Answer]]) -> None:
        self._scratch = layer / "scratch"
        self._answer = answer
        self._calls: set[asyncio.Task[None]] = set()
        self._error: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._unanswered = contextlib.ExitStack()  # Hung up on too early, a command would go on for a moment.
        self._pause = (0.0, 0.0)  # the seconds waited so far, and since when it waits now

    async def run(self, launch: Launch, timeout: float = float("inf")) -> Finished:
        """The command's clock stops during a call. What `answer` raises ends it, and is raised here."""
        with socket.socket(socket.AF_UNIX) as listener, self._unanswered:
            folder = os.open(self._scratch, os.O_PATH)
            try:
                listener.bind(f"/proc/self/fd/{folder}/ninja.sock")  # Its path may be too long.
            finally:
                os.close(folder)
            # Not `start_unix_server`, which since Python 3.13 looks at the path that the socket was bound to.
            server = await asyncio.start_server(self._accept, sock=listener, limit=_MAX_CALL_BYTES)
            process = asyncio.create_task(run_process(replace(launch, clock=self._clock), timeout))
            try:
                either: list[asyncio.Future[Any]] = [process, self._error]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                server.close()
                (self._scratch / "ninja.sock").unlink(missing_ok=True)
                await _end([process, *self._calls])
        if self._error.done():
            raise self._error.result()
        return process.result()

    def _clock(self) -> float:
        waited, since = self._pause
        return (since or time.monotonic()) - waited

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._calls.discard(task)
            if not self._calls:
                self._pause = (self._pause[0] + time.monotonic() - self._pause[1], 0)
            if task.cancelled():
                self._unanswered.callback(writer.close)
            elif error := task.exception():
                self._unanswered.callback(writer.close)
                if not self._error.done():
                    self._error.set_result(error)
            else:
                writer.close()

        if not self._calls:
            self._pause = (self._pause[0], time.monotonic())
        self._calls.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(ended)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            call = Call(**json.loads(await reader.readline()))
        except (ValueError, TypeError, OSError):
            return
        writer.write(json.dumps(await self._answer(call)).encode())


async def _end(tasks: list[asyncio.Task[Finished] | asyncio.Task[None]]) -> None:
    """No process outlives its attempt, however often that is cancelled."""
    for task in tasks:
        task.cancel()
    while not all(task.done() for task in tasks):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait(tasks)
