"""Imports a package that `orch develop` has installed. It is copied into the user's Python, of any version.

The package is one folder, so that files find each other by `__file__`. Built files lie there, and the
checkout's are symlinks, which are brought up to date at import. Nothing is ever built here.
"""

from __future__ import annotations

import _imp
import os
import sys
from importlib.machinery import ExtensionFileLoader, PathFinder, SourceFileLoader

TYPE_CHECKING = False  # Every start of Python loads this file, so it imports little.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType

_NOT_SOURCES = ("__pycache__", ".pyc", "/.git", "/.mypy_cache", "/.pytest_cache", "/.ruff_cache")


class Tree:
    """`folder` holds the package's folder `site`, and the layout that `wire/editable.py` describes."""

    def __init__(self, folder: str) -> None:
        import json

        with open(f"{folder}/site.json", encoding="utf-8") as file:
            layout = json.load(file)
        self.site = f"{folder}/site"
        self.counters_below: str = layout["counters_below"]
        self._checkout: str = layout["checkout"]
        self._built = set(layout["built"])
        self._modules = {_module(name) for name in self._built if name.endswith(".so")}
        self._folders: dict[str, dict[str, list[str]]] = layout["folders"]
        self._links: dict[str, dict[str, str]] = {}  # by folder. A folder on the way has an empty source.
        for name, source in (*layout["links"].items(), *dict.fromkeys(self._folders, "").items()):
            source = source and f"{self._checkout}/{source}"
            while name:
                name, _, last = name.rpartition("/")
                self._links.setdefault(name, {})[last], source = source, ""

    def update(self, folder: str = "", only: Sequence[str] = ()) -> None:
        """With `only`, just those names in the folder."""
        wanted = self._wanted(folder, only)
        place = f"{self.site}/{folder}"
        os.makedirs(place, exist_ok=True)
        for last in {*wanted, *(only or os.listdir(place))}:
            name, source = f"{folder}/{last}".lstrip("/"), wanted.get(last)
            path = f"{self.site}/{name}"
            if name in self._built or last == "__pycache__":
                continue
            if source is None:
                self._remove(name)
            elif not source or os.access(f"{source}/.", os.F_OK):  # `stat` would show in a test's key.
                if os.path.islink(path):
                    os.unlink(path)
                if not (only and os.path.isdir(path)):
                    self.update(name)
            elif not (_leads_to(path, source) or _is_a_copy(path)):
                self._remove(name)
                _replace(path, source, None)

    def source_of(self, path: str) -> str:
        """Empty for a built file."""
        folder, _, last = (name := path[len(self.site) + 1 :]).rpartition("/")
        return "" if name in self._built else self._wanted(folder, [last]).get(last, "")

    def _wanted(self, folder: str, only: Sequence[str]) -> dict[str, str]:
        wanted = {}
        for source, left_out in self._sources(folder):
            for last in (only or os.listdir(source)) if os.path.isdir(source) else ():
                path = f"{source}/{last}"
                # Another tool may have built the same module in place, under another suffix.
                is_stale = last.endswith(".so") and _module(f"{folder}/{last}") in self._modules
                is_other = is_stale or path.endswith(_NOT_SOURCES) or self.site.startswith(f"{path}/")
                if not (is_other or last in left_out or (only and not os.access(path, os.F_OK))):
                    wanted[last] = path
        for last, source in self._links.get(folder, {}).items():
            if (not only or last in only) and (not source or os.access(source, os.F_OK)):
                wanted[last] = source
        return wanted

    def _sources(self, folder: str) -> list[tuple[str, Sequence[str]]]:
        if folder in self._folders:
            return [(f"{self._checkout}/{each}", names) for each, names in self._folders[folder].items()]
        parent, _, last = folder.rpartition("/")
        above = self._sources(parent) if parent else []
        below = (f"{source}/{last}" for source, left_out in above if last not in left_out)
        return [(each, ()) for each in below if not _is_no_package(each)]

    def _remove(self, name: str) -> None:
        """What was built stays, and so does what the package itself has written."""
        path = f"{self.site}/{name}"
        if name in self._built:
            return
        if os.path.islink(path):
            if os.path.isabs(os.readlink(path)):
                os.unlink(path)
        elif _is_a_copy(path) or path.endswith(".pyc"):
            os.unlink(path)
        elif os.path.isdir(path):
            for last in os.listdir(path):
                self._remove(f"{name}/{last}")
            if not os.listdir(path):
                os.rmdir(path)


def _module(name: str) -> tuple[str, str]:
    folder, _, last = name.rpartition("/")
    return folder, last.partition(".")[0]


