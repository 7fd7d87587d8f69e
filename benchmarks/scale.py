"""A build as large as PyTorch's or Paddle's, with stand-in compilers that only copy their input.

`python -m benchmarks.scale` exits with 1 if a process of Orch's passes 1.5 GB, or an unchanged resubmit takes
more than three times `git status` plus a second. It needs about 18 GB of disk.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.sheet import Sheet, fill, seconds, spread
from tests.support.driver import Driver, peak_memory, run

_MOST_BYTES = 1_500_000_000
_FILES, _TREE_BYTES, _COMPILES, _COPIES, _LINK_BYTES = 150_000, 2_000_000_000, 10_000, 600, 3_000_000_000
_PER_FOLDER = 50
_ROUNDS = 5
# It is the real compiler for configure and for Orch's probes. As a wrapper, it is never cached.
_STAND_IN = """#!/bin/sh
for word; do
  case $last in -o) out=$word;; -MF) list=$word;; esac
  case $word in */sources/*.c) source=$word;; esac
  last=$word
done
if [ -n "$source" ]; then
  echo "$out: $source" > "$list"
  exec cp "$source" "$out"
elif [ "$out" = huge ]; then
  exec head -c %d /dev/urandom > huge
fi
exec cc "$@"
"""
_PROJECT = """
cmake_minimum_required(VERSION 3.20)
set(CMAKE_C_COMPILER ${CMAKE_SOURCE_DIR}/stand-in-cc)
project(scale C)
add_executable(huge main.c)
file(GLOB folders sources/*)
foreach(folder ${folders})
  get_filename_component(name ${folder} NAME)
  file(GLOB sources ${folder}/*.c)
  add_library(part${name} STATIC ${sources})
  target_link_libraries(huge part${name})
endforeach()
file(GLOB_RECURSE modules RELATIVE ${CMAKE_SOURCE_DIR} python/*.py)
foreach(module ${modules})
  add_custom_command(OUTPUT ${CMAKE_BINARY_DIR}/${module} DEPENDS ${CMAKE_SOURCE_DIR}/${module}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/${module} ${module})
  target_sources(huge PRIVATE ${CMAKE_BINARY_DIR}/${module})
endforeach()
"""


def write_tree(folder: Path, share: float) -> None:
    others = _FILES - _COMPILES - _COPIES
    for top, suffix, count in (
        ("sources", "c", _COMPILES),
        ("python", "py", _COPIES),
        ("data", "txt", others),
    ):
        for number in range(int(count * share)):
            path = folder / top / str(number // _PER_FOLDER) / f"{number}.{suffix}"
            if not number % _PER_FOLDER:
                path.parent.mkdir(parents=True)
            path.write_bytes(f"/* {top} {number} */\n".encode().ljust(_TREE_BYTES // _FILES + 1))
    (folder / "main.c").write_text("int main(void) { return 0; }\n")
    (folder / "CMakeLists.txt").write_text(_PROJECT)
    (folder / "orch.toml").write_text('[config.cpu-linux]\nartifacts = ["build/huge", "build/python"]\n')
    (folder / "stand-in-cc").write_text(_STAND_IN % (_LINK_BYTES * share))
    (folder / "stand-in-cc").chmod(0o755)
    git = ["git", "-c", "user.name=scale", "-c", "user.email=scale@example.org", "-c", "gc.auto=0"]
    for words in (["init"], ["-c", "core.bigFileThreshold=1", "add", "."], ["commit", "-qm", "scale"]):
        run([*git, *words], folder)


def watch(home: Path, peaks: dict[str, int], stop: threading.Event) -> None:
    while not stop.wait(1):
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError, IndexError):
                words = " ".join(process.cmdline())
                role = next(
                    (role for role in ("orch submit", "embedded", "-m workers", "redis") if role in words), ""
                )
                if role and (process.environ().get("ORCH_HOME") == str(home) or str(home) in words):
                    peaks[role] = max(peaks.get(role, 0), peak_memory(process))


def _build(sheet: Sheet, orch: Driver, source: Path) -> None:
    peaks: dict[str, int] = {}
    stop = threading.Event()
    threading.Thread(target=watch, args=(orch.home, peaks, stop), daemon=True).start()
    cold = orch.submit(source)
    time.sleep(2)
    stop.set()
    counts = ", ".join(f"{cold.steps(stage).ran:,} {stage}" for stage in ("compile", "codegen", "link"))
    size = max(artifact["bytes"] for artifact in cold.json["artifacts"])
    print(f"cold: {cold.json['seconds']:.0f} s for {counts}; the largest artifact has {size / 1e9:.1f} GB")
    print("peaks: " + ", ".join(f"{role} {peak / 1e6:,.0f} MB" for role, peak in peaks.items()), flush=True)
    os.sync()
    subprocess.run(["git", "status"], cwd=source, capture_output=True, check=True)  # It refreshes the index.
    rounds = [
        (seconds(lambda: run(["git", "status"], source)), seconds(lambda: orch.submit(source)))
        for _ in range(_ROUNDS)
    ]
    git, ours = zip(*rounds, strict=True)
    sheet.at_most("the largest process", [max(peaks.values()) / 1e6], _MOST_BYTES / 1e6, " MB")
    sheet.row("git status", spread(git, " s"))
    sheet.at_most("unchanged", ours, round(3 * statistics.median(git) + 1, 2), " s")


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the full size")
    share = parser.parse_args().share
    with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
        write_tree(Path(folder, "source"), share)
        _build(sheet, orch, Path(folder, "source"))


if __name__ == "__main__":
    sys.exit(fill(measure))
