"""Runs a step that is in no manifest, such as configure, as a graph of its own. So it takes a slot too."""

import math
import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

from orchestrator.action.model import Action, Mode, Result, Status
from orchestrator.engine.children import Children
from orchestrator.engine.engine import Engine
from orchestrator.engine.program_calls import ProgramCalls
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors.executor import RunOptions
from orchestrator.observe.accounts import ACTION_CACHE, MOST_CAUSES, StepReport
from orchestrator.observe.recorder import Recorder
from orchestrator.sandbox import overlay, symptoms
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import (
    DEVICES,
    Done,
    Failed,
    Lost,
    Need,
    Node,
    Outcome,
    Recheck,
    Refused,
    Retry,
    Run,
    Start,
    Verdict,
)
from orchestrator.store.folders import remove
from orchestrator.wire.messages import Attempt

_DOWNLOADS = Retry(attempts=3, wait=3, give_up_after=math.inf)


class AttemptDroppedError(Exception):
    """Ends an attempt that says nothing about its step."""

    def __init__(self, result: Result) -> None:
        self.result = result


@dataclass
class SingleAttempt:
    """One attempt of such a step. It may run several actions, which share its layer."""

    engine: Engine
    attempt: int
    worker: str
    layer: Path
    mode: Mode
    listener: Callable[[bytes], None]
    results: list[Result] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)  # Add to it what Orch's own code relies on.
    children: set[str] = field(default_factory=set)  # the names of the steps that its commands asked for
    given: Collection[str] = ()  # the places of the downloads that Orch has put in its tree
    reported: list[Result] = field(default_factory=list)
    failed_command: str = ""
    folder: str = ""  # where that ran, if it matters
    downloads: bool = False  # Set it if a failed download is worth another attempt.

    @property
    def scratch(self) -> Path:
        return self.layer / "scratch"

    @property
    def scratch_seen_at(self) -> str:
        return self.engine.root.sandbox.scratch_of(self.layer)

    async def run(
        self, action: Action, options: RunOptions | None = None, children: Children | None = None
    ) -> Result:
        options = replace(options or RunOptions(), layer=self.layer, mode=self.mode, listener=self.listener)
        children = children or Children(self.attempt)
        if not (action.tree or action.environment or options.answer_program):
            options = replace(options, answer_program=ProgramCalls(self.engine, children).answer)
        result = await self.engine.executor.run(action, options)
        if result.status is Status.NEEDS_MODE:
            raise AttemptDroppedError(result)
        if result.succeeded:
            result = await children.joined(self.engine.root, "", result)
        self.results.append(result)
        self.reads.update(result.observed)
        self.children.update(children.steps)
        return result

    def check(self, result: Result, command: str, cause: str, remedy: str = "") -> None:
        """Keeps a command's output for the log, and raises if it failed."""
        self.reported.append(result)
        if not result.succeeded:
            self.failed_command = command
            raise OrchError(cause, remedy or "Its output is above, and in `orch logs`.")


async def run_single(
    engine: Engine,
    stage: str,
    label: str,
    causes: Sequence[str],
    run: Callable[[SingleAttempt], Awaitable[None]],
    mode: Mode,
    need: Need = Need.COORDINATOR,
) -> None:
    """Raises what `run` does."""
    step = _SingleStep(engine, Attempt("", label, stage), causes[:MOST_CAUSES], run, mode, need)
    if not await engine.run_graph(step, False, None):
        raise step.error


def count_current(recorder: Recorder, stage: str, label: str) -> None:
    recorder.count(stage, _name(stage, label), "current")


def count_cached(engine: Engine, stage: str, label: str, output: str, seconds: float) -> None:
    recorder, name = engine.recorder, _name(stage, label)
    if output:
        text = output if stage == "verify" else engine.root.for_user(output)
        recorder.finished(Attempt(f"hit-{secrets.token_hex(6)}", label, stage, outcome="cached", output=text))
    recorder.accounts[name] = StepReport(label, stage, outcome=ACTION_CACHE, saved=seconds)
    recorder.count(stage, name, "cached")


def _name(stage: str, label: str) -> str:
    """No manifest's step has such a name."""
    return f"<{stage} {label}>"


