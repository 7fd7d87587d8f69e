"""What to say of each event."""

import re
import shlex
from itertools import takewhile

from orchestrator.cli.terminal import one_line, plain
from orchestrator.units import duration
from orchestrator.wire.messages import Attempt, Event, Progress

_CMAKE_WARNING = re.compile(r"^CMake Warning(?! \(dev\)).*\n(?:(?: .*)?\n)*", re.MULTILINE)
_AN_ERROR = re.compile(
    r":\d+[:)].*\b(error|ERROR)\b|\(\d+\): error\b|^CMake Error|undefined (reference|symbol)"
)
_AN_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b")
_AFTERMATH = re.compile(r"^(error: command|Traceback|ERROR Backend|-- Configuring|\*\*\* |g?make.*\*\*\*)")
_CAUSE_LINES, _CAUSE_WIDTH = 6, 400


class Status:
    """How far a build is, by its events so far."""

    def __init__(self) -> None:
        self.progress = Progress(0, 0)
        self.running: dict[str, tuple[Attempt, float]] = {}  # oldest first, each with its start

    def take(self, event: Event) -> None:
        self.progress = event.progress or self.progress
        if event.started:
            self.running[event.started.id] = (event.started, event.time)
        elif event.finished:
            self.running.pop(event.finished.id, None)

    def counts(self) -> str:
        done, total, running = self.progress.done, self.progress.total, len(self.steps() or self.running)
        words = f"{done:,} done, {running:,} running, {max(0, total - done - running):,} waiting"
        left = round(self.progress.seconds_left)
        return f"{words}, about {duration(left)} left" if left else words

    def steps(self) -> list[tuple[Attempt, float]]:
        """Those that are running, and that no activity tells of."""
        names = {activity.partition(" (")[0] for activity in self.progress.activities}
        return [
            each for each in list(self.running.values()) if f"{each[0].stage} {each[0].step}" not in names
        ]

    def line(self, now: float) -> str:
        """A command that waits for steps has nothing new to say."""
        if self.progress.waiting:
            return one_line(f"waiting for {self.progress.waiting}")
        if not (steps := self.steps()):
            return one_line("".join(self.progress.activities[-1:]))
        (longest, began), names = steps[0], {f"{each.stage} {each.step}" for each, _ in self.running.values()}
        others = (each for each in self.progress.activities if each.partition(" (")[0] not in names)
        words = f"{longest.stage} {longest.step} ({duration(round(now - began))})"
        return one_line("; ".join([self.counts(), words, *others]))


class Narrator:
    """What to show while a build runs."""

    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._failure: Attempt | None = None  # the first
        self._shown: dict[str, str] = {}  # by step, what its first failed attempt printed

    @property
    def cause(self) -> str:
        """The lines of the first failure's output that are most likely to say why."""
        if not self._failure or (self._failure.stage == "test" and self._failure.step != "command"):
            return ""
        lines = plain(self._failure.output).strip("\n").splitlines()
        start = next((number for number, line in enumerate(lines) if _AN_ERROR.search(line)), None)
        if start is None:
            ends = [number + 1 for number, line in enumerate(lines) if _AN_EXCEPTION.match(line)]
            start, lines = (
                max(0, min(ends, default=len(lines)) - _CAUSE_LINES),
                lines[: min(ends, default=None)],
            )
        shown = takewhile(lambda line: not _AFTERMATH.search(line), lines[start + 1 : start + _CAUSE_LINES])
        return "\n".join(f"  {line[:_CAUSE_WIDTH]}" for line in [*lines[start : start + 1], *shown]).rstrip()

    def live(self, event: Event, every_step: bool) -> str:
        """Of a generator's failed attempts, the first shows its output, and the last if that differs."""
        if not (attempt := event.finished):
            return _note(event)
        earlier = self._failure
        self._failure = earlier or (attempt if attempt.outcome == "failed" else None)
        if attempt.outcome == "dropped":
            return ""
        if self._verbose:
            return logged(event)
        if attempt.outcome == "retried":
            if attempt.number > 1:
                return _heading(attempt)
            self._shown[attempt.step] = attempt.output
            return f"{_heading(attempt)}\n{attempt.output}".rstrip()
        output = "" if self._shown.pop(attempt.step, None) == attempt.output else attempt.output
        if attempt.outcome == "failed" and attempt.stage == "package" and earlier:
            return ""  # A backend only tells, at length, that its build has failed.
        if attempt.outcome != "failed" and attempt.stage in ("configure", "package"):
            output = "".join(_CMAKE_WARNING.findall(output))
        elif attempt.outcome != "failed" and attempt.stage == "test" and attempt.step != "command":
            output = ""
        if output.strip() or every_step or attempt.outcome == "failed" or attempt.number > 1:
            return f"{_heading(attempt)}\n{output}".rstrip()
        return ""


def logged(event: Event) -> str:
    attempt = event.finished
    if not attempt:
        return _note(event)
    folder = f"$ cd {shlex.quote(attempt.folder)}\n" if attempt.folder else ""
    command = f"{folder}$ {attempt.command}\n" if attempt.command else ""
    return f"{_heading(attempt)}\n{command}{attempt.output}".rstrip()


def _note(event: Event) -> str:
    if not event.note:
        return ""
    return f"warning: {event.note.text}" if event.note.warning else event.note.text


def _heading(attempt: Attempt) -> str:
    what = f"{attempt.stage} {one_line(attempt.step)}"
    where = f" on {one_line(attempt.worker)}" if attempt.worker else ""
    match attempt.outcome:
        case "failed":
            return f"FAILED: {what}{where or ' on the coordinator'} ({attempt.reason})"
        case "retried":
            return f"{what}: attempt {attempt.number} failed ({attempt.reason}), retrying"
        case "dropped":
            return f"{what}: not counted ({attempt.reason})"
        case "cached":
            return f"{what} (cached)"
        case "ran" if attempt.stage == "test" and attempt.reason:
            return f"{what} (skipped)"
    again = f", attempt {attempt.number}" if attempt.number > 1 else ""
    return f"{what} ({duration(attempt.seconds)}{where}{again})"
