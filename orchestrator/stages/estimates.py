"""How long a step that has never run may take."""

import posixpath

from orchestrator.execute import lexical
from orchestrator.execute.files import Files

# Seconds for an empty source, and bytes of source compiled in a second.
_COMPILE_COSTS = {
    ".c": (0.1, 50_000),
    ".cc": (1, 5_000),
    ".cpp": (1, 5_000),
    ".cxx": (1, 5_000),
    ".cu": (3, 2_000),
}
_OTHER_SECONDS = 0.2
_USUAL_BYTES = 10_000


def seconds(files: Files, first_input: str) -> float:
    if not (cost := _COMPILE_COSTS.get(_suffix(first_input))):
        return _OTHER_SECONDS
    source = files.entry(first_input)
    size = source.size if source else 0
    if source and 0 < size < _USUAL_BYTES:  # A unity source is short, and among the slowest.
        included = lexical.marks_of(files, first_input, source.content).includes
        size += _USUAL_BYTES * sum(_suffix(name) in _COMPILE_COSTS for name in included)
    return cost[0] + size / cost[1]


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1]
