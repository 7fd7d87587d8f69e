"""A local socket that leads to one of the coordinator's Redis servers, through the gRPC connection."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc

_CHUNK = 1 << 18


def serve(path: Path, handle: Callable[[socket.socket], None]) -> None:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(OSError, grpc.RpcError):
                handle(self.request)

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 1024

    threading.Thread(target=Server(str(path), Handler).serve_forever, daemon=True).start()


def open_tunnel(path: Path, carry: Callable[[Iterator[bytes]], Iterator[bytes]]) -> None:
    def handle(connection: socket.socket) -> None:
        def sent() -> Iterator[bytes]:
            with contextlib.suppress(OSError):
                while data := connection.recv(_CHUNK):
                    yield data

        try:
            for data in carry(sent()):
                connection.sendall(data)
        finally:
            connection.shutdown(socket.SHUT_RDWR)

    serve(path, handle)
