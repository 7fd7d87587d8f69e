"""sccache's entries, and the few Redis commands by which they travel."""

import socket
from io import BufferedReader
from pathlib import Path
from typing import Protocol

from orchestrator.errors import ClusterError
from orchestrator.wire import sockets

PREFIX = "orch:1:"  # of every key in the store, which others may use too
_MAX_VALUE = 512 << 20  # Redis's own limit
_OK, _NOTHING = b"+OK\r\n", b"$-1\r\n"


class Entries(Protocol):
    """A method raises ClusterError if the store fails."""

    def ping(self) -> None: ...
    def get(self, key: str) -> bytes | None: ...
    def set(self, key: str, value: bytes) -> None: ...
    def delete(self, *keys: str) -> None: ...


def serve(path: Path, entries: Entries) -> None:
    """Stands in for a Redis server."""

    def handle(connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            while command := _read_command(stream):
                try:
                    answer = _answer(entries, command[0].upper(), command[1:])
                except ClusterError:
                    answer = b"-ERR the store failed\r\n"
                connection.sendall(answer)

    sockets.serve(path, handle)


def _answer(entries: Entries, name: bytes, arguments: list[bytes]) -> bytes:
    match name, arguments:
        case b"PING", []:
            entries.ping()
            return b"+PONG\r\n"
        case b"PING", [echo]:
            return _string(echo)
        case b"CLIENT" | b"SELECT", _:
            return _OK
        case b"GET", [key]:
            value = entries.get(key.decode(errors="replace"))
            return _NOTHING if value is None else _string(value)
        case b"SET", [key, value]:
            entries.set(key.decode(errors="replace"), value)
            return _OK
        case b"DEL", [key]:
            entries.delete(key.decode(errors="replace"))
            return b":1\r\n"
    return b"-ERR unknown command\r\n"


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
