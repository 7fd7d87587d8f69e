"""Servers that a cluster can be pointed at, on this machine's loopback."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.machines import wait_until
from orchestrator.host import programs


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextlib.contextmanager
def serving(argv: Sequence[str | Path], port: int) -> Iterator[subprocess.Popen[bytes]]:
    def answers() -> bool:
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(answers)
            yield process
        finally:
            process.kill()


def redis(port: int) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    program = programs.find({"redis-server": ""}, os.environ["PATH"])["redis-server"]
    return serving([program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port)


def metric(address: str, name: str, **labels: str) -> float:
    with urlopen(f"http://{address}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    samples = (sample for family in families for sample in family.samples)
    return float(
        sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
    )
