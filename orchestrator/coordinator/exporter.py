"""The coordinator's HTTP port, for Prometheus: its own metrics, each worker's, and the list of workers."""

import asyncio
import contextlib
import json
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, generate_latest

from orchestrator.coordinator.fleet import Fleet
from orchestrator.coordinator.gauges import WorkerGauges
from orchestrator.errors import ClusterError, UsageError
from orchestrator.wire.trust import split_address

_SECONDS = 10
_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_MISSING = b"There are /metrics, /workers, /workers/NAME/metrics and /healthz.\n"

Answer = tuple[HTTPStatus, str, bytes]


def serve(address: str, registry: CollectorRegistry, fleet: Fleet) -> None:
    """Call it on the event loop. Each answer is made there, so one also shows that the loop turns."""
    loop, (host, port) = asyncio.get_running_loop(), split_address(address)

    if not port:
        raise UsageError(f"the metrics address {address} has no port that Prometheus could know", "Name one.")

    class Handler(BaseHTTPRequestHandler):
        timeout = _SECONDS

        def do_GET(self) -> None:
            asked = _answer(urlsplit(self.path).path, self.headers.get("Host", address), registry, fleet)
            try:
                status, kind, body = asyncio.run_coroutine_threadsafe(asked, loop).result(_SECONDS)
            except TimeoutError:
                status, kind, body = HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"The coordinator is stuck.\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError, ValueError):  # a scraper that left, or a malformed URL
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            """A line for each scrape would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        request_queue_size = 128  # Every worker is a target.

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ClusterError(
            f"cannot serve metrics on {address}: {error.strerror}", "Choose another port or address."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()


async def _answer(path: str, host: str, registry: CollectorRegistry, fleet: Fleet) -> Answer:
    match path.strip("/").split("/"):
        case ["metrics"] | [""]:
            return HTTPStatus.OK, _TEXT, generate_latest(registry)
        case ["healthz"]:
            return HTTPStatus.OK, _TEXT, b"ok\n"
        case ["workers"]:
            groups = [
                {
                    "targets": [host],
                    "labels": {"__metrics_path__": f"/workers/{name}/metrics", "instance": name},
                }
                for name in (worker.name for worker in fleet.workers())
            ]
            return HTTPStatus.OK, "application/json", json.dumps(groups).encode()
        case ["workers", name, "metrics"] if found := fleet.figures(name):
            return HTTPStatus.OK, _TEXT, generate_latest(WorkerGauges(*found))
    return HTTPStatus.NOT_FOUND, _TEXT, _MISSING
