"""Which headers cost a build most: the time of the compiles that read each."""

import heapq
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from orchestrator.observe.accounts import StepReport
from orchestrator.wire.caches import Header

_LISTED = 50
# With the sandbox, and without.
_IN_WORKSPACE = re.compile(
    r"(?:/orch|.*?/coordinator/workspaces/[^/]+/root)/(?:src/(.*)|(build/.*))", re.DOTALL
)


def costliest(lines: Iterable[StepReport], reads: Callable[[str], Iterable[str]]) -> list[Header]:
    """Of the project's own. A hit counts with the time that it saved."""
    seconds: dict[str, float] = defaultdict(float)
    readers: Counter[str] = Counter()
    name_of, sources = cache(_name), set()
    for line in lines:
        if line.stage == "compile" and line.read_set:
            sources.add(line.step)
            own = set(map(name_of, reads(line.read_set))) - {""}
            readers.update(own)
            for path in own:
                seconds[path] += line.seconds + line.saved
    named = (Header(path, seconds[path], count) for path, count in sorted(readers.items()))
    return heapq.nlargest(
        _LISTED, (each for each in named if each.path not in sources), key=lambda each: each.seconds
    )


def _name(path: str) -> str:
    found = _IN_WORKSPACE.fullmatch(posixpath.normpath(path))
    return found[1] or found[2] if found else ""
