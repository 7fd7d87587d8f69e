"""Runs the real `orch` program on an embedded cluster of its own, for benchmarks and tests."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import psutil

from orchestrator.client.api import Api
from orchestrator.client.link import Link
from orchestrator.errors import OrchError
from orchestrator.host import programs
from orchestrator.launch.embedded import launcher
from orchestrator.launch.embedded.home import Home
from orchestrator.store.folders import cache_folder
from orchestrator.wire.messages import Counts, Event

PROGRAM = Path(sys.executable).with_name("orch")
SLOTS = len(os.sched_getaffinity(0))


def run(
    argv: Sequence[str | Path], folder: Path, text: str = "", variables: Mapping[str, str] | None = None
) -> str:
    done = subprocess.run(argv, cwd=folder, input=text, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise OrchError(f"{argv[0]} exited with {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout


def write_files(folder: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def inherited_variables() -> dict[str, str]:
    """None of them may lead to the user's own cluster. A second run starts only when a checkout needs it."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("ORCH_")}
    return {**own, "ORCH_SECOND_RUN_AFTER": "1d"}


def heavy_source(name: str, megabytes: int) -> str:
    """GCC takes about 85 bytes for each element, and the object stays small."""
    return f"int {name}(void) {{ return sizeof((char[]){{[0 ... {(megabytes - 25) * 12_000}] = 1}}); }}\n"


def peak_memory(process: psutil.Process) -> int:
    """The kernel keeps each process's highest resident size."""
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)

    def steps(self, stage: str) -> Counts:
        return Counts(**self.json["steps"][stage])


class Driver:
    def __init__(
        self, home: Path, variables: Mapping[str, str] | None = None, under: Sequence[str] = ()
    ) -> None:
        self.home = home
        self._under = under
        own = {
            "ORCH_HOME": str(home),
            "ORCH_ROOT": str(home / "root"),
        }  # With one root, all would take turns.
        self.variables = {**inherited_variables(), **own, **(variables or {})}

    def run(self, *arguments: str | Path, cwd: Path | None = None, **variables: str) -> Result:
        done = subprocess.run(
            [*self._under, PROGRAM, *arguments],
            cwd=cwd,
            env={**self.variables, **variables},
            capture_output=True,
            text=True,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def submit(self, folder: str | os.PathLike[str], *arguments: str | Path, **variables: str) -> Result:
        """Raises unless the build succeeds."""
        result = self.run("submit", Path(folder), "--json", *arguments, cwd=None, **variables)
        if result.status:
            raise OrchError(f"orch submit exited with {result.status}:\n{result.stderr[-6000:]}")
        return result

    def daemon(self) -> psutil.Process:
        """It is started if need be."""
        self.run("workers")
        if not (found := launcher.running(Home(str(self.home)))):
            raise OrchError("the embedded cluster does not start")
        return psutil.Process(found[1])

    def events(self, result: Result) -> Iterator[Event]:
        return Api(Link(self.run("cluster", "--json").json["address"])).events(result.json["id"])

    def other_user(self, folder: Path) -> "Driver":
        """A client of the same cluster, with another user id and home."""
        folder.mkdir()
        variables = {"HOME": str(folder), "USER": "other", "ORCH_HOME": str(folder / "orch")}
        variables["ORCH_COORDINATOR"] = self.run("cluster", "--json").json["address"]
        variables["XDG_CACHE_HOME"] = str(cache_folder().parent)
        bwrap = programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
        under = [str(bwrap), "--dev-bind", "/", "/", "--unshare-user", "--uid", "4321", "--gid", "4321"]
        return Driver(folder / "orch", self.variables | variables, under)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.run("stop")
