"""What a report says of a build."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from orchestrator.observe.profile import Profile
from orchestrator.report.precedence import Precedence
from orchestrator.report.timeline import Span, Stretch, assign_slots, spans_of, stretches_of
from orchestrator.wire.caches import Cause, Header
from orchestrator.wire.messages import Attempt, Build, Event

LISTED = 15


@dataclass(frozen=True)
class Findings:
    build: Build
    spans: list[Span]
    critical: list[Span]
    saving: float | None  # with twice the workers; None if that is not known
    slowest: list[Span]
    largest: list[Span]
    repeated: list[Span]  # attempts that were retried or given back
    headers: Sequence[Header]
    causes: Sequence[Cause]
    stretches: Sequence[Stretch] = ()

    @property
    def failures(self) -> list[Attempt]:
        return [span.attempt for span in self.spans if span.attempt.outcome == "failed"]

    @property
    def waits(self) -> list[Stretch]:
        return [each for each in self.stretches if each.kind == "waiting"]

    @property
    def critical_seconds(self) -> float:
        return sum(span.seconds for span in self.critical)

    @property
    def work_seconds(self) -> float:
        return sum(span.seconds for span in self.spans)

    @property
    def tells_saving(self) -> bool:
        """The figure says nothing of a build that was cut short, or that gave its workers no job."""
        return self.saving is not None and bool(self.build.workers) and self.build.state == "succeeded"

    def as_json(self) -> dict[str, Any]:
        lists = {
            "critical_path": self.critical,
            "slowest": self.slowest,
            "largest": self.largest,
            "repeated": self.repeated,
        }
        return {
            "id": self.build.id,
            "seconds": self.build.seconds,
            "work_seconds": self.work_seconds,
            "critical_path_seconds": self.critical_seconds,
            "twice_the_workers_saves": self.saving,
            **{name: list(map(describe, spans)) for name, spans in lists.items()},
            "waits": [
                {"for": each.text.removeprefix("for "), "start": each.start, "end": each.end}
                for each in self.waits
            ],
            "headers": list(map(asdict, self.headers)),
            "causes": list(map(asdict, self.causes)),
        }


def examine(
    build: Build,
    events: Iterable[Event],
    profile: Profile,
    headers: Sequence[Header],
    causes: Sequence[Cause],
) -> Findings:
    events = list(events)
    spans = spans_of(events, build.submitted)
    precedence = Precedence(spans, profile)
    saving = precedence.seconds_with(1) - precedence.seconds_with(2) if profile.places else math.nan
    assign_slots(spans, {name: place.slots for name, place in profile.places.items()})
    counted = [
        span for span in spans if span.attempt.outcome != "dropped" or span.attempt.reason == "stopped"
    ]
    return Findings(
        build,
        spans,
        precedence.critical_path(),
        max(0.0, saving) if math.isfinite(saving) else None,
        heapq.nlargest(LISTED, counted, key=lambda span: span.seconds),
        heapq.nlargest(
            LISTED, (span for span in counted if span.attempt.memory), key=lambda span: span.attempt.memory
        ),
        [span for span in spans if span.attempt.outcome == "retried" or span.attempt.fault],
        headers,
        causes,
        stretches_of(events, build.submitted),
    )


def describe(span: Span) -> dict[str, Any]:
    names = ("step", "stage", "worker", "number", "outcome", "reason", "memory")
    return {
        **{name: getattr(span.attempt, name) for name in names},
        "start": span.start,
        "seconds": span.seconds,
    }
