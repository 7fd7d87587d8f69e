"""What to say of each event."""

import re
import shlex

from orchestrator.cli.terminal import one_line
from orchestrator.units import duration
from orchestrator.wire.messages import Attempt, Event

_CMAKE_WARNING = re.compile(r"^CMake Warning(?! \(dev\)).*\n(?:(?: .*)?\n)*", re.MULTILINE)


def live(event: Event, every_step: bool) -> str:
    """A generator's failed attempts get a line each, and only the last one's output is shown."""
    attempt = event.finished
    if not attempt:
        return _note(event)
    if attempt.outcome == "dropped":
        return ""
    if attempt.outcome == "retried":
        return _heading(attempt)
    output = attempt.output
    if attempt.outcome != "failed" and attempt.stage in ("configure", "package"):
        output = "".join(_CMAKE_WARNING.findall(output))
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
    return "warning: " * event.note.warning + event.note.text if event.note else ""


def _heading(attempt: Attempt) -> str:
    what = f"{attempt.stage} {one_line(attempt.step)}"
    where = f" on {one_line(attempt.worker)}" * bool(attempt.worker)
    match attempt.outcome:
        case "failed":
            return f"FAILED: {what}{where or ' on the coordinator'} ({attempt.reason})"
        case "retried":
            return f"{what}: attempt {attempt.number} failed ({attempt.reason}), retrying"
        case "dropped":
            return f"{what}: not counted ({attempt.reason})"
        case "cached":
            return f"{what} (cached)"
    return (
        f"{what} ({duration(attempt.seconds)}{where}{f', attempt {attempt.number}' * (attempt.number > 1)})"
    )
