"""Reads from a backend's editable wheel where the package lies in the workspace.

Each backend installs a finder of its own, with the paths that the build saw. Orch's takes its place.
"""

import ast
import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from orchestrator.engine.engine import Engine
from orchestrator.package import links
from orchestrator.pipeline.build_view import BuildView
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind
from orchestrator.wire.editable import SITE, Editable

_MODULE = re.compile(r"\.(py|pyi|so)$")
_IN_SITE_PACKAGES = re.compile(r"\{py_(?:plat|pure)lib\}/(.+)")


class Redirects:
    """It adds the checkout's part to `editable`, and gathers the rest."""

    def __init__(self, engine: Engine, editable: Editable) -> None:
        self._root = engine.root
        self._workspace = engine.root.workspace
        self._index = engine.root.workspace.index
        self._editable = editable
        self.built: Entries = {}  # by their names in the package
        self.in_place: list[str] = []  # the places of binaries that must stay where they were built

    def follow(self, members: Entries, build_folders: Sequence[str]) -> Entries:
        """Returns the members that are no part of the backend's finder."""
        texts = {
            name: os.fsdecode(self._workspace.blobs.get(entry.content))
            for name, entry in members.items()
            if "/" not in name and name.endswith((".py", ".pth", ".start"))
        }
        own = f"{self._root.path}/"
        finder = {
            name: text
            for name, text in texts.items()
            if "editable" in name or (name[-4:] == ".pth" and own in text)
        }
        modules = [
            pair for name, text in finder.items() if name.endswith(".py") for pair in _tables(text, own)
        ]
        for module, path in modules:
            self._module(module.replace(".", "/"), self._root.files.locate(path))
        lines = (line for name, text in finder.items() if name.endswith(".pth") for line in text.splitlines())
        for line in () if modules else lines:
            self._search_folder(self._root.files.locate(line) if line.startswith(own) else "")
        for folder in build_folders if finder else ():
            self._install_plan(f"{folder}/meson-info/intro-install_plan.json")
        return {name: entry for name, entry in members.items() if name not in finder}

    def _module(self, name: str, place: str) -> None:
        """`place` is its folder, its file, or its file less the suffix."""
        folder, last = posixpath.split(place)
        if self._index.entries.get(place) == FOLDER:
            self._folder(name, place)
        elif last.startswith("__init__."):
            self._folder(name, folder)
        elif "/" in name and place in self._index.entries:
            self._folder(posixpath.dirname(name), folder)
        else:
            for each in self._index.children(folder):
                if (
                    _MODULE.search(each)
                    and posixpath.basename(each).partition(".")[0] == last.partition(".")[0]
                ):
                    self._file(posixpath.join(posixpath.dirname(name), posixpath.basename(each)), each)

    def _search_folder(self, folder: str) -> None:
        """The top of a checkout also holds much that is no package."""
        is_top = folder == self._root.project
        for place in self._index.children(folder) if folder else ():
            name = posixpath.basename(place)
            if self._index.entries[place] != FOLDER:
                if _MODULE.search(name) and name not in ("setup.py", "conftest.py", "noxfile.py"):
                    self._file(name, place)
            elif name.isidentifier() and (not is_top or f"{place}/__init__.py" in self._index.entries):
                self._folder(name, place)

    def _install_plan(self, path: str) -> None:
        """Meson's binaries find their libraries by run paths within the build folder."""
        if not self._root.files.digest(path):
            return
        copies = {}
        for rows in json.loads(self._root.files.read(path)).values():
            for source, row in rows.items():
                place, found = (
                    self._root.files.locate(source),
                    _IN_SITE_PACKAGES.fullmatch(row["destination"]),
                )
                if found and self._index.entries.get(place) == FOLDER:
                    left_out = [*row.get("exclude_files", ()), *row.get("exclude_dirs", ())]
                    self._folder(posixpath.normpath(found[1]), place, left_out)
                elif found and place in self._index.entries:
                    copies[posixpath.normpath(found[1])] = place
        top = self._root.files.locate(path).rpartition("/meson-info/")[0]
        self.in_place = [
            place
            for place in self._index.below(top)
            if re.search(r"\.so[.\d]*$", place) and self._index.entries[place] != FOLDER
        ]
        for name, place in copies.items():
            if place in self.in_place:
                way = posixpath.relpath(f"/{place}", posixpath.dirname(f"/{SITE}/{name}"))
                self.built[name] = Entry(Kind.SYMLINK, way)
            else:
                self._file(name, place)
            if (
                name.endswith("/__init__.py")
                and (home := posixpath.dirname(place)) in self._workspace.uploaded
            ):
                known = sorted(map(posixpath.basename, self._workspace.uploaded_children(home)))
                self._editable.folders.setdefault(posixpath.dirname(name), {})[home.removeprefix("src/")] = (
                    known
                )

    def _folder(self, name: str, place: str, left_out: Sequence[str] = ()) -> None:
        source, folders = place.removeprefix("src").strip("/") or ".", self._editable.folders
        if source in folders.get(name, ()) or self._is_covered(name, source):
            return
        if place == "src" or place in self._workspace.uploaded:
            folders.setdefault(name, {})[source] = list(left_out)
        made = (each for each in self._index.below(place) if each in self._index.owners)
        names = {f"{self._root.path}/{each}": name + each[len(place) :] for each in made}
        files = {
            path: each for path, each in names.items() if self._root.files.entry(path) not in (None, FOLDER)
        }
        self.built |= links.gather(BuildView(self._root), files)

    def _is_covered(self, name: str, source: str) -> bool:
        while "/" in name and posixpath.basename(name) == posixpath.basename(source):
            name, source = posixpath.dirname(name), posixpath.dirname(source)
            if self._editable.folders.get(name, {}).get(source) == []:
                return True
        return False

    def _file(self, name: str, place: str) -> None:
        if place in self._index.owners:
            self.built[name] = self._root.files.entry(f"{self._root.path}/{place}") or FOLDER
        else:
            self._editable.links[name] = place.removeprefix("src/")


def _tables(text: str, start: str) -> Iterator[tuple[str, str]]:
    """A finder's rows from a module's name to a path, shortest names first."""
    with suppress(SyntaxError, ValueError):
        tables = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Dict))
        pairs = (pair for table in tables for pair in zip(table.keys, table.values, strict=True))
        yield from sorted(
            (str(key.value), str(value.value))
            for key, value in pairs
            if isinstance(key, ast.Constant) and isinstance(value, ast.Constant)
            if str(value.value).startswith(start)
        )
