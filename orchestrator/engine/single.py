"""Runs one task as a graph of its own, so that it takes a slot like any other step."""

import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from orchestrator.context import Context
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors.attempts import Dropped
from orchestrator.observe.accounts import MOST_CAUSES, Line
from orchestrator.sandbox import overlay, symptoms
from orchestrator.sandbox.process import Finished, Launch
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import (
    DEVICES,
    Done,
    Failed,
    Lost,
    Need,
    Node,
    Outcome,
    Refused,
    Retry,
    Run,
    Start,
    Verdict,
)
from orchestrator.store.folders import remove
from orchestrator.wire.messages import Attempt

_DOWNLOADS = Retry(attempts=3, wait=3, give_up_after=math.inf)
_STORED_FILE = re.compile(r"\['(?:file|executable)', '([0-9a-f]{64})'")


@dataclass
class Task:
    attempt: int
    worker: str
    layer: Path
    ran: list[Finished] = field(default_factory=list)
    failed_command: str = ""
    folder: str = ""  # where that ran, if it matters
    downloads: bool = False  # Set it if a failed download is worth another attempt.
    dropped: Dropped | None = None  # Set it if the worker is at fault.
    listener: Callable[[bytes], None] = lambda _: None

    def heard(self, launch: Launch) -> Launch:
        """Watchers see its latest line."""
        return replace(launch, listener=self.listener)

    def check(self, finished: Finished, command: str, cause: str, remedy: str = "") -> None:
        """Keeps a command's output for the log, and raises if it failed."""
        self.ran.append(finished)
        if finished.status:
            self.failed_command = command
            raise OrchError(cause, remedy or "Its output is above, and in `orch logs`.")


async def run_single(
    context: Context,
    stage: str,
    label: str,
    causes: Sequence[str],
    run: Callable[[Task], Awaitable[None]],
    need: Need = Need.COORDINATOR,
) -> None:
    """Raises what `run` does."""
    step = _SingleStep(context, Attempt("", label, stage), causes[:MOST_CAUSES], run, need)
    if not await context.run_graph(step, False, None):
        raise step.error


async def once(
    context: Context,
    stage: str,
    label: str,
    key: str,
    make: Callable[[Task], Awaitable[Any]],
    need: Need = Need.COORDINATOR,
) -> Any:
    """`make`'s value, as JSON gives it back. It runs unless it last succeeded with this key."""
    workspace, name = context.workspace, f"{stage} {label}"
    last_key, value = workspace.database.fact(name, ("", None))
    if last_key == key and not workspace.blobs.find_missing(_STORED_FILE.findall(repr(value))):
        count_current(context, stage, label)
        return value

    async def run(task: Task) -> None:
        made = await make(task)
        if not task.dropped:
            workspace.database.put_fact(name, (key, made))

    cause = (
        "what goes into the package, or its settings, changed"
        if last_key
        else "first run in this workspace: packages are not cached"
    )
    await run_single(context, stage, label, [cause], run, need)
    return workspace.database.fact(name)[1]


def count_current(context: Context, stage: str, label: str) -> None:
    context.recorder.count(stage, _name(stage, label), "current")


def _name(stage: str, label: str) -> str:
    """No manifest's step has such a name."""
    return f"<{stage} {label}>"


@dataclass
class _SingleStep:
    context: Context
    subject: Attempt
    causes: Sequence[str]
    run: Callable[[Task], Awaitable[None]]
    need: Need
    error: OrchError = field(default_factory=lambda: ClusterError("the step was lost", "Submit again."))
    nodes: Sequence[Node] = (Node(seconds=1),)
    wanted: Sequence[int] = (0,)

    @property
    def pools(self) -> Mapping[str, int]:
        return MappingProxyType({})

    async def check(self, step: int) -> Verdict:
        return Run(self.need, _DOWNLOADS)

    async def attempt(self, start: Start) -> Outcome:
        recorder, started = self.context.recorder, time.monotonic()
        worker = "" if self.need is Need.COORDINATOR else start.place.removesuffix(DEVICES)
        attempt = replace(self.subject, id=str(start.attempt), worker=worker, number=start.number)
        recorder.started(attempt)
        task, reason = Task(start.attempt, worker, overlay.create(self.context.workspace.scratch)), ""
        try:
            with recorder.activity(f"{attempt.stage} {attempt.step}") as activity:
                task.listener = activity.hear
                await self.run(task)
        except OrchError as error:
            self.error, reason = error, task.ran[-1].reason if task.failed_command else "see the error"
        except BaseException:
            recorder.finished(replace(attempt, outcome="dropped", reason="stopped"))
            raise
        finally:
            await in_thread(remove, task.layer)
        if task.dropped:
            self.error = ClusterError(f"{worker} cannot run {attempt.step}: {task.dropped.reason}")
            fault = "" if task.dropped.differs else "lost"
            recorder.finished(replace(attempt, outcome="dropped", reason=task.dropped.reason, fault=fault))
            return Refused() if task.dropped.differs else Lost()
        seconds = time.monotonic() - started - sum(finished.waited for finished in task.ran)
        output = "".join(finished.output for finished in task.ran)
        if attempt.stage != "verify":  # That runs outside the workspace, so its paths stay.
            output = self.context.for_user(output)
        outcome = "failed" if reason else "ran"
        may_retry = task.downloads and task.failed_command and start.number < _DOWNLOADS.attempts
        if may_retry and symptoms.download_failed(task.ran[-1].output):
            outcome, reason = "retried", "a download failed"
        peak = max((finished.peak for finished in task.ran), default=0)
        attempt = replace(
            attempt, outcome=outcome, seconds=seconds, output=output, reason=reason, memory=peak
        )
        recorder.finished(replace(attempt, command=task.failed_command, folder=task.folder * bool(reason)))
        if outcome == "retried":
            return Failed()
        name = _name(attempt.stage, attempt.step)
        recorder.accounts[name] = Line(
            attempt.step,
            attempt.stage,
            outcome=outcome,
            seconds=seconds,
            causes=self.causes,
            roots=self.causes,
        )
        recorder.count(attempt.stage, name, outcome)
        return Failed(final=True) if reason else Done()

    def failed(self, step: int, final: bool) -> None:
        """`attempt` has reported it."""

    def forecast(self, seconds: float) -> None:
        """It has no estimate."""

    def stranded(self, step: int, patience: float) -> OrchError:
        """Only one that needs a device can be."""
        if patience:
            self.context.recorder.note(f"Waiting up to {patience:g} s for a worker with a device.")
        refusal = f" ({self.error.cause})" * ("cannot run" in self.error.cause)
        return ClusterError(
            f"the GPU check did not run: no worker with a device can take it{refusal}",
            "Start such a worker, or remove `verify.require-gpu` from orch.toml.",
        )
