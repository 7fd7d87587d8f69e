"""The terminal's view of a build: one bar, the longest-running steps, and diagnostics above them."""

import time
from collections.abc import Iterable
from itertools import islice

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.cli import narration
from orchestrator.cli.terminal import one_line, plain
from orchestrator.units import duration
from orchestrator.wire.messages import Attempt, Build, Event, Progress

_STEPS_SHOWN = 5
_STYLES = {
    r"(?m)^FAILED:|\b(fatal )?error:|^CMake Error": "bold red",
    r"(?m)\bwarning:|^CMake Warning|attempt \d+ failed": "bold yellow",
    r"\bnote:": "cyan",
}


class _Bar:
    def __init__(self) -> None:
        self._progress = Progress(0, 0)
        self._running: dict[str, tuple[Attempt, float]] = {}  # oldest first

    def take(self, event: Event) -> None:
        self._progress = event.progress or self._progress
        if event.started:
            self._running[event.started.id] = (event.started, event.time)
        elif event.finished:
            self._running.pop(event.finished.id, None)

    def __rich__(self) -> Group:
        now, running = time.time(), list(self._running.values())
        done, total = self._progress.done, self._progress.total
        words = f"{done:,} done, {len(running):,} running, {max(0, total - done - len(running)):,} waiting"
        if left := round(self._progress.seconds_left):
            words += f", about {duration(left)} left"
        line = Table.grid(padding=(0, 2))
        line.add_row(ProgressBar(total or None, done, width=24), Text(words, no_wrap=True))
        return Group(
            line, *(_running_line(attempt, now - since) for attempt, since in islice(running, _STEPS_SHOWN))
        )


def _running_line(attempt: Attempt, seconds: float) -> Text:
    again = f" (attempt {attempt.number})" * (attempt.number > 1)
    place = attempt.worker or "coordinator"
    words = f"{duration(max(0, seconds)):>12}  {place}  {attempt.stage} {attempt.step}{again}"
    return Text(one_line(words), style="dim", no_wrap=True, overflow="ellipsis")


def shown_live(events: Iterable[Event]) -> Build | None:
    console, bar, ended = Console(stderr=True), _Bar(), None
    with Live(bar, console=console, refresh_per_second=5, transient=True, redirect_stdout=False):
        for event in events:
            bar.take(event)
            if words := narration.live(event, every_step=False):
                text = Text(plain(words))
                for pattern, style in _STYLES.items():
                    text.highlight_regex(pattern, style)
                console.print(text, soft_wrap=True)
            ended = event.ended
    return ended
