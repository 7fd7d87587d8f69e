"""Time the parser against `ninja -n` on a manifest shaped like CMake's.

`python -m benchmarks.parser_speed [STEPS ...]`. Each figure is the median of fresh processes. Orch's
times include reading the file, but not starting Python. `ninja -n` also stats the sources and prints a
line a step; `ninja -t commands` does neither, and is the closer match for the work of "parse + expand".
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.sheet import Sheet, fill
from orchestrator.ninja.parser import parse
from tests.support.driver import peak_memory

_MOST_TIMES = 5
_SOURCES_A_LIBRARY = 48  # with its link and its order-only phony, a library is 50 steps

_RULES = """\
rule CXX_COMPILER__{name}_Release
  depfile = $DEP_FILE
  deps = gcc
  command = ${{LAUNCHER}}/usr/bin/c++ $DEFINES $INCLUDES $FLAGS -MD -MT $out -MF $DEP_FILE -o $out -c $in
  description = Building CXX object $out

rule CXX_STATIC_LIBRARY_LINKER__{name}_Release
  command = $PRE_LINK && rm -f $TARGET_FILE && /usr/bin/ar qc $TARGET_FILE $LINK_FLAGS $in && $POST_BUILD
  description = Linking CXX static library $TARGET_FILE
  restat = $RESTAT

"""
_COMPILE = """\
build {object}: CXX_COMPILER__{name}_Release {source} || cmake_object_order_depends_target_{name}
  DEFINES = -DFRAMEWORK_WITH_CUDA -DFRAMEWORK_VERSION=3.0.0 -D_GLIBCXX_USE_CXX11_ABI=1 -D{name}_EXPORTS
  DEP_FILE = {object}.d
  FLAGS = -O3 -DNDEBUG -std=gnu++17 -fPIC -Wall -Wextra -Wno-unused-parameter -fvisibility=hidden
  INCLUDES = -I/orch/src -I/orch/build -I/orch/src/{name}/include -isystem /orch/src/third_party/eigen
  OBJECT_DIR = {name}/CMakeFiles/{name}.dir
  OBJECT_FILE_DIR = {name}/CMakeFiles/{name}.dir/kernels

"""
_LINK = """\
#############################################
# Link the static library lib/lib{name}.a

build lib/lib{name}.a: CXX_STATIC_LIBRARY_LINKER__{name}_Release {objects} || {earlier}
  OBJECT_DIR = {name}/CMakeFiles/{name}.dir
  POST_BUILD = :
  PRE_LINK = :
  TARGET_FILE = lib/lib{name}.a

build cmake_object_order_depends_target_{name}: phony || {name}/CMakeFiles/{name}.dir

"""


def write_project(folder: Path, steps: int) -> None:
    libraries = [f"part{number}" for number in range(max(steps // (_SOURCES_A_LIBRARY + 2), 1))]
    (folder / "rules.ninja").write_text("".join(_RULES.format(name=name) for name in libraries))
    with (folder / "build.ninja").open("w") as manifest:
        manifest.write("ninja_required_version = 1.5\ninclude rules.ninja\n")
        for number, name in enumerate(libraries):
            (folder / f"{name}/CMakeFiles/{name}.dir").mkdir(parents=True)
            (folder / f"src/{name}/kernels").mkdir(parents=True)
            objects = []
            for index in range(_SOURCES_A_LIBRARY):
                source = folder / f"src/{name}/kernels/kernel_{index}.cc"
                source.touch()
                objects.append(f"{name}/CMakeFiles/{name}.dir/kernels/{source.name}.o")
                manifest.write(_COMPILE.format(name=name, object=objects[-1], source=source))
            earlier = " ".join(f"lib/lib{other}.a" for other in libraries[max(number - 5, 0) : number])
            manifest.write(_LINK.format(name=name, objects=" ".join(objects), earlier=earlier))
        manifest.write(
            f"build all: phony {' '.join(f'lib/lib{name}.a' for name in libraries)}\ndefault all\n"
        )


def time_orch(folder: Path) -> tuple[float, float, float]:
    """Seconds to parse, seconds with the closure and every command too, and the process's peak in MiB."""
    start = time.perf_counter()
    graph = parse("build.ninja", lambda file: os.fsdecode((folder / file).read_bytes()))
    parsed = time.perf_counter()
    commands = [step.command for step in graph.closure(graph.defaults)]
    expanded = time.perf_counter()
    assert len(commands) == len(graph.steps)
    return parsed - start, expanded - start, peak_memory(psutil.Process()) / 2**20


def time_ninja(folder: Path, *arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run(["ninja", *arguments], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def _compare(sheet: Sheet, steps: int, runs: int) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_project(folder, steps)
        size = sum(path.stat().st_size for path in folder.glob("*.ninja"))
        for _ in range(runs):
            ninja = time_ninja(folder, "-n"), time_ninja(folder, "-t", "commands")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                rows.append((*ninja, *fresh.submit(time_orch, folder).result()))
    dry_run, listing, parsed, expanded, peak = map(statistics.median, zip(*rows, strict=True))
    print(f"{steps:,} steps, {size / 2**20:.1f} MiB of manifest, Orch's peak memory {peak:.0f} MiB")
    sheet.row("ninja -n; -t commands", f"{dry_run:.3f} s; {listing:.3f} s")
    sheet.at_most("parse, against -n", [parsed / dry_run], _MOST_TIMES)
    sheet.at_most("with every command", [expanded / dry_run], _MOST_TIMES)


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", type=int, default=[5_000, 50_000])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    for steps in arguments.steps:
        _compare(sheet, steps, arguments.runs)


if __name__ == "__main__":
    sys.exit(fill(measure))
