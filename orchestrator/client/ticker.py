"""Tells what the client is doing, for as long as that takes."""

import threading
import time
from collections.abc import Callable
from typing import Self

_FIRST_SECONDS, _SECONDS = 2, 5


class Ticker:
    """Says nothing of work that ends at once."""

    def __init__(self, tell: Callable[[str], None], doing: str) -> None:
        self.doing = doing
        self._tell = tell
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._tick, args=(time.monotonic(),), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _tick(self, began: float) -> None:
        wait = _FIRST_SECONDS
        while not self._ended.wait(wait):
            self._tell(f"{self.doing} ({time.monotonic() - began:.0f} s)")
            wait = _SECONDS
