"""What sccache talks to on a remote worker, in place of the cache's Redis.

sccache makes half a dozen round trips for each compile. Only the lookup crosses the network while a slot
waits: the rest is answered here, and writes go on behind. A build's commands can reach this socket, so it
passes on nothing but reads and writes of single entries.
"""

import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from io import BufferedReader
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from workers import tunnel

_MAX_VALUE = 512 << 20  # Redis's own limit
_REST_SECONDS = 30
_SELF_TEST = b".sccache_check"
_OK, _NOTHING = b"+OK\r\n", b"$-1\r\n"


class CacheFront:
    def __init__(self, path: Path, store: Path) -> None:
        self._redis = redis.Redis(unix_socket_path=str(store), socket_timeout=10, retry=Retry(NoBackoff(), 1))
        self._writer = ThreadPoolExecutor(4)
        self._writes: set[Future[None]] = set()
        self._rests_until = 0.0
        tunnel.serve(path, self._handle)

    def flush(self) -> None:
        wait(self._writes.copy())

    def _handle(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            while command := _read_command(stream):
                connection.sendall(self._answer(command[0].upper(), command[1:]))

    def _answer(self, name: bytes, arguments: list[bytes]) -> bytes:
        resting = time.monotonic() < self._rests_until
        match name, arguments:
            case b"PING", []:
                return b"-ERR the store does not answer\r\n" if resting else b"+PONG\r\n"
            case b"PING", [echo]:
                return _string(echo)
            case b"CLIENT" | b"SELECT", _:
                return _OK
            case b"GET", [key]:
                return _NOTHING if resting or key.endswith(_SELF_TEST) else self._get(key)
            case b"SET", [key, value]:
                if not resting and not key.endswith(_SELF_TEST):
                    write = self._writer.submit(self._set, key, value)
                    self._writes.add(write)
                    write.add_done_callback(self._writes.discard)
                return _OK
        return b"-ERR unknown command\r\n"

    def _get(self, key: bytes) -> bytes:
        try:
            value = self._redis.get(key)
        except redis.RedisError:
            self._rests_until = time.monotonic() + _REST_SECONDS
            return _NOTHING
        return _string(value) if isinstance(value, bytes) else _NOTHING

    def _set(self, key: bytes, value: bytes) -> None:
        try:
            self._redis.set(key, value)
        except redis.RedisError:
            self._rests_until = time.monotonic() + _REST_SECONDS


def _string(value: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(value), value)


def _read_command(stream: BufferedReader) -> list[bytes]:
    """Empty at the end, or if it is malformed."""

    def number(mark: bytes, most: int) -> int:
        line = stream.readline(32)
        return (
            int(line[1:]) if line[:1] == mark and line[1:].strip().isdigit() and int(line[1:]) <= most else -1
        )

    words = []
    for _ in range(number(b"*", 16)):
        size = number(b"$", _MAX_VALUE)
        if size < 0 or len(word := stream.read(size + 2)) < size + 2:
            return []
        words.append(word[:-2])
    return words
