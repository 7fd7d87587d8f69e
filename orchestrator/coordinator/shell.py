"""`orch shell` on the coordinator's side: relays between a call and a shell in the workspace."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from orchestrator.action.model import Action
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.transactions import InPlace, OnOverlay
from orchestrator.sandbox import overlay
from orchestrator.sandbox.console import Console
from orchestrator.sandbox.process import Launch
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.folders import remove
from orchestrator.wire.v1 import orch_pb2 as api
from orchestrator.workspace import failed_outputs
from orchestrator.workspace.execution_root import ExecutionRoot

_PROMPT = {"PS1": "(orch) \\w \\$ "}
_SHELL = 'if [ -x /bin/bash ]; then exec /bin/bash --norc "$@"; else PS1="(orch) $ " exec /bin/sh "$@"; fi'

Send = Callable[[api.ShellOutput], Awaitable[None]]


async def relay(
    root: ExecutionRoot, first: api.ShellInput, later: AsyncIterator[api.ShellInput], send: Send
) -> None:
    """The shell also sees what failed attempts wrote. Nothing that it writes stays."""
    workspace, layer = root.workspace, overlay.create(root.workspace.scratch)
    kind = OnOverlay if root.sandbox.has_overlays else InPlace
    options = RunOptions(given=failed_outputs.read(workspace))
    transaction = kind(root, Action(argv=(), folder=root.build_folder), options, layer)

    def launch(argv: Sequence[str]) -> Launch:
        return root.launch(argv, layer, _PROMPT)

    try:
        await workspace.write_out()
        await transaction.begin()
        argv = ["/bin/sh", "-c", _SHELL, "orch", *(("-c", first.command) if first.command else ())]
        console = Console(launch, argv, (first.rows, first.columns))
        try:
            status = await _converse(console, later, send)
        finally:
            await in_thread(console.close)
    finally:
        await transaction.roll_back(keep=lambda _: False)
        await in_thread(remove, layer)
    await send(api.ShellOutput(status=status))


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
