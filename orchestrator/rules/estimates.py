"""How much time and memory, and how many cores, a step that has never run may take."""

import math
import os
import posixpath
import re
from contextlib import suppress
from typing import NamedTuple

from orchestrator.compilers.compile_line import OBJECTS
from orchestrator.ninja.model import Step
from orchestrator.rules.includes import Includes, Weight
from orchestrator.sandbox.files import Files
from orchestrator.store.costs import Cost


class _Rates(NamedTuple):
    """For an empty source, and for each megabyte. A compile uses less and less of further headers."""

    start: float
    own: float
    root_of_headers: float
    device: float = 0

    def of(self, weight: Weight) -> float:
        own, headers, device = (size / 1e6 for size in weight)
        return self.start + self.own * own + self.root_of_headers * math.sqrt(headers) + self.device * device


# Seconds, and megabytes of memory. docs/scheduling.md says where they come from.
_C = _Rates(0.1, 20, 0.2), _Rates(128, 100, 30)
_CXX = _Rates(0.5, 60, 1.5), _Rates(256, 700, 110)
_CUDA = _Rates(3, 400, 4, 8), _Rates(512, 2000, 100, 200)
_LANGUAGES = {".c": _C, ".cc": _CXX, ".cpp": _CXX, ".cxx": _CXX, ".cu": _CUDA}
OTHER_SECONDS = 0.2
MAKE_JOB_MEMORY = 512 << 20
_FURTHER_ARCHITECTURE = 0.7  # of the time for one, since the host's pass is not repeated
_ARCHITECTURE = re.compile(r"\b(?:compute|sm)_(\d+)|arch[= ](all-major|all)\b")
_FAMILIES = {"all": 12, "all-major": 5}  # about so many architectures
_SEARCH_FOLDER = re.compile(r""" -(?:I|isystem|iquote)[ =]?["']?([^\s"']+)""")
_RESPONSE_FILE = re.compile(r" (?:@|--options-file[ =])([^\s,]+)")
_THREADS = re.compile(r"(?:^| )(?:--threads[= ]|-t[= ]?)(\d{1,6})(?!\S)")


def is_compile(step: Step) -> bool:
    """At a glance, before its command is read."""
    is_object = step.outputs[0].endswith(OBJECTS) and not step.phony
    return is_object and bool(step.inputs) and _suffix(step.inputs[0]) in _LANGUAGES


class Estimator:
    """It reads files, so use it in one thread at a time."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._includes = Includes(files)

    def of_step(self, step: Step, folder: str) -> Cost:
        command = step.command
        for name in _RESPONSE_FILE.findall(command):
            with suppress(OSError):
                command += f" {os.fsdecode(self._files.read(posixpath.join(folder, name)))}"
        search = tuple(posixpath.join(folder, name) for name in _SEARCH_FOLDER.findall(command))
        return self.of_source(posixpath.normpath(posixpath.join(folder, step.inputs[0])), search, command)

    def of_source(self, source: str, search: tuple[str, ...], command: str) -> Cost:
        is_cuda = source.endswith(".cu") or " -x cu " in command
        seconds, megabytes = _CUDA if is_cuda else _LANGUAGES.get(_suffix(source), _CXX)
        weight, at_once = self._includes.weigh(source, search), threads(command) if is_cuda else 1
        further = _architectures(command) / at_once - 1 if is_cuda else 0
        return Cost(
            seconds.of(weight) * (1 + _FURTHER_ARCHITECTURE * further),
            int(megabytes.of(weight) * at_once) << 20,
        )


def threads(nvcc_command: str) -> int:
    """nvcc has work for one thread an architecture. The last --threads counts, and 0 sets no limit."""
    asked = _THREADS.findall(nvcc_command)
    return min(int(asked[-1]) or 1 << 20, _architectures(nvcc_command)) if asked else 1


def states_threads(nvcc_command: str) -> bool:
    return bool(_THREADS.search(nvcc_command))


def speed_up(threads: int) -> float:
    return 1 + _FURTHER_ARCHITECTURE * (threads - 1)


def _architectures(command: str) -> int:
    return sum(_FAMILIES.get(family, 1) for _, family in set(_ARCHITECTURE.findall(command))) or 1


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1]
