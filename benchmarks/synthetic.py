"""A C project of any size. Its sources are tiny, so that a build's time is all overhead."""

import random
from pathlib import Path

_PER_LIBRARY = 100
_PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(synthetic C)
include_directories(include)
add_executable(app main.c)
file(GLOB folders parts/*)
foreach(folder ${folders})
  get_filename_component(name ${folder} NAME)
  file(GLOB sources ${folder}/*.c)
  add_library(part${name} STATIC ${sources})
  target_link_libraries(app part${name})
endforeach()
"""
_MAIN = '#include <stdio.h>\nint value_0(void);\nint main(void) { printf("%d", value_0()); return 0; }\n'


def write(folder: Path, steps: int, headers: int = 0) -> Path:
    """Each source includes `common.h`, and `headers` more: its own choice among four times as many."""
    (folder / "include").mkdir(parents=True)
    (folder / "CMakeLists.txt").write_text(_PROJECT)
    (folder / "orch.toml").write_text('[config.cpu-linux]\nartifacts = ["build/app"]\n')
    (folder / "main.c").write_text(_MAIN)
    edit_header(folder, 0)
    for number in range(4 * headers):
        (folder / f"include/h{number}.h").write_text(f"#define H{number} {number}\n")
    chance = random.Random(0)
    for number in range((steps - 2) * _PER_LIBRARY // (_PER_LIBRARY + 1)):
        chosen = chance.sample(range(4 * headers), headers)
        _write_source(folder, number, 0, "".join(f"#include <h{each}.h>\n" for each in chosen))
    return folder


def edit_source(folder: Path, value: int) -> None:
    """The program then prints `value`, plus the header's."""
    _write_source(folder, 0, value, "")


def edit_header(folder: Path, value: int) -> None:
    (folder / "include/common.h").write_text(f"#include <stdlib.h>\n#define COMMON {value}\n")


def _write_source(folder: Path, number: int, value: int, includes: str) -> None:
    path = folder / f"parts/{number // _PER_LIBRARY}/s{number}.c"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"#include <common.h>\n{includes}int value_{number}(void) {{ return COMMON + {value}; }}\n"
    )
