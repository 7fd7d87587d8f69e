"""Finds the environment variables that a project's build scripts may read, from their text."""

import json
import os
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.text import MAX_BYTES
from orchestrator.store.digests import digest_text

_ALWAYS_READ = ("CMakeLists.txt", ".cmake", "meson.build")
_MAKEFILE = re.compile(r"(^|/)((GNUm|[Mm])akefile(\.[^/]+)?|Make\.[^/]+)$|\.(mk|mak|make)$")
_AT_THE_TOP = ("setup.py", "setup.cfg", "pyproject.toml")
_READ_IF_NAMED = (".py", ".sh", ".bash", ".pl", ".py.in", ".sh.in", ".cmake.in", ".inc", ".defs", ".rules")
_MOST_SCRIPTS = 20_000
_SETTLED_NS = 2_000_000_000  # A file this fresh could change again and keep its times.
_FORMAT = "orch mentions 3"
_ALL_IMPORTS = 16  # deep
# A name that ends in `_` is a prefix, as in `name.startswith("USE_")` or `$ENV{${prefix}_ROOT}`.
_IN_CMAKE = re.compile(rb"\$?ENV\{(\w+)|\$([A-Z]\w+)")
_IN_SHELL = re.compile(rb"\$ENV\{(\w+)|\$[{(]?([A-Za-z]\w+)")
_IN_MAKE = re.compile(
    rb"\$[{(]([A-Z])[}):]|(?:\bifn?def|\$\((?:origin|value))[ \t]+(\w+)|(?m:^)(?:export +)?(\w+)[ \t]*[?+]="
)
_INCLUDED = re.compile(rb"(?<![\w$-])\w[\w.-]{0,100}\.(?:inc|defs|rules)\b")
_QUOTED = re.compile(rb"""["']([A-Z]\w+)["'{%]|(?:environ(?:\.get)?|getenv)[\[(]\s*["'](\w+)""")
_PACKAGE = re.compile(rb"(?i:find_package|find_dependency)\s*\(\s*(\w+)")
_HINTS = ("ROOT", "DIR", "ROOT_DIR")  # CMake itself reads these for each package.
_SCRIPT = re.compile(
    rb"(?<![\w$-])(?:\w[\w-]{0,60}/){0,2}\w[\w.-]{0,100}\.(?:py|sh|bash|pl|cmake)(?:\.in)?\b"
)
_WORD = re.compile(rb"(?<![\w.$-])(\w[\w-]{0,100})(?![\w./-])")  # It may name a script that has no suffix.
_MODULE = re.compile(rb"""(?<![\w-])-m["', \t\n]+([\w.]+)|build-backend\s*=\s*["']([\w.]+)""")
_IMPORT = re.compile(
    rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([\w\s,]*|[\w., \t]+)", re.MULTILINE
)


class _Script(NamedTuple):
    variables: set[str]
    scripts: set[str]  # the ends of the paths of others that it names
    modules: set[str]  # that it imports or runs
    is_python: bool = False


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
    paths: Iterable[str],
    commands: Sequence[str],
    cache: Path | None = None,
    fetch: Callable[[list[str]], None] = lambda _: None,
) -> tuple[Mentions, str]:
    """In the build system's own files, the config's `commands`, and the scripts that any of those names.

    `fetch` puts files under `root` that are not there yet. Also returns new text for `cache`, if it is stale.
    """
    known = (*_ALWAYS_READ, *_AT_THE_TOP, *_READ_IF_NAMED)
    scripts = sorted(
        path
        for path in paths
        if path.endswith(known) or "." not in path.rpartition("/")[2] or _is_makefile(path)
    )
    question = digest_text(_FORMAT, project, *commands, *scripts)
    with suppress(OSError, ValueError, LookupError, TypeError):
        last = json.loads(cache.read_bytes()) if cache else {}
        if last["question"] == question and _stamps(root, last["read"]) == last["stamps"]:
            return Mentions(set(last["variables"]), set(last["imports"])), ""
    settled = time.time_ns() - _SETTLED_NS
    found, read = _follow(root, project, scripts, commands, fetch)
    with suppress(OSError):
        stamps = _stamps(root, read)
        if all(ctime < settled for _, _, ctime in stamps):
            lists = {"variables": sorted(found.variables), "imports": sorted(found.imports), "read": read}
            return found, json.dumps({"question": question, "stamps": stamps, **lists})
    return found, ""


def _stamps(root: Path, paths: Iterable[str]) -> list[list[int]]:
    statuses = (os.stat(f"{root}/{path}") for path in paths)
    return [[each.st_size, each.st_mtime_ns, each.st_ctime_ns] for each in statuses]


