"""Finds a project's options that are set in the shell, where a build does not look by itself."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from orchestrator.config.layer import Layer
from orchestrator.option_names import ARCHITECTURES, SWITCH

_READ = ("setup.py", "CMakeLists.txt")
_MOST_BYTES = 1 << 20


def notes(source: Path, stack: Layer, environ: Mapping[str, str], own_build: bool) -> list[str]:
    """Only those that the project mentions count: a CI server has its own BUILD_NUMBER."""
    unheard = sorted(
        name for name, value in environ.items() if value != stack.env.get(name, stack.value_of(name))
    )
    options = [name for name in unheard if SWITCH.fullmatch(name)]
    words = {word for name in _READ if options for word in _words(source / name)}
    known = [name for name in options if name in words]
    known += [ARCHITECTURES] * (own_build and ARCHITECTURES in unheard)
    if not known:
        return []
    return [
        f"warning: the build does not get this shell's {', '.join(known)}. "
        "Use -D or --env, or `pass-env` in orch.toml."
    ]


def _words(path: Path) -> list[str]:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return []
    with path.open(encoding="utf-8", errors="replace") as file:
        return re.findall(r"\w+", file.read(_MOST_BYTES))
