"""sccache's entries, and the few Redis commands by which they travel."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import hiredis

from orchestrator.errors import ClusterError
from orchestrator.wire import sockets

PREFIX = "orch:1:"  # of every key in the store, which others may use too
_MAX_COMMAND = 512 << 20  # Redis's own limit
_CHUNK = 1 << 18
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
        for command in _commands(connection):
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


def _commands(connection: socket.socket) -> Iterator[list[bytes]]:
    """They end at one that is malformed or too large."""
    reader, pending = hiredis.Reader(), 0
    with suppress(hiredis.ProtocolError):
        while pending <= _MAX_COMMAND and (data := connection.recv(_CHUNK)):
            reader.feed(data)
            pending += len(data)
            while (command := reader.gets()) is not False:
                if not (
                    isinstance(command, list) and command and all(type(word) is bytes for word in command)
                ):
                    return
                pending = 0
                yield command
