"""One build's event stream, and the summary that follows from it."""

import asyncio
import time
from collections import Counter
from dataclasses import replace
from typing import Any

from orchestrator.observe.accounts import Line, cache_use
from orchestrator.observe.history import History
from orchestrator.wire.messages import (
    STAGES,
    Artifact,
    Attempt,
    Build,
    Counts,
    Event,
    Failure,
    Note,
    Progress,
    Verification,
)

LOG_CHARACTERS = 64 << 20
_PROGRESS_SECONDS = 0.1


class Recorder:
    def __init__(self, build: Build, history: History) -> None:
        self._build = build
        self._history = history
        self._events = 0
        self._news = asyncio.Event()
        self._logged = 0
        self._notes: set[str] = set()
        self._outcomes: dict[tuple[str, str], str] = {}
        self._retries: Counter[str] = Counter()
        self._workers: Counter[str] = Counter()
        self._flaky: dict[str, int] = {}
        self._local_compiles: set[str] = set()
        self._progress: Progress | None = None
        self.accounts: dict[str, Line] = {}  # by the step's name
        self.audit = build.audit
        self.manifest = ""
        self.verification: Verification | None = None
        self._graphs: dict[str, Progress] = {}
        history.put(self.summary())

    def summary(self) -> Build:
        if self._build.ended:
            return self._build
        tally: dict[str, Counter[str]] = {stage: Counter(retries=self._retries[stage]) for stage in STAGES}
        for (stage, _), outcome in self._outcomes.items():
            tally[stage][outcome] += 1
        return replace(
            self._build,
            seconds=time.time() - self._build.submitted,
            steps={stage: Counts(**counts) for stage, counts in tally.items()},
            workers=dict(self._workers),
            flaky=dict(self._flaky),
            local_compiles=len(self._local_compiles),
            cache=cache_use(self.accounts.values()),
            audit=self.audit,
            manifest=self.manifest,
            verification=self.verification,
        )

    def news(self) -> asyncio.Event:
        """Set by the next event."""
        return self._news

    def begin(self) -> None:
        self._build = replace(self._build, state="running")
        self._history.put(self.summary())

    def note(self, text: str, warning: bool = False) -> None:
        """Each text is told once."""
        if text not in self._notes and not self._build.ended:
            self._notes.add(text)
            self._emit(note=Note(text, warning))

    def started(self, attempt: Attempt) -> None:
        self._emit(started=attempt)

    def finished(self, attempt: Attempt) -> None:
        if attempt.outcome == "retried":
            self._retries[attempt.stage] += 1
        elif attempt.outcome == "ran" and attempt.number > 1:
            self._flaky[attempt.step] = attempt.number
        if attempt.worker and attempt.outcome != "dropped":
            self._workers[attempt.worker] += 1
        elif attempt.stage == "compile" and attempt.outcome == "ran":
            self._local_compiles.add(attempt.id)
        self._logged += len(attempt.output)
        if self._logged > LOG_CHARACTERS and attempt.output and attempt.outcome != "failed":
            self.note(
                f"The log has passed {LOG_CHARACTERS >> 20} MiB: only failures' output is kept now.", True
            )
            attempt = replace(attempt, output="")
        self._emit(finished=attempt)

    def count(self, stage: str, step: str, outcome: str) -> None:
        """A step counts once. Being found current later does not undo having run."""
        if outcome != "current" or (stage, step) not in self._outcomes:
            self._outcomes[stage, step] = outcome

    def progress(self, graph: str, done: int, total: int) -> None:
        if self._progress is None:
            asyncio.get_running_loop().call_later(_PROGRESS_SECONDS, self._emit_progress)
        self._graphs[graph] = Progress(done, total)
        graphs = self._graphs.values()
        self._progress = Progress(sum(each.done for each in graphs), sum(each.total for each in graphs))

    def deliver(self, artifacts: list[Artifact], compile_commands: str) -> None:
        self._history.put_artifacts(self._build.id, artifacts)
        self._build = replace(self._build, compile_commands=compile_commands)

    def end(self, state: str, failure: Failure | None = None) -> None:
        self._emit_progress()
        self._build = replace(self.summary(), state=state, failure=failure)
        self._emit(ended=self._build)
        self._history.put_accounts(self._build.id, self.accounts.values())
        self._history.put(self._build)

    def _emit_progress(self) -> None:
        if self._progress:
            self._emit(progress=self._progress)
            self._progress = None

    def _emit(self, **what: Any) -> None:
        self._events += 1
        self._history.add_event(self._build.id, Event(self._events, time.time(), **what))
        news, self._news = self._news, asyncio.Event()
        news.set()
