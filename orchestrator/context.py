"""What the stages of one build share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from orchestrator.errors import OrchError
from orchestrator.observe.recorder import Recorder
from orchestrator.schedule.protocol import Nodes, Outcome, Place, Start, Verdict
from orchestrator.store.actions import ActionCache
from orchestrator.store.costs import Costs
from orchestrator.store.digests import digest_text
from orchestrator.wire.jobs import Job, JobResult
from orchestrator.wire.messages import Worker
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.lock import WorkspaceLock


class Work(Protocol):
    """A graph of steps, as the dispatcher drives it."""

    @property
    def nodes(self) -> Nodes: ...
    @property
    def wanted(self) -> Sequence[int]: ...
    @property
    def pools(self) -> Mapping[str, int]: ...
    async def check(self, step: int) -> Verdict: ...
    async def attempt(self, start: Start) -> Outcome: ...
    def failed(self, step: int, final: bool) -> None:
        """The step's last attempt or check failed, and it will or will not be retried."""

    def forecast(self, seconds: float) -> None:
        """The graph will take about this much longer."""

    def stranded(self, step: int, patience: float) -> OrchError:
        """No present worker can take the step. It waits `patience` seconds, and then this error ends it."""


class Workers(Protocol):
    def workers(self) -> list[Worker]: ...
    def places(self) -> list[Place]: ...

    def copying(self, build: str) -> dict[str, tuple[int, int]]: ...
    def unstarted(self, build: str) -> str: ...
    def is_remote(self, worker: str) -> bool: ...
    def note_proof(self, worker: str, toolchain: str, difference: str) -> None: ...
    def note_fault(self, worker: str, fault: str) -> bool: ...
    async def run(self, worker: str, job: Job) -> JobResult: ...


@dataclass
class Made:
    """What a build has learned and done, in all its graphs."""

    project: str = ""  # These three are CMake's, once it has told them.
    version: str = ""
    objcopy: str = ""
    settled: dict[str, str] = field(default_factory=dict)  # each step's stage, by name
    toolchains: dict[str, str] = field(default_factory=dict)  # fingerprints, by name
    pythons: set[str] = field(default_factory=set)  # the keys of the shared environments that it has used


@dataclass
class Context(ExecutionRoot):
    """A nested build has its own, with its caller's environment."""

    actions: ActionCache
    costs: Costs
    recorder: Recorder
    run_graph: Callable[[Work, bool, int | None], Awaitable[bool]]  # keep going?, and the attempt that waits
    fleet: Workers
    pythons: Path  # where environments are kept
    interpreter_for: Callable[[str], str]  # a version; it blocks
    interpreter: str  # of the private Python, if there is one
    uses_sccache: bool
    lock: WorkspaceLock = field(default_factory=WorkspaceLock)
    made: Made = field(default_factory=Made)
    depth: int = 0

    @cached_property
    def git_state(self) -> str:
        """What git's usual answers depend on."""
        described = (replace(each, store="", pack="") for each in self.request.source.repositories)
        return digest_text(*map(repr, described))

    def state(self) -> str:
        """A digest of the environment, of git's state and of every file in the workspace."""
        return digest_text(repr(self.environment), self.git_state, self.workspace.index.digest())

    def has_device(self) -> bool:
        return any(worker.gpus and not worker.draining for worker in self.fleet.workers())

    def step_id(self, name: str) -> str:
        """What a step has in common with its runs in other checkouts, whatever its command has become."""
        return digest_text(self.made.project, self.request.config, name)
