"""Runs the real `orch` program on an embedded cluster of its own, for benchmarks and tests."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from orchestrator.errors import OrchError
from orchestrator.host import programs
from orchestrator.wire.messages import Counts

PROGRAM = Path(sys.executable).with_name("orch")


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
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ORCH_")}
        self.variables = {**inherited, "ORCH_HOME": str(home), **(variables or {})}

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

    def other_user(self, folder: Path) -> "Driver":
        """A client of the same cluster, with another user id and home."""
        folder.mkdir()
        variables = {"HOME": str(folder), "USER": "other", "ORCH_HOME": str(folder / "orch")}
        variables["ORCH_COORDINATOR"] = self.run("cluster", "--json").json["address"]
        variables["XDG_CACHE_HOME"] = str(programs.cache_folder().parent)
        bwrap = programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
        under = [str(bwrap), "--dev-bind", "/", "/", "--unshare-user", "--uid", "4321", "--gid", "4321"]
        return Driver(folder / "orch", self.variables | variables, under)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.run("stop")
