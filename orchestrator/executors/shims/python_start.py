"""Adjusts each Python that the project's own command starts. It is copied there as `sitecustomize`."""

import importlib.machinery
import importlib.util
import itertools
import os
import sys
import tempfile
from functools import partial
from typing import Any

_random = tempfile.mkdtemp
_WORKSPACE = tuple(f"{__file__.rpartition('/bin/site/')[0]}/{name}/" for name in ("src", "build"))
_OF_SETUPTOOLS = ("distutils.command.build_ext", "distutils.ccompiler")


def _numbered(suffix: Any = None, prefix: Any = None, dir: Any = None) -> Any:
    """Backends put a temporary folder's name in compile commands."""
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


def _leave_wheels_uncompressed(zipfile: Any) -> None:
    """Orch packs those in that folder again."""
    original = zipfile.ZipFile.open

    def open(self: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        path = os.path.abspath(self.filename) if mode == "w" and isinstance(self.filename, str) else ""
        if path.endswith(".whl") and os.environ["ORCH_WHEELS"] in path and isinstance(name, zipfile.ZipInfo):
            name.compress_type = zipfile.ZIP_STORED
        return original(self, name, mode, *args, **kwargs)

    zipfile.ZipFile.open = open


def _ask_only_for_kinds() -> None:
    """`stat` would also tell a file's size and time, so the command would run again after any edit."""

    def is_plain(path: Any) -> bool:
        return isinstance(path, str) and "\0" not in path and (path[:1] != "/" or path.startswith(_WORKSPACE))

    def exists(path: Any, original: Any = os.path.exists) -> bool:
        return bool(os.access(path, os.F_OK) if is_plain(path) else original(path))

    def isdir(s: Any, original: Any = os.path.isdir) -> bool:
        return bool(s and os.access(f"{s}/.", os.F_OK) if is_plain(s) else original(s))

    def isfile(path: Any, original: Any = os.path.isfile) -> bool:
        return bool(exists(path) and not isdir(path) if is_plain(path) else original(path))

    vars(os.path).update(exists=exists, isdir=isdir, isfile=isfile)


def _patch_for(name: str) -> Any:
    if name == "zipfile" and "ORCH_WHEELS" in os.environ:
        return _leave_wheels_uncompressed
    if name.endswith(_OF_SETUPTOOLS) and "ORCH_CALLS" in os.environ and "ORCH_JOBS" in os.environ:
        return importlib.import_module("orch_setuptools").patch
    return None


class _Finder:
    """Patches a module once it has been imported, by whatever finder."""

    def __init__(self) -> None:
        self._finding: Any = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self._finding or not (patch := _patch_for(name)):
            return None
        self._finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader.exec_module = partial(_execute_and_patch, spec.loader.exec_module, patch)
        return spec


def _execute_and_patch(execute: Any, patch: Any, module: Any) -> None:
    execute(module)
    patch(module)


def _load_the_environments_own() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    tempfile.mkdtemp = _numbered
    _ask_only_for_kinds()
    sys.meta_path.insert(0, _Finder())
    _load_the_environments_own()
