"""A project's PEP 517 backend, as its pyproject.toml or setup.py implies it."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.text import printable, read_settings
from orchestrator.errors import UsageError

_LEGACY = "setuptools.build_meta:__legacy__"


@dataclass(frozen=True)
class Backend:
    name: str
    requires: tuple[str, ...]


def find_backend(folder: Path) -> Backend | None:
    """A pyproject.toml that only configures tools, or only describes the project, has none."""
    system = None
    if os.path.isfile(path := folder / "pyproject.toml"):
        try:
            system = tomllib.loads(read_settings(path, path.name)).get("build-system")
        except ValueError as error:
            raise UsageError(f"{path.name} is not valid TOML: {printable(str(error))}", "Mend it.") from None
    match system:
        case None:
            return Backend(_LEGACY, ("setuptools>=40.8.0",)) if os.path.isfile(folder / "setup.py") else None
        case {"requires": [*requires]} if all(isinstance(each, str) for each in requires):
            return Backend(str(system.get("build-backend", _LEGACY)), tuple(requires))
    raise UsageError("[build-system] in pyproject.toml needs `requires`, as a list of strings", "Mend it.")
