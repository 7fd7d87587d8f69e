"""Finds the environment variables that a project's build scripts may read, from their text."""

import json
import os
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.config.text import MAX_BYTES

_ALWAYS_READ = ("CMakeLists.txt", ".cmake", "meson.build", "Makefile", ".mk")
_AT_THE_TOP = ("setup.py", "setup.cfg", "pyproject.toml")
_READ_IF_NAMED = (".py", ".sh", ".bash", ".pl", ".py.in", ".sh.in", ".cmake.in")
_MOST_SCRIPTS = 20_000
_SETTLED_NS = 2_000_000_000  # A file this fresh could change again and keep its times.
_FORMAT = 1
# A name that ends in `_` is a prefix, as in `name.startswith("USE_")` or `$ENV{${prefix}_ROOT}`.
_IN_CMAKE = re.compile(rb"\$?ENV\{(\w+)|\$([A-Z]\w+)")
_IN_SHELL = re.compile(rb"\$ENV\{(\w+)|\$[{(]?([A-Za-z]\w+)")
_QUOTED = re.compile(rb"""["']([A-Z]\w+)["'{%]|(?:environ(?:\.get)?|getenv)[\[(]\s*["'](\w+)""")
_PACKAGE = re.compile(rb"(?i:find_package|find_dependency)\s*\(\s*(\w+)")
_HINTS = ("ROOT", "DIR", "ROOT_DIR")  # CMake itself reads these for each package.
_SCRIPT = re.compile(rb"(?<![\w.-])[\w.-]{1,100}\.(?:py|sh|bash|pl|cmake)(?:\.in)?\b")
_MODULE = re.compile(rb"""(?<![\w-])-m["', \t\n]+([\w.]+)|build-backend\s*=\s*["']([\w.]+)""")
_IMPORT = re.compile(
    rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([\w\s,]*|[\w., \t]+)", re.MULTILINE
)


class _Script(NamedTuple):
    variables: list[str]
    scripts: list[str]  # the base names of others that it names
    modules: list[str]  # that it imports or runs


@dataclass
class Mentions:
    variables: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)  # the packages from elsewhere that its top scripts import

    def among(self, names: Iterable[str]) -> set[str]:
        prefixes = tuple(each for each in self.variables if each.endswith("_") and len(each) > 2)
        return {name for name in names if name in self.variables or name.startswith(prefixes)}


def find(
    root: Path,
    project: str,
    paths: Collection[str],
    commands: Iterable[str],
    cache: Path | None = None,
    fetch: Callable[[list[str]], None] = lambda _: None,
) -> tuple[Mentions, str]:
    """In the build system's own files, the config's `commands`, and the scripts that any of those names.

    A script that only tests or users run would add variables that change with every terminal.
    `fetch` puts files under `root` that are not there yet. Also returns new text for `cache`, if it is stale.
    """
    by_name = defaultdict(list)
    pending = []
    tops = {posixpath.join(folder, name) for folder in ("", project) for name in _AT_THE_TOP}
    for path in paths:
        if path.endswith(_ALWAYS_READ) or path in tops:
            pending.append(path)
        elif path.endswith(_READ_IF_NAMED):
            by_name[path.rpartition("/")[2]].append(path)
    known, kept, found, seen = _load(cache), {}, Mentions(), set(pending)
    own_packages = set[str]()
    scripts = [("", _read("command.sh", os.fsencode(command))) for command in commands]
    while (pending or scripts) and len(seen) < _MOST_SCRIPTS:
        fetch(pending)
        for path in pending:
            with suppress(OSError):
                status = os.stat(root / path)
                stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
                if (row := known.get(path, [None]))[0] != stamp:
                    with open(root / path, "rb") as file:
                        row = [stamp, *_read(path, file.read(MAX_BYTES))]
                if status.st_ctime_ns < time.time_ns() - _SETTLED_NS:
                    kept[path] = row
                scripts.append((path, _Script(*row[1:])))
        named = set[str]()
        for path, script in scripts:
            found.variables.update(script.variables)
            named.update(*[by_name.get(name, ()) for name in script.scripts])
            for module in script.modules:
                named.update(own := _files_of(module, path, project, by_name))
                if path in tops:
                    (own_packages if own else found.imports).add(module.partition(".")[0])
        pending, scripts = sorted(named - seen), []
        seen |= named
    found.imports -= own_packages
    return found, json.dumps({"format": _FORMAT, "scripts": kept}) if kept != known else ""


def _load(cache: Path | None) -> dict[str, list[Any]]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if cache and (stored := json.loads(cache.read_bytes()))["format"] == _FORMAT:
            return dict(stored["scripts"])
    return {}


def _read(path: str, text: bytes) -> _Script:
    name = path.removesuffix(".in")
    modules = _words(_MODULE, text)
    if name.endswith((".txt", ".cmake")):
        packages = _words(_PACKAGE, text)
        hints = (f"{each}_{end}" for own in packages for each in (own, own.upper()) for end in _HINTS)
        variables = _words(_IN_CMAKE, text).union(hints)
    elif name.endswith((".py", ".toml", ".cfg", ".build")):
        variables = _words(_QUOTED, text)
        for package, names in _IMPORT.findall(text):
            start = os.fsdecode(package) + "." * (bool(package) and not package.endswith(b"."))
            modules.update(start + each for each in re.findall(r"[\w.]+", os.fsdecode(names)))
            modules.update([os.fsdecode(package)] if package else [])
    else:
        variables = _words(_IN_SHELL, text)
    return _Script(sorted(variables), sorted(set(map(os.fsdecode, _SCRIPT.findall(text)))), sorted(modules))


def _words(pattern: re.Pattern[bytes], text: bytes) -> set[str]:
    return {os.fsdecode(match[match.lastindex or 0]) for match in pattern.finditer(text)}


def _files_of(module: str, importer: str, project: str, by_name: dict[str, list[str]]) -> list[str]:
    """From the importer's folder, or from the top."""
    name, folder = module.lstrip("."), posixpath.dirname(importer)
    dots = len(module) - len(name)
    starts = [posixpath.join(folder, *[".."] * (dots - 1))] if dots else [folder, project, ""]
    stems = {posixpath.normpath(posixpath.join(start, *name.split("."))) for start in starts}
    candidates = [f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py", "/__main__.py")]
    return [path for path in candidates if path in by_name.get(path.rpartition("/")[2], ())]
