"""A web server on loopback with one archive, for a project to download."""

import hashlib
import io
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def serving(name, text, refusals=0):
    """It answers 500 to the first `refusals` requests."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo(f"top/{name}")
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text.encode()))
    body, requests = archive.getvalue(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200 if len(requests) > refusals else 500)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            yield SimpleNamespace(
                address=address,
                url=f"{address}/a.tar",
                sha1=hashlib.sha1(body).hexdigest(),
                requests=requests,
            )
        finally:
            server.shutdown()
