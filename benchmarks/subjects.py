"""The real projects that cold and warm builds are timed on. Each returns plain artifacts."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import workloads
from tests.support.driver import PROGRAM

EXAMPLE = Path(__file__).parents[1] / "examples" / "extension"
_BUILT = shutil.ignore_patterns("dist", "build")


def copy_example(folder: Path) -> Path:
    return shutil.copytree(EXAMPLE, folder, ignore=_BUILT)


@dataclass(frozen=True)
class Subject:
    source: Callable[[], Path]
    defines: Sequence[str]
    artifacts: Sequence[str]
    header: str  # every source includes it
    programs: Callable[[], Path] = lambda: PROGRAM.parent  # by default, for a Python with pybind11
    is_tiny: bool = False  # Its compiles are too quick for Orch to use sccache.

    @property
    def path(self) -> str:
        return os.pathsep.join([str(self.programs()), os.environ["PATH"]])

    def check_out(self, folder: Path) -> Path:
        shutil.copytree(self.source(), folder, ignore=_BUILT)
        (folder / "orch.toml").write_text(f"[config.cpu-linux]\nartifacts = {list(self.artifacts)}")
        return folder


SUBJECTS = {
    "googletest": Subject(
        lambda: workloads.fetch("googletest-all"),
        [*workloads.defines("googletest-all"), "-DCMAKE_BUILD_TYPE="],
        ["build/lib/*", "build/googletest/sample*"],
        "googletest/include/gtest/internal/gtest-port-arch.h",
    ),
    "lightgbm": Subject(
        lambda: workloads.fetch("lightgbm"),
        ["-DBUILD_CLI=OFF", "-DCMAKE_BUILD_TYPE=Release"],
        ["src/lib_lightgbm.so"],
        "include/LightGBM/utils/log.h",
        lambda: workloads.tools() / "bin",
    ),
    "example": Subject(
        lambda: EXAMPLE,
        ["-DEXTENSION_SOURCES=2000", "-DWITH_GPU=ON", "-DCMAKE_BUILD_TYPE=Release"],
        ["build/python/**"],
        "include/tensorops/ops.h",
        is_tiny=True,
    ),
}
