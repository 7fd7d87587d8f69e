"""CMake and ninja, bare or with a launcher before each compile, at their best: one path and a local cache."""

import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from orchestrator.errors import OrchError
from orchestrator.host import programs
from tests.support.driver import run
from tests.support.servers import debian_program

CACHES = ("sccache", "ccache")
PEERS = ("ninja", *CACHES, "distcc")


def for_distcc(hosts: str, scratch: Path) -> dict[str, str]:
    return {
        "DISTCC_DIR": str(scratch),
        "DISTCC_HOSTS": hosts,
        "DISTCC_FALLBACK": "0",
        "DISTCC_NO_REWRITE_CROSS": "1",
    }


class Peers:
    def __init__(
        self,
        source: Path,
        scratch: Path,
        defines: Sequence[str],
        slots: int,
        path: str = "",
        hosts: str = "",
        pack: str = "",
    ) -> None:
        """`hosts` are distcc's. The command `pack` follows ninja, in the build folder."""
        self._pack = pack
        path = path or os.environ["PATH"]
        self._programs = {name: debian_program(name, name) for name in ("ccache", "distcc")}
        self._programs["sccache"] = str(programs.find({"sccache": ""}, path)["sccache"])
        self._source, self._build, self._defines, self._slots = source, scratch / "build", defines, slots
        self._variables = {
            **os.environ,
            "PATH": path,
            "CCACHE_DIR": str(scratch / "ccache"),
            "CCACHE_BASEDIR": str(scratch),
            "SCCACHE_DIR": str(scratch / "sccache"),
            "SCCACHE_SERVER_UDS": str(scratch / "s"),
            "SCCACHE_IDLE_TIMEOUT": "0",
            **for_distcc(hosts, scratch),
        }
        scratch.mkdir(exist_ok=True)

    def fill(self) -> None:
        """One cold build fills both caches. Further ones add what only a direct call stores."""
        self.build("ccache", {"CCACHE_PREFIX": self._programs["sccache"]})
        for launcher in CACHES:
            self.build(launcher)

    def warm(self, launcher: str) -> tuple[float, float]:
        """Seconds for configure and for the build, in an empty build folder. Raises if a compile missed."""
        self._run([self._programs[launcher], "--zero-stats"])
        seconds = self.build(launcher)
        if misses := self._misses(launcher):
            raise OrchError(f"{launcher} missed {misses} times, so this is not its best case")
        return seconds

    def cold(self, peer: str) -> float:
        """Seconds for both. A cache must not have seen the project."""
        return sum(self.build(peer))

    def _misses(self, launcher: str) -> int:
        if launcher == "ccache":
            rows = self._run([self._programs[launcher], "--print-stats"]).splitlines()
            return int(dict(row.split() for row in rows)["cache_miss"])
        report = self._run([self._programs[launcher], "--show-stats", "--stats-format=json"])
        return int(sum(json.loads(report)["stats"]["cache_misses"]["counts"].values()))

    def build(self, peer: str, variables: Mapping[str, str] | None = None) -> tuple[float, float]:
        shutil.rmtree(self._build, ignore_errors=True)
        launchers = [
            f"-DCMAKE_{language}_COMPILER_LAUNCHER={self._programs[peer]}"
            for language in ("C", "CXX", *(["CUDA"] if peer != "distcc" else []))
            if peer != "ninja"
        ]
        started = time.monotonic()
        self._run(["cmake", "-GNinja", f"-S{self._source}", f"-B{self._build}", *launchers, *self._defines])
        configured = time.monotonic()
        self._run(["ninja", f"-C{self._build}", f"-j{self._slots}"], variables)
        self._run(["sh", "-ec", f"cd build; {self._pack}"])
        return configured - started, time.monotonic() - configured

    def _run(self, argv: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
        return run(argv, self._build.parent, variables={**self._variables, **(variables or {})})

    def __enter__(self) -> Self:
        self._run([self._programs["sccache"], "--start-server"])
        return self

    def __exit__(self, *_: object) -> None:
        self._run([self._programs["sccache"], "--stop-server"])
