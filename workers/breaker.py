"""sccache's store, behind a breaker: after one failure no job waits for it until it answers again."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from orchestrator.wire.entries import PREFIX

T = TypeVar("T")

_ANSWER_SECONDS = 5
_REST_SECONDS = 2
_log = logging.getLogger(__name__)


class Breaker:
    def __init__(self, socket: Path) -> None:
        # The one retry is for a pooled connection that a restart has closed.
        retry = Retry(NoBackoff(), 1, (redis.ConnectionError,))
        self._redis = redis.Redis(
            unix_socket_path=str(socket), socket_timeout=_ANSWER_SECONDS, protocol=2, retry=retry
        )
        self._tripped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def is_up(self) -> bool:
        return not self._tripped.is_set()

    def get(self, key: str) -> bytes | None:
        value = self._call(lambda: self._redis.get(PREFIX + key))
        return value if isinstance(value, bytes) else None

    def put(self, key: str, value: bytes | None) -> None:
        """None deletes."""
        name = PREFIX + key
        self._call(lambda: self._redis.delete(name) if value is None else self._redis.set(name, value))

    def _call(self, request: Callable[[], T]) -> T | None:
        try:
            return request() if self.is_up else None
        except (redis.OutOfMemoryError, redis.ReadOnlyError):
            return None  # It still serves what it has.
        except redis.RedisError:
            self._tripped.set()
            return None

    def _watch(self) -> None:
        while self._tripped.wait():
            _log.warning("sccache's store does not answer")
            while not self._answers_after_a_rest():
                pass
            self._tripped.clear()
            _log.warning("sccache's store answers again")

    def _answers_after_a_rest(self) -> bool:
        time.sleep(_REST_SECONDS)
        try:
            return bool(self._redis.ping())
        except redis.RedisError:
            return False
