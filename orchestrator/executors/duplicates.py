"""Runs a slow job on a second worker too. Neither has touched the workspace by the time that one wins."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from orchestrator.action.model import Result
from orchestrator.executors.executor import RunOptions
from orchestrator.sandbox.threads import cancel_all


async def first_success(run: Callable[[str], Coroutine[None, None, Result]], options: RunOptions) -> Result:
    """`run` takes a worker's name. Only the first worker's failure or fault ends the attempt."""
    if not (named := options.second_worker):
        return await run(options.worker)
    first = asyncio.create_task(run(options.worker))
    tasks = [first]
    try:
        either: list[asyncio.Future[Any]] = [first, named]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not first.done():
            tasks.append(second := asyncio.create_task(run(named.result())))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if second.done() and second.result().succeeded:
                return replace(second.result(), worker=named.result())
        return await asyncio.shield(first)
    finally:
        await cancel_all(tasks)
