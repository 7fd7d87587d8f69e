"""Blocking work for the event loop, which never outlives a cancelled caller."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from orchestrator.sandbox import process
from orchestrator.sandbox.process import Finished, Launch

P = ParamSpec("P")
T = TypeVar("T")
_STRETCH_SECONDS = 0.005


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but a cancelled caller waits for it, so nothing outlives its build."""
    return await _finish(asyncio.ensure_future(asyncio.to_thread(function, *args, **kwargs)), None)


async def run_process(launch: Launch, timeout: float = float("inf")) -> Finished:
    """Cancelling kills the process tree, and returns once it is gone."""
    stop = threading.Event()
    running = asyncio.ensure_future(asyncio.to_thread(process.run, launch, stop, timeout))
    return await _finish(running, stop)


async def to_the_end(future: asyncio.Future[T]) -> T:
    """A cancelled caller waits for it."""
    return await _finish(future, None)


async def _finish(future: asyncio.Future[T], stop: threading.Event | None) -> T:
    cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
            if stop:
                stop.set()
    if cancelled:
        future.exception()
        raise asyncio.CancelledError
    return future.result()


async def cancel_all(tasks: Sequence[asyncio.Future[Any]]) -> None:
    """Returns once they have ended, however often the caller is cancelled meanwhile."""
    for task in tasks:
        task.cancel()
    if not all(task.done() for task in tasks):
        await _finish(asyncio.ensure_future(asyncio.wait(tasks)), None)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """For long work that must stay on the event loop, which gets a turn every few milliseconds."""
    rested = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - rested > _STRETCH_SECONDS:
            await asyncio.sleep(0)
            rested = time.monotonic()
