"""Recognises a step that runs make, which may take hours, and how many jobs a make asks for."""

import getopt
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence

from orchestrator.ninja.shell import Simple

_MAKE = re.compile(r"(?:^|[\s;/])g?make((?:[\s;][^&|\n]*)?)$", re.MULTILINE)
_JOBS = re.compile(r"[\s;](?:-j|--jobs)[\s;=]*(\d{0,6})")
_SHORT_OPTIONS = "BeikrRsSwnqptvhC:f:I:o:W:l:"
_LONG_OPTIONS = """always-make keep-going silent quiet no-print-directory print-directory no-builtin-rules
    directory= file= include-dir= output-sync= load-average="""
_NO_BUILD = frozenset(("-n", "-q", "-p", "-t", "-v", "-h"))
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


def jobs_of_call(argv: Sequence[str], variables: Mapping[str, str]) -> int | None:
    """How many a running make was asked for, or 0 for no number. None if that is not for Orch to change."""
    flags = variables.get("MAKEFLAGS", "").partition(" -- ")[0]
    line = "".join(" " + (re.sub(r"[\s;]", "_", word) or "_") for word in argv[1:])
    try:
        options, words = getopt.gnu_getopt(
            _JOBS.sub(" ", line).split(), _SHORT_OPTIONS, _LONG_OPTIONS.split()
        )
    except getopt.GetoptError:
        return None
    if "--" in argv or _NO_BUILD.intersection(flag for flag, _ in options):
        return None
    if asked := _JOBS.findall(line) or ([] if "jobserver" in flags else _JOBS.findall(f" {flags}")):
        return None if asked[-1] in ("", "1") else int(asked[-1])
    # A make that another has started shares its jobs. Goals such as `clean all` are meant to run in turn.
    return None if "MAKELEVEL" in variables or sum("=" not in word for word in words) > 1 else 0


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
