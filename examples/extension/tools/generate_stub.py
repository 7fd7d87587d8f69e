"""Imports the staged module and writes _C.pyi beside it. Usage: generate_stub.py PACKAGE_FOLDER"""

import importlib
import sys
from pathlib import Path


def main(package: Path) -> None:
    # The module alone, not its package: the Python files may not be staged yet.
    sys.path.insert(0, str(package))
    module = importlib.import_module("_C")
    lines = ["import collections.abc", "import typing", "", "OPS: list[str]", ""]
    for name, member in sorted(vars(module).items()):
        if callable(member) and not name.startswith("_"):
            # pybind11 starts each docstring with the signature.
            lines.append(f"def {member.__doc__.splitlines()[0]}: ...")
    (package / "_C.pyi").write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
