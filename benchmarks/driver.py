"""Runs the real `orch` program on an embedded cluster of its own, for benchmarks and tests."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from orchestrator.errors import OrchError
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
    def __init__(self, home: Path, variables: Mapping[str, str] | None = None) -> None:
        self.home = home
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ORCH_")}
        self.variables = {**inherited, "ORCH_HOME": str(home), **(variables or {})}

    def run(self, *arguments: str | Path, cwd: Path | None = None, **variables: str) -> Result:
        done = subprocess.run(
            [PROGRAM, *arguments],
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.run("stop")
