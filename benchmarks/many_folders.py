"""What a trivial generator costs the coordinator, in a small tree and in one with many folders."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.sheet import Sheet, fill, spread
from tests.support.driver import Driver, write_files

_GENERATORS = 100
_FOLDERS = (10, 10_000)
_CMAKE = f"""
cmake_minimum_required(VERSION 3.20)
project(folders NONE)
foreach(number RANGE 1 {_GENERATORS})
  add_custom_target(make${{number}} ALL COMMAND sh ${{CMAKE_SOURCE_DIR}}/make.sh ${{number}})
endforeach()
"""


def _milliseconds(orch: Driver, source: Path) -> float:
    """Of the coordinator's CPU, for each generator. They all run in every build."""
    daemon = orch.daemon()
    before = sum(daemon.cpu_times()[:2])
    ran = orch.submit(source).steps("codegen").ran
    return 1000 * (sum(daemon.cpu_times()[:2]) - before) / ran


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
        contenders = []
        for count in _FOLDERS:
            files = {f"tree/{number // 100}/{number}/file": "" for number in range(count)}
            files |= {"CMakeLists.txt": _CMAKE, "make.sh": 'echo "$1" > "made$1"\n'}
            orch.submit(source := write_files(Path(folder, str(count)), files))
            contenders.append(partial(_milliseconds, orch, source))
        few, many = zip(*([each() for each in contenders] for _ in range(rounds)), strict=True)
    for count, values in zip(_FOLDERS, (few, many), strict=True):
        sheet.row(f"among {count:,} folders", spread(values, " ms"))
    sheet.at_most("many against few", [large / small for small, large in zip(few, many, strict=True)], 1.1)


if __name__ == "__main__":
    sys.exit(fill(measure))
