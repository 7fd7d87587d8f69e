"""What became of each step of a build and why, and the report that groups the reasons."""

import heapq
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from orchestrator.wire.caches import Account, Cause, Explanation
from orchestrator.wire.messages import CacheUse

ACTION_CACHE, SCCACHE = "action-cache", "sccache"
MOST_CAUSES = 32  # for one step
_MOST_LISTED = 200
_EXAMPLES = 3
_FORMAT = 1


@dataclass(slots=True)
class StepReport:
    step: str
    stage: str
    output: str = ""
    cuda: bool = False
    outcome: str = ""
    seconds: float = 0.0
    saved: float = 0.0
    causes: Sequence[str] = ()
    roots: Sequence[str] = ()
    read_set: str = ""  # unless it was current


as_row = attrgetter(*StepReport.__slots__)
_as_short_row = attrgetter("step", "stage", "output", "cuda", "outcome")


def encode(lines: Iterable[StepReport]) -> bytes:
    """Most steps of a rebuild were current, and their rows leave out the defaults."""
    rows = [
        as_row(line) if line.causes or line.outcome != "current" else _as_short_row(line) for line in lines
    ]
    return zlib.compress(json.dumps({"format": _FORMAT, "lines": rows}, check_circular=False).encode(), 1)


def decode(data: bytes | None) -> list[StepReport]:
    return [StepReport(*row) for row in json.loads(zlib.decompress(data))["lines"]] if data else []


def cache_use(lines: Collection[StepReport]) -> CacheUse:
    """A link that saved time although it ran is a hit that went on to its POST_BUILD commands."""
    counts = Counter(
        (line.stage, ACTION_CACHE if line.stage == "link" and line.saved else line.outcome) for line in lines
    )
    return CacheUse(
        action_hits=counts["compile", ACTION_CACHE],
        sccache_hits=counts["compile", SCCACHE],
        misses=counts["compile", "ran"],
        link_hits=counts["link", ACTION_CACHE],
        link_misses=counts["link", "ran"],
        saved_seconds=sum(line.saved for line in lines),
    )


def explain(lines: Collection[StepReport], file: str) -> Explanation:
    lines = [line for line in lines if line.outcome]
    if not file:
        return Explanation(_grouped([(line, line.roots) for line in lines if line.roots], lines))
    own = [line for line in lines if _is_tail(file, line.step) or _is_tail(file, line.output)]
    folder = f"{file.rpartition('/')[0] or '.'}/"  # A listing's cause names no file.
    about = {
        root
        for root in {root for line in lines for root in (*line.causes, *line.roots)}
        if any(_is_tail(file, name) or name == folder for name in root.split("`")[1::2])
    }
    blamed = [(line, about.intersection((*line.causes, *line.roots))) for line in lines]
    return Explanation(
        _grouped([(line, roots) for line, roots in blamed if roots], lines),
        tuple(
            Account(line.step, line.stage, line.outcome, line.seconds, tuple(line.causes), tuple(line.roots))
            for line in own[:_MOST_LISTED]
        ),
    )


def _is_tail(file: str, path: str) -> bool:
    return f"/{path}".endswith(f"/{file.lstrip('/')}")


def _grouped(
    blamed: Sequence[tuple[StepReport, Collection[str]]], lines: Collection[StepReport]
) -> tuple[Cause, ...]:
    """A step with several roots goes to the one that is behind most of the build's time."""
    weights: dict[str, float] = defaultdict(float)
    for line, roots in blamed:
        for root in roots:
            weights[root] += line.seconds
    groups: dict[str, list[StepReport]] = defaultdict(list)
    for line, roots in blamed:
        groups[max(sorted(roots), key=weights.__getitem__)].append(line)
    totals = _compiles(lines)
    causes = (_cause(text, group, totals) for text, group in groups.items())
    return tuple(heapq.nlargest(_MOST_LISTED, causes, key=lambda cause: cause.seconds))


def _compiles(lines: Iterable[StepReport]) -> Counter[bool]:
    return Counter(line.cuda for line in lines if line.stage == "compile")


def _cause(text: str, group: Sequence[StepReport], totals: Counter[bool]) -> Cause:
    own = _compiles(group)
    all_of = "compiles" if own == totals else "CUDA" if own == Counter({True: totals[True]}) else ""
    return Cause(
        text,
        sum(line.seconds for line in group),
        dict(Counter(line.stage for line in group)),
        all_of if own.total() > 1 else "",
        tuple({line.step: 0 for line in heapq.nlargest(_EXAMPLES, group, key=lambda line: line.seconds)}),
    )
