"""How much time and memory, and how many cores, a step that has never run may take."""

import posixpath
import re
from contextlib import suppress

from orchestrator.execute.files import Files

# Seconds for an empty source, and bytes of source compiled in a second.
_COMPILE_COSTS = {
    ".c": (0.1, 50_000),
    ".cc": (1, 5_000),
    ".cpp": (1, 5_000),
    ".cxx": (1, 5_000),
    ".cu": (3, 2_000),
}
_INCLUDED_SOURCE = re.compile(
    rb'include\s*["<][^">\n]*(?:%b)[">]' % "|".join(map(re.escape, _COMPILE_COSTS)).encode()
)
_OTHER_SECONDS = 0.2
_USUAL_BYTES = 10_000
_FURTHER_ARCHITECTURE = 0.7  # of the time for one, since the host's pass is not repeated
_C_MEMORY, CXX_MEMORY, _CUDA_MEMORY = 256 << 20, 512 << 20, 2 << 30
_ARCHITECTURE = re.compile(r"\b(?:compute|sm)_(\d+)|arch[= ](all-major|all)\b")
_FAMILIES = {"all": 12, "all-major": 5}  # about so many architectures
_THREADS = re.compile(r"(?:^| )(?:--threads[= ]|-t[= ]?)(\d{1,6})(?!\S)")


def seconds(files: Files, first_input: str, command: str = "") -> float:
    if not (cost := _COMPILE_COSTS.get(_suffix(first_input))):
        return _OTHER_SECONDS
    source = files.entry(first_input)
    size = source.size if source else 0
    if source and 0 < size < _USUAL_BYTES:  # A unity source is short, and among the slowest.
        with suppress(OSError):
            size += _USUAL_BYTES * len(_INCLUDED_SOURCE.findall(files.read(first_input)))
    passes = _architectures(command) / threads(command) if first_input.endswith(".cu") else 1
    return (cost[0] + size / cost[1]) * (1 + _FURTHER_ARCHITECTURE * (passes - 1))


def memory(source: str, is_cuda: bool, threads: int) -> int:
    return _CUDA_MEMORY * threads if is_cuda else _C_MEMORY if source.endswith(".c") else CXX_MEMORY


def threads(nvcc_command: str) -> int:
    """nvcc has work for one thread an architecture. The last --threads counts, and 0 sets no limit."""
    asked = _THREADS.findall(nvcc_command)
    return min(int(asked[-1]) or 1 << 20, _architectures(nvcc_command)) if asked else 1


def _architectures(command: str) -> int:
    return sum(_FAMILIES.get(family, 1) for _, family in set(_ARCHITECTURE.findall(command))) or 1


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1]
