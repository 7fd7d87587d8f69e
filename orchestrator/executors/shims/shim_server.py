"""An attempt's own sockets, on which the stand-ins call."""

import asyncio
import contextlib
import json
import os
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.executors.shims.program_server import SOCKET, ProgramCall
from orchestrator.sandbox.process import Finished, Launch
from orchestrator.sandbox.threads import cancel_all, run_process

_MAX_CALL_BYTES = 16 << 20
_Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[None, None, None]]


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
    def __init__(
        self,
        layer: Path,
        answer: Callable[[Call], Awaitable[Answer]] | None,
        answer_program: Callable[[ProgramCall], Awaitable[None]] | None,
    ) -> None:
        self._scratch = layer / "scratch"
        self._sockets: dict[str, _Serve] = {}
        if answer:
            self._sockets["ninja.sock"] = partial(_serve_ninja, answer)
        if answer_program:
            self._sockets[SOCKET] = partial(_serve_program, answer_program)
        self._calls: set[asyncio.Task[None]] = set()
        self._error: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._unanswered = contextlib.ExitStack()  # Hung up on too early, a command would go on for a moment.
        self._pause = (0.0, 0.0)  # the seconds waited so far, and since when it waits now

    async def run(self, launch: Launch, timeout: float = float("inf")) -> Finished:
        """The command's clock stops during a call. What `answer` raises ends it, and is raised here."""
        with contextlib.ExitStack() as listening, self._unanswered:
            for name, serve in self._sockets.items():
                await self._listen(name, serve, listening)
            process = asyncio.create_task(run_process(replace(launch, clock=self._clock), timeout))
            try:
                either: list[asyncio.Future[Any]] = [process, self._error]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                listening.close()
                await cancel_all([process, *self._calls])
        if self._error.done():
            raise self._error.result()
        return process.result()

    async def _listen(self, name: str, serve: _Serve, until: contextlib.ExitStack) -> None:
        listener, folder = (
            until.enter_context(socket.socket(socket.AF_UNIX)),
            os.open(self._scratch, os.O_PATH),
        )
        try:
            listener.bind(f"/proc/self/fd/{folder}/{name}")  # Its path may be too long.
        finally:
            os.close(folder)
        until.callback((self._scratch / name).unlink, missing_ok=True)
        # Not `start_unix_server`, which since Python 3.13 looks at the path that the socket was bound to.
        server = await asyncio.start_server(
            partial(self._accept, serve), sock=listener, limit=_MAX_CALL_BYTES
        )
        until.callback(server.close)

    def _clock(self) -> float:
        waited, since = self._pause
        return (since or time.monotonic()) - waited

    def _accept(self, serve: _Serve, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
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
        self._calls.add(task := asyncio.create_task(serve(reader, writer)))
        task.add_done_callback(ended)


async def _serve_ninja(
    answer: Callable[[Call], Awaitable[Answer]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        call = Call(**json.loads(await reader.readline()))
    except (ValueError, TypeError, OSError):
        return
    writer.write(json.dumps(await answer(call)).encode())


async def _serve_program(
    answer: Callable[[ProgramCall], Awaitable[None]],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    if call := await ProgramCall.read(reader, writer):
        await answer(call)
