"""A build's attempts in time, each in a slot of its worker."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from orchestrator.wire.messages import Attempt, Event


@dataclass
class Span:
    attempt: Attempt
    start: float  # in seconds since the submit
    end: float
    slot: int = 0

    @property
    def seconds(self) -> float:
        """Without the time for which it waited for a nested build."""
        return self.attempt.seconds or self.end - self.start

    @property
    def remark(self) -> str:
        """What sets it apart from a first attempt that succeeded."""
        outcome, number = self.attempt.outcome, self.attempt.number
        words = {"ran": "", "retried": "failed", "dropped": "stopped"}.get(outcome, outcome)
        count = f"attempt {number}" if number > 1 or outcome == "retried" else ""
        return ", ".join(filter(None, [count, words]))


def spans_of(events: Iterable[Event], submitted: float) -> list[Span]:
    """By their start. An attempt that has not ended lasts until the latest event."""
    spans: dict[str, Span] = {}
    now = 0.0
    for event in events:
        now = max(now, event.time - submitted)
        if event.started:
            spans[event.started.id] = Span(replace(event.started, outcome="running"), now, now)
        elif (attempt := event.finished) and (span := spans.get(attempt.id)):
            span.attempt, span.end = (
                replace(attempt, output=attempt.output if attempt.outcome == "failed" else "", command=""),
                max(span.start, now - attempt.held),
            )
            if attempt.worker and attempt.seconds:  # Before that, it was only next in line.
                span.start = max(span.start, span.end - attempt.seconds)
    for span in spans.values():
        if span.attempt.outcome == "running":
            span.end = now
    return sorted(spans.values(), key=lambda span: span.start)


def assign_slots(spans: Iterable[Span], slots: Mapping[str, int]) -> None:
    """A job is reported a little after its slot has gone to the next, which must not add a slot."""
    free_at: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for span in spans:
        lanes = free_at[span.attempt.worker]
        is_full = 0 < slots.get(span.attempt.worker, 0) <= len(lanes) and span.attempt.outcome in (
            "ran",
            "cached",
        )
        if lanes and (lanes[0][0] <= span.start or (is_full and lanes[0][0] < span.end)):
            free, span.slot = heapq.heappop(lanes)
            span.start = max(span.start, free)
        else:
            span.slot = len(lanes)
        heapq.heappush(lanes, (span.end, span.slot))


@dataclass
class Stretch:
    """A time in which the build waited, moved files, or shared the cluster."""

    kind: str  # waiting, transfers or others
    text: str
    start: float
    end: float


def stretches_of(events: Iterable[Event], submitted: float) -> list[Stretch]:
    found: list[Stretch] = []
    current: dict[str, Stretch] = {}
    for event in events:
        now = max(0.0, event.time - submitted)
        for stretch in current.values():
            stretch.end = now
        if not (progress := event.progress):
            continue
        moving = (
            each.partition(":")[0].partition(" (")[0] for each in progress.activities if "copying" in each
        )
        texts = {
            "waiting": progress.waiting and f"for {progress.waiting}",
            "transfers": next(moving, ""),
            "others": ", ".join(f"{user} has {count:,} steps" for user, count in progress.others.items()),
        }
        for kind, text in texts.items():
            if kind in current and current[kind].text != text:
                del current[kind]
            if text and kind not in current:
                found.append(current.setdefault(kind, Stretch(kind, text, now, now)))
    return found
