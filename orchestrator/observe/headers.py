"""Which headers cost a build most: the time of the compiles that read each."""

import heapq
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial

from orchestrator.observe.accounts import StepReport
from orchestrator.wire.caches import Header

_LISTED = 50
_STORED_ROOTS = "/orch|.*?/coordinator/workspaces/[^/]+/root"  # that a build in the history may have had


def costliest(lines: Iterable[StepReport], reads: Callable[[str], Iterable[str]], root: str) -> list[Header]:
    """Of the project's own. A hit counts with the time that it saved."""
    seconds: dict[str, float] = defaultdict(float)
    readers: Counter[str] = Counter()
    own = re.compile(f"(?:{re.escape(root)}|{_STORED_ROOTS})/(?:src/(.*)|(build/.*))", re.DOTALL)
    name_of, sources = cache(partial(_name, own)), set()
    for line in lines:
        if line.stage == "compile" and line.read_set:
            sources.add(line.step)
            names = set(map(name_of, reads(line.read_set))) - {""}
            readers.update(names)
            for path in names:
                seconds[path] += line.seconds + line.saved
    named = (Header(path, seconds[path], count) for path, count in sorted(readers.items()))
    return heapq.nlargest(
        _LISTED, (each for each in named if each.path not in sources), key=lambda each: each.seconds
    )


def _name(in_workspace: re.Pattern[str], path: str) -> str:
    found = in_workspace.fullmatch(posixpath.normpath(path))
    return found[1] or found[2] if found else ""