def _follow(
    root: Path,
    project: str,
    paths: Sequence[str],
    commands: Sequence[str],
    fetch: Callable[[list[str]], None],
) -> tuple[Mentions, list[str]]:
    """Also the files that it read.

    It follows all of the backend's imports, but a generator's only one deep. Those soon lead to the package
    itself, whose variables are for its users.
    """
    by_name = defaultdict(list)
    for path in paths:
        by_name[path.rpartition("/")[2]].append(path)
    tops = {posixpath.join(folder, name) for folder in ("", project) for name in _AT_THE_TOP}.intersection(
        paths
    )
    pending = {
        path: 1 for path in paths if path.endswith(_ALWAYS_READ) or _is_makefile(path)
    } | dict.fromkeys(tops, _ALL_IMPORTS)
    seen, found, own_packages = dict(pending), Mentions(), set[str]()
    scripts = [("", _read("command.sh", os.fsencode(command)), 1) for command in commands]
    while (pending or scripts) and len(seen) < _MOST_SCRIPTS:
        fetch(sorted(pending))
        for path, depth in pending.items():
            with suppress(OSError), open(root / path, "rb") as file:
                scripts.append((path, _read(path, file.read(MAX_BYTES)), depth))
        named: list[tuple[str, int]] = []
        for path, script, depth in scripts:
            found.variables |= script.variables
            for name in script.scripts if path in tops or not script.is_python else ():
                named += ((each, 1) for each in _files_named(name, path, by_name))
            for module in script.modules if depth else ():
                own = _files_of(module, path, project, by_name)
                named += ((each, depth - script.is_python) for each in own)
                if path in tops:
                    (own_packages if own else found.imports).add(module.partition(".")[0])
        pending, scripts = {path: depth for path, depth in sorted(named) if depth > seen.get(path, -1)}, []
        seen |= pending
    found.imports -= own_packages
    return found, sorted(seen)


def _read(path: str, text: bytes) -> _Script:
    name = path.removesuffix(".in")
    if _is_makefile(path) or name.endswith((".inc", ".defs", ".rules")):
        scripts = _words(_SCRIPT, text) | _words(_WORD, text) | _words(_INCLUDED, text)
        return _Script(_words(_IN_SHELL, text) | _words(_IN_MAKE, text), scripts, _words(_MODULE, text))
    if "." not in posixpath.basename(path) and not path.endswith(_ALWAYS_READ):
        if not text.startswith(b"#!"):
            return _Script(set(), set(), set())
        name += ".py" if b"python" in text.partition(b"\n")[0] else ".sh"
    modules = _words(_MODULE, text)
    if name.endswith((".txt", ".cmake")):
        packages = _words(_PACKAGE, text)
        hints = (f"{each}_{end}" for own in packages for each in (own, own.upper()) for end in _HINTS)
        variables = _words(_IN_CMAKE, text).union(hints)
    elif name.endswith((".py", ".toml", ".cfg", ".build")):
        variables = _words(_QUOTED, text)
        for package, names in _IMPORT.findall(text):
            start = os.fsdecode(package) + ("." if package and not package.endswith(b".") else "")
            modules.update(start + each for each in re.findall(r"[\w.]+", os.fsdecode(names)))
            modules.update([os.fsdecode(package)] if package else [])
    else:
        variables = _words(_IN_SHELL, text)
    return _Script(variables, _words(_SCRIPT, text) | _words(_WORD, text), modules, name.endswith(".py"))


def _is_makefile(path: str) -> bool:
    return ("ake" in path or path.endswith((".mk", ".mak"))) and bool(_MAKEFILE.search(path))


def _words(pattern: re.Pattern[bytes], text: bytes) -> set[str]:
    return {os.fsdecode(match[match.lastindex or 0]) for match in pattern.finditer(text)}


def _files_named(name: str, script: str, by_name: dict[str, list[str]]) -> list[str]:
    """Of several, those whose paths end as the name does, and then those nearest to the script."""
    alike = [] if name.endswith("__init__.py") else by_name.get(posixpath.basename(name), [])
    alike = [each for each in alike if f"/{each}".endswith(f"/{name}")] or alike
    shared = {each: len(posixpath.commonpath([each, script])) for each in alike}
    return [each for each in alike if shared[each] == max(shared.values())] if script else alike


def _files_of(module: str, importer: str, project: str, by_name: dict[str, list[str]]) -> list[str]:
    """From the importer's folder, or from the top."""
    name, folder = module.lstrip("."), posixpath.dirname(importer)
    dots = len(module) - len(name)
    starts = [posixpath.join(folder, *[".."] * (dots - 1))] if dots else [folder, project, ""]
    stems = {posixpath.normpath(posixpath.join(start, *name.split("."))) for start in starts}
    candidates = [f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py", "/__main__.py")]
    return [path for path in candidates if path in by_name.get(path.rpartition("/")[2], ())]
