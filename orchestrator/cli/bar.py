"""The terminal's view of a build: one bar, the longest-running steps, and diagnostics above them."""

import time
from collections.abc import Iterable

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.cli import narration
from orchestrator.cli.terminal import one_line, plain
from orchestrator.units import duration
from orchestrator.wire.messages import Attempt, Build, Event

_STEPS_SHOWN = 5
_STYLES = {
    r"(?m)^FAILED:|\b(fatal )?error:|^CMake Error": "bold red",
    r"(?m)\bwarning:|^CMake Warning|attempt \d+ failed": "bold yellow",
    r"\bnote:": "cyan",
}


class _Bar(narration.Status):
    def __rich__(self) -> Group:
        now, line = time.time(), Table.grid(padding=(0, 2))
        bar = ProgressBar(self.progress.total or None, self.progress.done, width=24)
        line.add_row(bar, Text(self.counts(), no_wrap=True))
        steps = [_running_line(attempt, now - since) for attempt, since in self.steps()[:_STEPS_SHOWN]]
        waiting = [f"waiting for {self.progress.waiting}"] if self.progress.waiting else []
        return Group(line, *map(_dim, (*steps, *self.progress.activities, *waiting)))


def _dim(words: str) -> Text:
    return Text(one_line(words), style="dim", no_wrap=True, overflow="ellipsis")


def _running_line(attempt: Attempt, seconds: float) -> str:
    again = f" (attempt {attempt.number})" if attempt.number > 1 else ""
    place = attempt.worker or "coordinator"
    return f"{duration(max(0, seconds)):>12}  {place}  {attempt.stage} {attempt.step}{again}"


def shown_live(events: Iterable[Event], narrator: narration.Narrator) -> Build | None:
    console, bar, ended = Console(stderr=True), _Bar(), None
    with Live(bar, console=console, refresh_per_second=5, transient=True, redirect_stdout=False):
        for event in events:
            bar.take(event)
            if words := narrator.live(event, every_step=False):
                text = Text(plain(words))
                for pattern, style in _STYLES.items():
                    text.highlight_regex(pattern, style)
                console.print(text, soft_wrap=True)
            ended = event.ended
    return ended
