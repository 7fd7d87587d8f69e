"""Gathers writes that may wait a moment, so that a busy build makes a few commits a second."""

import asyncio
from collections.abc import Callable

_SECONDS = 0.25


class BatchTimer:
    """After a quiet time, `last` is called at once. It follows whatever else was asked for."""

    def __init__(self, last: Callable[[], object]) -> None:
        self._last = last
        self._due: dict[Callable[[], None], None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._flushed = 0.0

    def ask(self, *writes: Callable[[], None]) -> None:
        """Each is called once with the next batch, and must not raise."""
        self._due.update(dict.fromkeys(writes))
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_at(self._flushed + _SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        due, self._due, self._timer = self._due, {}, None
        self._flushed = asyncio.get_running_loop().time()
        for write in (*due, self._last):
            write()
