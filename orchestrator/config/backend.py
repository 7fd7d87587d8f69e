"""A project's PEP 517 backend, as its pyproject.toml or setup.py implies it."""

import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.config import values
from orchestrator.config.text import printable, read_settings
from orchestrator.errors import UsageError

SCIKIT_BUILD = "scikit_build_core.build"
_LEGACY = "setuptools.build_meta:__legacy__"


@dataclass(frozen=True)
class Backend:
    name: str
    requires: tuple[str, ...]
    defines: dict[str, str] = field(default_factory=dict)  # that scikit-build-core would give CMake


def find_backend(folder: Path) -> Backend | None:
    """A pyproject.toml that only configures tools, or only describes the project, has none."""
    document: dict[str, Any] = {}
    if os.path.isfile(path := folder / "pyproject.toml"):
        try:
            document = tomllib.loads(read_settings(path, path.name))
        except ValueError as error:
            raise UsageError(f"{path.name} is not valid TOML: {printable(str(error))}", "Mend it.") from None
    match system := document.get("build-system"):
        case None:
            return Backend(_LEGACY, ("setuptools>=40.8.0",)) if os.path.isfile(folder / "setup.py") else None
        case {"requires": [*requires]} if all(isinstance(each, str) for each in requires):
            name = str(system.get("build-backend", _LEGACY))
            return Backend(name, tuple(requires), _defines(document) if name == SCIKIT_BUILD else {})
    raise UsageError("[build-system] in pyproject.toml needs `requires`, as a list of strings", "Mend it.")


def _defines(document: dict[str, Any]) -> dict[str, str]:
    """What is not spelled as the backend wants it is left for that to refuse."""
    project, cmake = _table(document, "project"), _table(document, "tool", "scikit-build", "cmake")
    found: dict[str, Any] = {"SKBUILD_PROJECT_NAME": project.get("name")}
    if version := re.match(r"\d+(\.\d+){0,3}", str(project.get("version", "0"))):
        found["SKBUILD_PROJECT_VERSION"] = version[0] if project else None
        found["SKBUILD_PROJECT_VERSION_FULL"] = project.get("version")
    found["CMAKE_BUILD_TYPE"] = cmake.get("build-type")
    for word in arguments if isinstance(arguments := cmake.get("args"), list) else ():
        if define := re.fullmatch(r"-D([^=]+)=(.*)", str(word)):
            found[define[1]] = define[2]
    for name, value in _table(cmake, "define").items():
        is_from_shell = isinstance(value, dict)
        found[name] = os.environ.get(str(value.get("env")), value.get("default")) if is_from_shell else value
    defines = {}
    for name, value in found.items():
        with suppress(ValueError):
            defines[values.cmake_key(name)] = values.cmake_value(value)
    return defines


def _table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
