"""Follows a build: a live bar on a terminal, and plain lines in a pipe."""

import os
import sys
from collections.abc import Iterable

from orchestrator.cli import narration
from orchestrator.cli.terminal import tell
from orchestrator.errors import ClusterError
from orchestrator.wire.messages import Build, Event

_QUIET_SECONDS = 5


def follow(events: Iterable[Event], narrator: narration.Narrator) -> Build:
    """Returns the build as it ended."""
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from orchestrator.cli.bar import shown_live  # rich takes a while to load

        ended = shown_live(events, narrator)
    else:
        ended = _shown_plainly(events, narrator)
    if not ended:
        raise ClusterError("the coordinator stopped reporting on the build", "`orch status` shows its state.")
    return ended


def _shown_plainly(events: Iterable[Event], narrator: narration.Narrator) -> Build | None:
    """A line for each step that ends and, when none has for a while, one that says what goes on."""
    ended, spoke, status = None, 0.0, narration.Status()
    for event in events:
        status.take(event)
        spoke, text = spoke or event.time, narrator.live(event, every_step=True)
        if event.progress and event.time - spoke > _QUIET_SECONDS:
            text = status.line(event.time)
        if text:
            tell(text)
            spoke = event.time
        ended = event.ended
    return ended
