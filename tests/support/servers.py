"""Servers that a cluster can be pointed at, on this machine's loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from orchestrator.errors import UsageError
from orchestrator.host import programs
from tests.support.machines import wait_until


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextlib.contextmanager
def serving(argv: Sequence[str | Path], port: int) -> Iterator[subprocess.Popen[bytes]]:
    def answers() -> bool:
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    with subprocess.Popen(
        argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            wait_until(answers)
            yield process
        finally:
            process.kill()


def redis(port: int, *flags: str | Path) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    program = programs.find({"redis-server": ""}, os.environ["PATH"])["redis-server"]
    return serving([program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", *flags], port)


@contextlib.contextmanager
def distcc(count: int, slots: int, compilers: Sequence[Path]) -> Iterator[str]:
    """Servers that run only `compilers`. Yields DISTCC_HOSTS."""
    program, hosts = debian_program("distccd", "distcc"), []
    with tempfile.NamedTemporaryFile("w") as allowed, contextlib.ExitStack() as stack:
        print(*compilers, sep="\n", file=allowed, flush=True)
        os.chmod(allowed.name, 0o644)
        for _ in range(count):
            argv = ["env", f"DISTCC_CMDLIST={allowed.name}", program, "--daemon", "--no-detach", "--nice=0"]
            argv += [
                "--listen=127.0.0.1",
                "--allow=127.0.0.1",
                f"--port={(port := free_port())}",
                f"--jobs={slots}",
            ]
            server = stack.enter_context(serving([*argv, "--log-file=/dev/null"], port))
            stack.callback(server.wait)
            stack.callback(server.terminate)  # which ends its children too
            hosts.append(f"127.0.0.1:{port}/{slots}")
        # Enough preprocessors to fill the cores. One for each of 128 slots could fill the memory too.
        yield " ".join([f"--localslots_cpp={8 * (os.cpu_count() or 1)}", *hosts])


def debian_program(name: str, package: str) -> str:
    if not (path := shutil.which(name)):
        raise UsageError(f"{name} is not installed", f"Run: apt-get install {package}")
    return path


def metric(address: str, name: str, **labels: str) -> float:
    with urlopen(f"http://{address}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    samples = (sample for family in families for sample in family.samples)
    return float(
        sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
    )
