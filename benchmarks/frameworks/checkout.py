"""One framework's checkout, and the embedded cluster that builds it for real."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.frameworks.system import WORK
from benchmarks.frameworks.tracing import LOGGED
from orchestrator.config import starters
from tests.support.driver import Driver, run

HERE = Path(__file__).parent
CONFIG = "small"


@dataclass(frozen=True)
class Framework:
    name: str

    @property
    def folder(self) -> Path:
        return WORK / self.name

    @property
    def cluster(self) -> Driver:
        return Driver(WORK / f"home-{self.name}", LOGGED)

    @property
    def store(self) -> Path:
        """Its objects and depfiles, and the compilers that replay them."""
        return WORK / "replays" / self.name

    @property
    def real_wheel(self) -> Path:
        return self.store / "real.whl"

    @property
    def config(self) -> str:
        starter = starters.find(self.folder)
        assert starter
        return starter.text + (HERE / f"{self.name}.toml").read_text()

    def configure(self) -> None:
        (self.folder / "orch.toml").write_text(self.config)
        if "precompile.cmake" in self.config:
            shutil.copy(HERE / "precompile.cmake", self.folder)
        if run(["git", "status", "--short"], self.folder):
            commit(self.folder)


def commit(folder: Path) -> None:
    run(["git", "add", "--all"], folder)
    run(["git", "commit", "--quiet", "--allow-empty", "--message", "A commit"], folder)
