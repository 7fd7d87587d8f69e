"""Writes what CMake configured as a C++ source. Usage: write_build_info.py FILE VERSION OP_COUNT"""

import sys
from pathlib import Path

SOURCE = """\
// Generated at configure time.
#include "tensorops/ops.h"

const char* tensorops::version() {{ return "{version}"; }}
tensorops::Size tensorops::configured_op_count() {{ return {op_count}; }}
"""


def main(path: Path, version: str, op_count: int) -> None:
    text = SOURCE.format(version=version, op_count=op_count)
    if not path.exists() or path.read_text("utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
