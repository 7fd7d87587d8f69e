"""One build's event stream, and the summary that follows from it."""

import asyncio
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from orchestrator.observe.accounts import StepReport, cache_use
from orchestrator.observe.activity import Activity
from orchestrator.observe.batch_timer import BatchTimer
from orchestrator.observe.event_log import log_event
from orchestrator.observe.history import History, Settled
from orchestrator.observe.metrics import Metrics
from orchestrator.observe.profile import Profile
from orchestrator.store.digests import digest_text
from orchestrator.wire.mask import Mask
from orchestrator.wire.messages import (
    STAGES,
    Artifact,
    Attempt,
    Build,
    BuildRequest,
    Counts,
    Event,
    Failure,
    Faults,
    Note,
    Preview,
    Progress,
    Verification,
)

_log = logging.getLogger(__name__)
LOG_CHARACTERS = 64 << 20
_RESTARTED = "The coordinator has restarted: the build goes on, and finished steps are kept."


class CMakeProject(NamedTuple):
    """What CMake has told of the project."""

    name: str = ""
    version: str = ""
    objcopy: str = ""


class Recorder:
    is_in_background = False

    def __init__(self, build: Build, history: History, metrics: Metrics, mask: Mask) -> None:
        self.mask = mask
        self.id = build.id
        self.profile = Profile()
        self.batch_timer = BatchTimer(self._publish)
        self._build = build
        self._metrics = metrics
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
        self._has_progressed = False
        self.accounts: dict[str, StepReport] = {}  # by the step's name
        self.warnings: list[str] = []
        self.audit = build.audit
        self.manifest = ""
        self.verification: Verification | None = None
        self.architectures: tuple[str, ...] = ()
        self.unscheduled: dict[str, int] = {}
        self.called_objects: set[str] = set()  # the contents of those that commands got from Orch
        self.untraced: dict[str, str] = {}  # the reasons, by step
        self.project = CMakeProject()
        self.stages: dict[str, str] = {}  # of the steps that have settled in any of its graphs, by name
        self.toolchains: dict[str, str] = {}  # fingerprints, by name
        self.preview: Preview | None = None
        self._graphs: dict[str, tuple[int, int, float]] = {}  # the parts of a Progress
        self._activities: dict[object, str] = {}
        self._waits: dict[object, str] = {}
        self._others: dict[str, int] = {}
        self._faults: Counter[str] = Counter()
        self._settled: list[Settled] = []  # since the last batch
        self._unpublished: list[Event] = []
        self.unstored: list[Event] = []  # for want of disk space

    def resume(self) -> None:
        """Takes up what an earlier process recorded, and ends the attempts that died with it."""
        open: dict[str, Attempt] = {}
        for event in self._history.replay(self._build.id):
            self._events = event.number
            if event.started:
                open[event.started.id] = event.started
            elif event.finished:
                open.pop(event.finished.id, None)
                self._tally(event.finished)
            elif event.note:
                self._notes.add(event.note.text)
                self._faults["restarts"] += event.note.text == _RESTARTED
        for stage, step, outcome, line in self._history.settled(self._build.id):
            self._outcomes[stage, step] = outcome
            self.accounts.update({step: line} if line else {})
        self._faults["restarts"] += 1
        self.profile.prefix = f"{self._faults['restarts']}."
        self._emit(note=Note(_RESTARTED))
        for attempt in open.values():
            self._emit(finished=replace(attempt, outcome="dropped", reason="the coordinator stopped"))

    @property
    def user(self) -> str:
        return self._build.user

    @property
    def state(self) -> str:
        return self._build.state

    def step_id(self, name: str) -> str:
        """What a step has in common with its runs in other checkouts, whatever its command has become."""
        return digest_text(self.project.name, self._build.config, name)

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
            faults=Faults(**self._faults),
            architectures=self.architectures,
            unscheduled=dict(self.unscheduled),
            untraced=dict(self.untraced),
            preview=self.preview,
            waiting=self._progress().waiting,
            progress=self._progress(),
        )

    def news(self) -> asyncio.Event:
        """Set once there are more events to read."""
        return self._news

    def begin(self, request: BuildRequest) -> None:
        """`request` is what a restart would go on with."""
        self._build = replace(self._build, state="running")
        self._history.put(self.summary(), request)

    def note(self, text: str, warning: bool = False) -> None:
        """Each text is told once."""
        if (text := self.mask(text)) not in self._notes and not self._build.ended:
            self._notes.add(text)
            self.warnings += [text] if warning else []
            self._emit(note=Note(text, warning))

    def started(self, attempt: Attempt) -> None:
        self._emit(started=self._unique(attempt))

    def finished(self, attempt: Attempt) -> None:
        texts = {name: self.mask(getattr(attempt, name)) for name in ("output", "reason", "command")}
        attempt = self._unique(replace(attempt, **texts) if any(texts.values()) else attempt)  # type: ignore[arg-type]
        self._tally(attempt)
        if self._logged > LOG_CHARACTERS and attempt.output and attempt.outcome != "failed":
            self.note(
                f"The log has passed {LOG_CHARACTERS >> 20} MiB: only failures' output is kept now.", True
            )
            attempt = replace(attempt, output="")
        self._emit(finished=attempt)

    def _unique(self, attempt: Attempt) -> Attempt:
        """Each process numbers attempts from 1."""
        return replace(attempt, id=self.profile.prefix + attempt.id) if self.profile.prefix else attempt

    def _tally(self, attempt: Attempt) -> None:
        if attempt.fault:
            self._faults[attempt.fault] += 1
        if attempt.outcome == "retried":
            self._retries[attempt.stage] += 1
        elif attempt.outcome == "ran" and attempt.number > 1:
            self._flaky[attempt.step] = attempt.number
        if attempt.worker and attempt.outcome != "dropped":
            self._workers[attempt.worker] += 1
        elif attempt.stage == "compile" and attempt.outcome == "ran":
            self._local_compiles.add(attempt.id)
        self._logged += len(attempt.output)

    def count(self, stage: str, step: str, outcome: str) -> None:
        """A step counts once. Being found current later does not undo having run."""
        if outcome != "current" or (stage, step) not in self._outcomes:
            self._outcomes[stage, step] = outcome
        if outcome != "current":
            self._settled.append(Settled(stage, step, outcome, self.accounts.get(step)))

    def count_current(self, lines: Mapping[str, StepReport]) -> None:
        """For steps that needed no check. Their lines are shared with other builds."""
        self._outcomes = {(line.stage, name): "current" for name, line in lines.items()} | self._outcomes
        self.accounts.update({**lines, **self.accounts})

    def progress(self, graph: str, done: int, total: int, seconds_left: float | None = None) -> None:
        """With no `seconds_left`, the last estimate stands."""
        self.batch_timer.ask()
        if seconds_left is None:
            seconds_left = self._graphs[graph][-1] if graph in self._graphs else 0
        self._graphs[graph], self._has_progressed = (done, total, seconds_left), True

    @contextmanager
    def activity(self, label: str) -> Iterator[Activity]:
        """Watchers hear of it once a second, from its first second on."""
        activity = Activity(label)

        async def tick() -> None:
            while True:
                await asyncio.sleep(1)
                self.tell_of(activity, str(activity))

        ticking = asyncio.create_task(tick())
        try:
            yield activity
        finally:
            ticking.cancel()
            self.tell_of(activity, "")

    def tell_of(self, subject: object, text: str) -> None:
        """Each subject's last text stands in the progress, until it is an empty one."""
        if (text := self.mask(text)) != self._activities.get(subject, ""):
            self._activities[subject], self._has_progressed = text, True
            self.batch_timer.ask()
        if not text:
            self._activities.pop(subject, None)

    def wait_for(self, subject: object, text: str) -> None:
        """As `tell_of`, for what holds the whole build up."""
        if text != self._waits.get(subject, ""):
            self._waits[subject], self._has_progressed = text, True
            self.batch_timer.ask()
        if not text:
            self._waits.pop(subject, None)

    def share_with(self, others: dict[str, int]) -> None:
        """The slots that other builds hold, by user."""
        if others != self._others:
            self._others, self._has_progressed = others, True
            self.batch_timer.ask()

    def deliver(self, artifacts: list[Artifact], empty_folders: Sequence[str]) -> None:
        self._history.put_artifacts(self._build.id, artifacts)
        self.update(empty_folders=tuple(empty_folders))

    def update(self, **fields: Any) -> None:
        """Sets fields of the summary."""
        self._build = replace(self._build, **fields)

    def add_local_files(self, part: str, listing: str) -> None:
        self.update(local_files={**self._build.local_files, part: listing})

    def add_reports(self, reports: Sequence[Artifact]) -> None:
        by_path = {each.path: each for each in (*self._build.reports, *reports)}
        self.update(reports=tuple(by_path.values()))

    def end(self, state: str, failure: Failure | None = None, profile: str = "") -> None:
        self._emit_progress()
        if failure:
            failure = replace(failure, cause=self.mask(failure.cause), remedy=self.mask(failure.remedy))
        self._build = replace(
            self.summary(), state=state, failure=failure, profile=profile, waiting="", progress=None
        )
        self._emit(ended=self._build)
        self.batch_timer.flush()

    def store(self) -> bool:
        """Whether all events are in the history. A full disk must not hide how the build ended."""
        try:
            self._history.add(self._build.id, self.unstored, self._settled, self.accounts.values())
        except sqlite3.OperationalError:
            return False
        self.unstored, self._settled = [], []
        return True

    def suspend(self) -> None:
        """The process is about to end, and another will resume the build."""
        self._has_progressed = False
        self.batch_timer.flush()

    def _emit_progress(self) -> None:
        if self._has_progressed:
            self._add(progress=self._progress())
            self._has_progressed = False

    def _progress(self) -> Progress:
        done, total, seconds_left = zip((0, 0, 0.0), *self._graphs.values(), strict=True)
        activities, waiting = tuple(self._activities.values()), next(reversed(self._waits.values()), "")
        return Progress(sum(done), sum(total), max(seconds_left), activities, waiting, self._others)

    def _emit(self, **what: Any) -> None:
        self._add(**what)
        self.batch_timer.ask()

    def _add(self, **what: Any) -> None:
        self._events += 1
        self._unpublished.append(Event(self._events, time.time(), **what))

    def _publish(self) -> None:
        """A watcher sees an event only once it is stored, so a restart takes back nothing that was shown."""
        self._emit_progress()
        events, self._unpublished = self._unpublished, []
        self.unstored += events
        self.store()
        for event in events:
            self._metrics.observe(self.id, event)
            log_event(self.id, event)
        news, self._news = self._news, asyncio.Event()
        news.set()


class SilentRecorder(Recorder):
    """For a build that nobody has asked for, and that leaves no history."""

    is_in_background = True

    def deliver(self, artifacts: list[Artifact], empty_folders: Sequence[str]) -> None:
        """Nobody fetches them."""

    def _publish(self) -> None:
        for attempt in (event.finished for event in self._unpublished):
            if attempt and attempt.reason:
                causes = [line.causes[:3] for line in self.accounts.values() if line.step == attempt.step]
                told = (attempt.step, attempt.reason, causes, attempt.output[-2000:])
                _log.debug("second run: %s: %s %s\n%s", *told)
        self._unpublished, self._settled = [], []
