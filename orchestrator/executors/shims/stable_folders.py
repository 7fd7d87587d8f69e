"""Numbers Python's temporary folders: backends put their random names in compile commands.

It is copied into the workspace, where the project's own command loads it as `sitecustomize`.
"""

import importlib.machinery
import importlib.util
import itertools
import os
import sys
import tempfile
from typing import Any

_random = tempfile.mkdtemp


def _numbered(suffix: Any = None, prefix: Any = None, dir: Any = None) -> Any:
    if bytes in map(type, (suffix, prefix, dir)):
        return _random(suffix, prefix, dir)
    start = os.path.join(os.path.abspath(tempfile.gettempdir() if dir is None else dir), prefix or "tmp")
    for number in itertools.count():
        try:
            os.mkdir(path := f"{start}{number}{suffix or ''}", 0o700)
        except FileExistsError:
            continue
        return path
    return None


def _load_the_environments_own() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    tempfile.mkdtemp = _numbered
    importlib.import_module("orch_setuptools").install()
    _load_the_environments_own()