def _is_no_package(folder: str) -> bool:
    """A symlink could lead round in a circle."""
    is_circle = os.path.islink(folder) and os.path.realpath(os.path.dirname(folder)).startswith(
        os.path.realpath(folder)
    )
    return is_circle or os.path.exists(f"{folder}/pyvenv.cfg")


def _leads_to(path: str, source: str) -> bool:
    try:
        return os.readlink(path) == source
    except OSError:
        return False


def _is_a_copy(path: str) -> bool:
    """Unlike what a package writes for itself, it is read-only."""
    is_a_module = path.endswith(".py") and not os.path.islink(path) and os.path.isfile(path)
    return is_a_module and not os.stat(path).st_mode & 0o200


def _replace(path: str, source: str, text: bytes | None) -> None:
    """By a symlink or, given the text, a copy. Other processes may be doing the same."""
    fresh = f"{os.path.dirname(path)}/.{os.urandom(8).hex()}"
    if text is None:
        os.symlink(source, fresh)
    else:
        with open(os.open(fresh, os.O_WRONLY | os.O_CREAT, 0o444), "wb") as file:
            file.write(text)
    os.replace(fresh, path)


class Loader(SourceFileLoader):
    """Tracebacks and debuggers name the file in the checkout."""

    def __init__(self, name: str, path: str, source: str) -> None:
        super().__init__(name, path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._source if path == self.path else path)

    def path_stats(self, path: str) -> dict[str, int]:
        """Python trusts bytecode by its source's second, which would hide a quick edit."""
        import zlib

        text = self.get_data(path)
        return {"mtime": zlib.crc32(text), "size": len(text)}

    def get_code(self, fullname: str) -> CodeType | None:
        from contextlib import suppress

        with suppress(OSError):  # The output folder may be read-only.
            if self._source != self.path:  # A built module has no source in the checkout.
                self._settle(self.get_data(self.path))
        if code := super().get_code(fullname):
            _imp._fix_co_filename(code, self._source)  # type: ignore[attr-defined]
        return code

    def _settle(self, text: bytes) -> None:
        """A module that resolves its own path would follow a symlink away from the built files."""
        name = os.path.basename(self.path)
        is_a_test = name.startswith(("test_", "conftest")) or name.endswith("_test.py")
        if b"__file__" in text and (b"resolve(" in text or b"realpath(" in text) and not is_a_test:
            if not (_is_a_copy(self.path) and super().get_data(self.path) == text):
                _replace(self.path, self._source, text)
        elif _is_a_copy(self.path):
            _replace(self.path, self._source, None)


class Finder:
    def __init__(self, folder: str, tops: Sequence[str]) -> None:
        self._folder = folder
        self._tops = tops
        self._tree: Tree | None = None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._tops or not (tree := self._updated_for(name)):
            return None
        folders = [tree.site, *sys.path] if path is None else list(path)
        for folder in folders:
            if folder.startswith(tree.site):
                sys.path_importer_cache.pop(folder, None)
        if not (spec := PathFinder.find_spec(name, folders)):
            return None
        if not spec.origin:  # A namespace would otherwise look for its parts again, on sys.path alone.
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        elif spec.origin.startswith(f"{tree.site}/"):
            if isinstance(spec.loader, ExtensionFileLoader):  # Its run paths start from where it was built.
                spec.loader = ExtensionFileLoader(name, origin := os.path.realpath(spec.origin))
                spec.origin = origin
            elif isinstance(spec.loader, SourceFileLoader):
                spec.loader = Loader(name, spec.origin, tree.source_of(spec.origin) or spec.origin)
        return spec

    def _updated_for(self, name: str) -> Tree | None:
        folder, _, last = name.replace(".", "/").rpartition("/")
        try:
            if not self._tree:
                self._tree = Tree(self._folder)
                self._count_here(self._tree.counters_below)
                self._tree.update()
            elif os.path.isdir(f"{self._tree.site}/{folder}"):
                self._tree.update(folder, [last, f"{last}.py"])
        except OSError:  # The output folder is gone or read-only, or another process came first.
            pass
        return self._tree

    def _count_here(self, root: str) -> None:
        if root and "GCOV_PREFIX" not in os.environ:
            os.environ.update(GCOV_PREFIX=self._folder, GCOV_PREFIX_STRIP=str(root.count("/")))


def install(folder: str, tops: Sequence[str], in_builds: bool = False) -> None:
    """A build's generators must not find the last build's package."""
    if in_builds or "ORCH_SCRATCH" not in os.environ:
        sys.meta_path.insert(0, Finder(folder, tops))
