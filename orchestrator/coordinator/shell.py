"""`orch shell` on the coordinator's side: relays between a call and a shell in the workspace."""

import asyncio
import contextlib
import copy
import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.action.model import Action
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.transactions import InPlace, OnOverlay
from orchestrator.sandbox import overlay
from orchestrator.sandbox.console import Console
from orchestrator.sandbox.process import Launch
from orchestrator.sandbox.threads import cancel_all, in_thread
from orchestrator.store.folders import walk
from orchestrator.wire.v1 import orch_pb2 as api
from orchestrator.workspace import failed_outputs
from orchestrator.workspace.execution_root import ExecutionRoot

_HUNG_UP = 129
_PROMPT = {"PS1": "(orch) \\w \\$ "}
_SHELL = 'if [ -x /bin/bash ]; then exec /bin/bash --norc "$@"; else PS1="(orch) $ " exec /bin/sh "$@"; fi'

Send = Callable[[api.ShellOutput], Awaitable[None]]


@dataclass(frozen=True)
class Shell:
    build: str  # the last one in its workspace
    launch: Callable[[Sequence[str]], Launch]
    ending: asyncio.Event = field(default_factory=asyncio.Event)

    async def relay(self, first: api.ShellInput, later: AsyncIterator[api.ShellInput], send: Send) -> int:
        """Returns its status."""
        argv = ["/bin/sh", "-c", _SHELL, "orch", *(("-c", first.command) if first.command else ())]
        console = Console(self.launch, argv, (first.rows, first.columns))
        talking, ended = (
            asyncio.create_task(_converse(console, later, send)),
            asyncio.create_task(self.ending.wait()),
        )
        try:
            await asyncio.wait([talking, ended], return_when=asyncio.FIRST_COMPLETED)
            if talking.done():
                return talking.result()
        finally:
            await cancel_all([talking, ended])
            await in_thread(console.close)
        await send(api.ShellOutput(note="A build needs this workspace, so the shell has been ended."))
        return _HUNG_UP


@contextlib.asynccontextmanager
async def open_shell(root: ExecutionRoot, folder: Path, build: str) -> AsyncIterator[Shell]:
    """It also sees what failed attempts wrote. Nothing that it writes stays. It may use `folder`."""
    workspace, layer = root.workspace, overlay.create(folder)
    kind = OnOverlay if root.sandbox.has_overlays else InPlace
    options = RunOptions(given=failed_outputs.read(workspace))
    transaction = kind(root, Action(argv=(), folder=root.build_folder), options, layer)
    await workspace.write_out()
    await transaction.begin()
    if root.sandbox.has_overlays:
        await in_thread(_snapshot, workspace.root, folder / "root")
        root = root.nested(root.request, copy.copy(workspace))
        root.workspace.root = folder / "root"
    try:
        yield Shell(build, lambda argv: root.launch(argv, layer, _PROMPT))
    finally:
        if transaction.in_place:
            await transaction.roll_back(keep=lambda _: False)


def _snapshot(source: Path, target: Path) -> None:
    """Hard links will do, since a build replaces files whole."""
    target.mkdir()
    for name, status in walk(source):
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(f"{target}/{name}")
        else:
            os.link(f"{source}/{name}", f"{target}/{name}", follow_symlinks=False)


async def _converse(console: Console, inputs: AsyncIterator[api.ShellInput], send: Send) -> int:
    sending = asyncio.Lock()

    async def feed() -> None:
        async for message in inputs:
            console.resize((message.rows, message.columns))
            await console.write(message.data)
        console.end_input()

    async def drain(output: int, is_errors: bool) -> None:
        while data := await console.read(output):
            async with sending:
                await send(api.ShellOutput(errors=data) if is_errors else api.ShellOutput(data=data))

    drains = [
        asyncio.create_task(drain(output, bool(number))) for number, output in enumerate(console.outputs)
    ]
    tasks = [asyncio.create_task(feed()), *drains]
    try:
        await asyncio.gather(*drains)
        return await console.status()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
