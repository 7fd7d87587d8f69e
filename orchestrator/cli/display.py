"""Follows a build: a live bar on a terminal, and plain lines in a pipe."""

import os
import sys
from collections.abc import Iterable

from orchestrator.cli import narration
from orchestrator.cli.terminal import tell
from orchestrator.errors import ClusterError
from orchestrator.wire.messages import Build, Event


def follow(events: Iterable[Event]) -> Build:
    """Returns the build as it ended."""
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from orchestrator.cli.bar import shown_live  # rich takes a while to load

        ended = shown_live(events)
    else:
        ended = None
        for event in events:
            if text := narration.live(event, every_step=True):
                tell(text)
            ended = event.ended
    if not ended:
        raise ClusterError("the coordinator stopped reporting on the build", "`orch status` shows its state.")
    return ended
