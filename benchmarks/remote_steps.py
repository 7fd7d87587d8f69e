"""64 generators, then 64 links, on one slot of the coordinator and 64 of workers. The tools SLEEP."""

import sys
import tempfile
from pathlib import Path

from benchmarks.sheet import Sheet, fill
from tests.support.driver import write_files
from tests.support.machines import Network

_STEPS, _WORKERS, _SECONDS = 64, 8, 20
_CMAKE = f"""
cmake_minimum_required(VERSION 3.21)
project(p C)
set(CMAKE_C_LINKER_LAUNCHER ${{CMAKE_SOURCE_DIR}}/sleeping)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY out)
add_library(main OBJECT main.c)
foreach(n RANGE 1 {_STEPS})
  add_custom_command(OUTPUT ${{n}}.ld COMMAND sh ${{CMAKE_SOURCE_DIR}}/generate.sh ${{n}})
  add_custom_target(script${{n}} DEPENDS ${{n}}.ld)
  add_executable(app${{n}} $<TARGET_OBJECTS:main>)
  target_link_options(app${{n}} PRIVATE ${{n}}.ld)
  add_dependencies(app${{n}} script${{n}})
endforeach()
"""
_FILES = {
    "CMakeLists.txt": _CMAKE,
    "main.c": "int main(void) { return 0; }\n",
    "generate.sh": f'sleep {_SECONDS}; echo "number = $1;" > $1.ld\n',
    "sleeping": f'#!/bin/sh\nsleep {_SECONDS}; exec "$@"\n',
    "orch.toml": '[config.cpu-linux]\nartifacts = ["build/out/*"]\n',
}


def measure(sheet: Sheet) -> None:
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder, "machines")) as network:
        project = write_files(Path(folder, "project"), _FILES)
        (project / "sleeping").chmod(0o755)
        network.coordinator("--slots=1")
        for number in range(_WORKERS):
            network.worker(f"w{number}", f"--slots={_STEPS // _WORKERS}")
        builds = [network.client.submit(project, "--clean", "--no-cache").json for _ in range(4)]
    bound = 2 * _SECONDS
    sheet.row("jobs on workers", ", ".join(str(sum(each["workers"].values())) for each in builds))
    sheet.at_most("first build, against the bound", [builds[0]["seconds"] / bound], round(1 / 0.9, 3))
    sheet.at_most(
        "later, against the bound", [each["seconds"] / bound for each in builds[1:]], round(1 / 0.9, 3)
    )


if __name__ == "__main__":
    sys.exit(fill(measure))