@dataclass
class _SingleStep:
    engine: Engine
    subject: Attempt
    causes: Sequence[str]
    run: Callable[[SingleAttempt], Awaitable[None]]
    mode: Mode
    need: Need
    error: OrchError = field(default_factory=lambda: ClusterError("the step was lost", "Submit again."))
    refusal: str = ""
    nodes: Sequence[Node] = (Node(seconds=1),)
    wanted: Sequence[int] = (0,)

    @property
    def pools(self) -> Mapping[str, int]:
        return MappingProxyType({})

    async def check(self, step: int) -> Verdict:
        return Run(self.need, _DOWNLOADS)

    async def attempt(self, start: Start) -> Outcome:
        recorder, started, reason = self.engine.recorder, time.monotonic(), ""
        worker = "" if self.need is Need.COORDINATOR else start.place.removesuffix(DEVICES)
        attempt = replace(self.subject, id=str(start.attempt), worker=worker, number=start.number)
        recorder.started(attempt)
        layer = overlay.create(self.engine.root.workspace.scratch)
        try:
            with recorder.activity(f"{attempt.stage} {attempt.step}") as activity:
                await self.run(
                    task := SingleAttempt(self.engine, start.attempt, worker, layer, self.mode, activity.hear)
                )
        except AttemptDroppedError as dropped:
            return self._drop(attempt, dropped.result)
        except OrchError as error:
            self.error, reason = error, task.reported[-1].reason if task.failed_command else "see the error"
        except BaseException:
            recorder.finished(replace(attempt, outcome="dropped", reason="stopped"))
            raise
        finally:
            await in_thread(remove, layer)
        seconds = time.monotonic() - started - sum(result.waited for result in task.results)
        return self._end(replace(attempt, seconds=seconds, reason=reason), task)

    def _drop(self, attempt: Attempt, result: Result) -> Outcome:
        fault = "lost" if result.status is Status.WORKER_FAULT else ""
        self.engine.recorder.finished(replace(attempt, outcome="dropped", reason=result.reason, fault=fault))
        if result.status is Status.NEEDS_MODE:
            self.mode = result.mode
            return Recheck(())
        self.refusal = f"{attempt.worker} cannot run {attempt.step}: {result.reason}"
        self.error = ClusterError(self.refusal)
        return Lost() if fault else Refused()

    def _end(self, attempt: Attempt, task: SingleAttempt) -> Outcome:
        recorder, output = self.engine.recorder, "".join(result.output for result in task.reported)
        if attempt.stage != "verify":  # That runs outside the workspace, so its paths stay.
            output = self.engine.root.for_user(output)
        attempt = replace(
            attempt,
            outcome="failed" if attempt.reason else "ran",
            output=output,
            memory=max((result.peak for result in task.results), default=0),
            command=task.failed_command,
            folder=task.folder if attempt.reason else "",
        )
        may_retry = task.downloads and task.failed_command and attempt.number < _DOWNLOADS.attempts
        if may_retry and symptoms.download_failed(task.reported[-1].output):
            recorder.finished(replace(attempt, outcome="retried", reason="a download failed"))
            return Failed()
        recorder.finished(attempt)
        name, causes = _name(attempt.stage, attempt.step), self.causes
        recorder.accounts[name] = StepReport(
            attempt.step,
            attempt.stage,
            outcome=attempt.outcome,
            seconds=attempt.seconds,
            causes=causes,
            roots=causes,
        )
        recorder.count(attempt.stage, name, attempt.outcome)
        return Failed(final=True) if attempt.reason else Done()

    def duplicate(self, attempt: int, worker: str) -> None:
        """It is no worker's job."""

    def failed(self, step: int, final: bool) -> None:
        """`attempt` has reported it."""

    def forecast(self, seconds: float) -> None:
        """It has no estimate."""

    def stranded(self, step: int, patience: float) -> OrchError:
        """Only one that needs a device can be."""
        if patience:
            self.engine.recorder.note(f"Waiting up to {patience:g} s for a worker with a device.")
        refusal = f" ({self.refusal})" if self.refusal else ""
        return ClusterError(
            f"the GPU check did not run: no worker with a device can take it{refusal}",
            "Start such a worker, or remove `verify.require-gpu` from orch.toml.",
        )
