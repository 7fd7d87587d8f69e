"""Ends a build that has passed its time, or whose client has gone."""

import asyncio
import time
from collections.abc import Callable

from orchestrator.errors import OrchError
from orchestrator.units import duration
from orchestrator.wire.messages import BuildRequest

_UNWATCHED_SECONDS = 15  # A client whose connection has only broken is back by then.
_AFTER_A_RESTART = 130  # For as long as a client tries.


class Watchdog:
    def __init__(
        self,
        request: BuildRequest,
        submitted: float,
        is_resumed: bool,
        end: Callable[[OrchError, bool], None],
    ) -> None:
        """`end` is told why, and whether the build has failed by it."""
        self._loop = asyncio.get_running_loop()
        self._end = end
        self._is_attached = request.attached
        self._watchers = 0
        self._timers: dict[str, asyncio.TimerHandle] = {}
        if request.timeout:
            error = OrchError(
                f"the build has passed its --timeout of {duration(request.timeout)}",
                "Submit again: finished steps are kept.",
            )
            left = submitted + request.timeout - time.time()
            self._timers["timeout"] = self._loop.call_later(left, end, error, True)
        self._await_watcher(_AFTER_A_RESTART if is_resumed else _UNWATCHED_SECONDS)

    def watched(self) -> Callable[[], None]:
        """Returns what to call when that watcher has left."""
        self._watchers += 1
        if timer := self._timers.pop("client", None):
            timer.cancel()

        def left() -> None:
            self._watchers -= 1
            self._await_watcher(_UNWATCHED_SECONDS)

        return left

    def stop(self) -> None:
        self._is_attached = False
        for timer in self._timers.values():
            timer.cancel()

    def _await_watcher(self, seconds: float) -> None:
        if self._is_attached and not self._watchers:
            error = OrchError("its client has gone", "With --detach, a build needs none.")
            self._timers["client"] = self._loop.call_later(seconds, self._end, error, False)
