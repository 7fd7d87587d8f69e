"""A Unix socket that is served by threads."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable
from pathlib import Path


def serve(path: Path, handle: Callable[[socket.socket], None]) -> None:
    """It lasts as long as the process."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(OSError):
                handle(self.request)

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 1024

    threading.Thread(target=Server(str(path), Handler).serve_forever, daemon=True).start()
