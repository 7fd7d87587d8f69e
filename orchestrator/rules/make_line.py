"""Recognises a step that runs make: a whole build, which needs cores and may take hours."""

import os
import posixpath
import re
from collections.abc import Callable, Sequence

from orchestrator.ninja.shell import Simple

_MAKE = re.compile(r"(?:^|[\s;/])g?make((?:[\s;][^&|\n]*)?)$", re.MULTILINE)
_JOBS = re.compile(r"[\s;](?:-j|--jobs)[\s;=]*(\d{0,6})")
_LOGGED = re.compile(r'^set\(command "(.*)"\)$', re.MULTILINE)


def jobs(chain: Sequence[Simple], read: Callable[[str], str | None]) -> int:
    """How many it runs at once; 0 if it is no such step."""
    most = 0
    for simple in chain:
        if "echo" not in (simple.program, simple.cmake_tool()):
            text = "\n".join(_commands(simple, read)).replace("&&", "\n")
            for arguments in _MAKE.findall(text):
                asked = _JOBS.findall(arguments) or ["1"]
                most = max(most, int(asked[-1] or 0) or os.cpu_count() or 1)
    return most


def _commands(simple: Simple, read: Callable[[str], str | None]) -> list[str]:
    """An ExternalProject step that logs its output hides its commands in a script, or two."""
    found = [" ".join(simple.words)]
    for _ in range(2):
        scripts = (name for text in found for name in re.findall(r"[ ;]-P[ ;]([^;]+\.cmake)$", text))
        found += [
            command
            for name in list(scripts)
            for command in _LOGGED.findall(read(posixpath.join(simple.folder, name)) or "")
        ]
    return found
