"""What a worker that is ten times slower adds to a build on three others. The compilers SLEEP."""

import operator
import sys
import tempfile
from pathlib import Path

from benchmarks.sheet import Sheet, fill, seconds
from tests.support.driver import write_files
from tests.support.machines import Network, wait_until

_SOURCES, _SECONDS, _SLOTS = 96, 3, 4
_OWN_FILE = "/usr/lib/os-release"  # The slow machine has a number there.
_CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(p C)
set(CMAKE_C_COMPILER_LAUNCHER sh ${CMAKE_SOURCE_DIR}/sleeping.sh)
file(GLOB sources *.c)
add_library(parts ${sources})
"""


def measure(sheet: Sheet) -> None:
    files = {f"{number}.c": f"int value_{number};\n" for number in range(_SOURCES)}
    files["sleeping.sh"] = f'sleep $(grep -x "[0-9]*" {_OWN_FILE} || echo {_SECONDS}); exec "$@"\n'
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder, "machines")) as network:
        project = write_files(Path(folder, "project"), {**files, "CMakeLists.txt": _CMAKE})
        network.coordinator()
        for number in range(3):
            network.worker(f"w{number}", f"--slots={_SLOTS}")
        pace = write_files(network.folder / "slow", {"pace": str(10 * _SECONDS)}) / "pace"

        def build() -> float:
            return seconds(lambda: network.client.submit(project, "--clean", "--no-cache"))

        def with_slow_worker() -> float:
            slow = network.worker("slow", f"--slots={_SLOTS}", mounts=["--ro-bind", pace, _OWN_FILE])
            taken = build()
            slow.stop()
            wait_until(lambda: "slow" not in network.workers())
            return taken

        build()
        times = sheet.in_turns({"with the slow one": with_slow_worker, "without": build}, 3)
    sheet.at_most("against none", [*map(operator.truediv, *times.values())], 1.1)


if __name__ == "__main__":
    sys.exit(fill(measure))
