"""A local socket that leads to one of the coordinator's Redis servers, through the gRPC connection."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc

from orchestrator.wire.sockets import serve

_CHUNK = 1 << 18


def open_tunnel(path: Path, carry: Callable[[Iterator[bytes]], Iterator[bytes]]) -> None:
    def handle(connection: socket.socket) -> None:
        def sent() -> Iterator[bytes]:
            with contextlib.suppress(OSError):
                while data := connection.recv(_CHUNK):
                    yield data

        try:
            with contextlib.suppress(grpc.RpcError):
                for data in carry(sent()):
                    connection.sendall(data)
        finally:
            connection.shutdown(socket.SHUT_RDWR)

    serve(path, handle)
