"""A real coordinator and real workers on simulated machines.

Each has its own network, mount and PID namespaces. It sees the system's programs and its own folder, and is
joined to the others only by a relay.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from orchestrator.errors import OrchError
from orchestrator.host import programs
from orchestrator.store.folders import cache_folder
from tests.support.driver import PROGRAM, Driver

T = TypeVar("T")

_PORT = "7420"
_RELAY = [sys.executable, str(Path(__file__).with_name("relay.py"))]


def wait_until(condition: Callable[[], T | None], seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise OrchError(f"it did not happen within {seconds} s")
        time.sleep(0.05)
    return value


def cut_off(has_own_root: bool = False) -> list[str]:
    """Bubblewrap, for a command with its own user, network, processes and /tmp."""
    bwrap = str(programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"])
    words = [bwrap, "--unshare-user", "--unshare-net", "--unshare-pid", "--die-with-parent", "--uid", "1000"]
    for item in Path("/").iterdir() if has_own_root else [Path("/")]:
        source = ("--symlink", os.readlink(item)) if item.is_symlink() else ("--dev-bind-try", str(item))
        words += [] if item.name == "orch" else [*source, str(item)]
    return [*words, "--proc", "/proc", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp"]


class Machine:
    def __init__(self, folder: Path, argv: Sequence[str | Path], variables: dict[str, str]) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                argv, env=variables, stdout=log, stderr=log, stdin=subprocess.DEVNULL
            )

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    def expect(self, pattern: str) -> re.Match[str]:
        wait_until(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        if not (found := re.search(pattern, self.log)):
            raise OrchError(f"{self.folder.name} ended with no {pattern!r}:\n{self.log}")
        return found

    def received(self) -> int:
        """Bytes from the coordinator, TLS and all."""
        return sum(map(int, (self.folder / "sizes").read_text().split()))

    def program(self) -> psutil.Process:
        """The `orch` process, below whatever wraps it."""
        top = psutil.Process(self.process.pid)
        family = [top, *top.children(recursive=True)]
        return next(
            each
            for each in family
            if each.name() != "bwrap" and {"workers", "coordinator"} & {*each.cmdline()[:4]}
        )

    def stop(self) -> None:
        with contextlib.suppress(psutil.Error, StopIteration):
            self.program().terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        self.process.kill()
        self.process.wait()


class Network:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.forbids_namespaces = False  # on the machines that start from now on, as a default container does
        self.has_own_root = False  # They then have a / of their own, in which they can make /orch.
        self.machines: list[Machine] = []
        self.tokens: dict[str, str] = {}
        self.address = ""
        self._wire = Path(tempfile.mkdtemp(prefix="wire-", dir="/tmp"))
        self._socket = str(self._wire / "coordinator")
        path = os.pathsep.join([str(PROGRAM.parent), os.environ["PATH"]])
        self.client = Driver(folder / "client", {"PATH": path})
        self._variables = dict(self.client.variables)

    def coordinator(
        self, *flags: str, isolated: bool = True, mounts: Sequence[str] = (), **variables: str
    ) -> Machine:
        """An isolated one uses TLS. The other is on this machine's loopback, and can download packages."""
        argv = [
            str(PROGRAM),
            "coordinator",
            "--listen",
            f"0.0.0.0:{_PORT}" if isolated else "127.0.0.1:0",
            *flags,
        ]
        machine = self._start(
            "coordinator",
            self._enclosed("coordinator", argv, [self._socket, _PORT], mounts) if isolated else argv,
            variables,
        )
        port = machine.expect(r"listens on \S+:(\d+)")[1]
        machine.expect("orch submit")
        state = machine.folder / "home/coordinator"
        self.tokens = {
            role: variables.get("ORCH_TOKEN") or (state / f"{role}.token").read_text().strip()
            for role in ("worker", "client")
        }
        if not isolated:
            self._start("inner-relay", [*_RELAY, self._socket, port], {})
        wait_until(lambda: os.path.exists(self._socket))
        if not self.address:
            self.address = (
                "127.0.0.1:" + self._start("relay", [*_RELAY, "0", self._socket], {}).expect(r"on (\d+)")[1]
            )
        self.client.variables.update(ORCH_COORDINATOR=self.address, ORCH_TOKEN=self.tokens["client"])
        return machine

    def worker(
        self, name: str, *flags: str, mounts: Sequence[str | Path] = (), delay: float = 0, **variables: str
    ) -> Machine:
        """`mounts` are bubblewrap's options, to make this machine differ."""
        argv = [str(PROGRAM), "worker", "--coordinator", f"127.0.0.1:{_PORT}", "--name", name, *flags]
        relay = [_PORT, self._socket, str(delay), str(self.folder / name / "sizes")]
        private = ["--tmpfs", str(cache_folder())] * cache_folder().exists()
        enclosed = self._enclosed(name, argv, relay, [*private, *map(str, mounts)])
        machine = self._start(name, enclosed, {"ORCH_TOKEN": self.tokens["worker"], **variables})
        machine.expect("joined")
        return machine

    def workers(self) -> dict[str, Any]:
        return {worker["name"]: worker for worker in self.client.run("workers", "--json").json}

    def _enclosed(
        self, name: str, argv: list[str], relay: list[str], mounts: Sequence[str] = ()
    ) -> list[str]:
        words = [*cut_off(self.has_own_root), "--tmpfs", str(self.folder)]
        words += ["--disable-userns"] if self.forbids_namespaces else []
        checkout = Path(__file__).parents[2]  # which may itself lie in /tmp
        for folder in (checkout, self._wire, self.folder / name):
            words += ["--bind", str(folder), str(folder)]
        return [
            *words,
            *mounts,
            "--chdir",
            "/",
            "sh",
            "-c",
            f"{shlex.join([*_RELAY, *relay])} & exec {shlex.join(argv)}",
        ]

    def _start(self, name: str, argv: Sequence[str], variables: dict[str, str]) -> Machine:
        folder = self.folder / name
        own = {"ORCH_HOME": str(folder / "home"), "ORCH_ROOT": str(folder / "root")}
        self.machines.append(Machine(folder, argv, {**self._variables, **own, **variables}))
        return self.machines[-1]

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        for machine in reversed(self.machines):
            machine.stop()
        shutil.rmtree(self._wire)
