"""What the stages of one build share."""

import asyncio
import os
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ParamSpec, Protocol, TypeVar

from orchestrator.errors import DiskFullError, OrchError
from orchestrator.execute import process, symptoms
from orchestrator.execute.files import Files
from orchestrator.execute.process import Finished, Launch
from orchestrator.execute.sandbox import ROOT, Sandbox, prefixes
from orchestrator.observe.recorder import Recorder
from orchestrator.schedule.protocol import Node, Outcome, Start, Verdict
from orchestrator.stages.gate import Gate
from orchestrator.store.actions import ActionCache
from orchestrator.store.costs import Costs
from orchestrator.store.digests import digest_text
from orchestrator.wire.jobs import Job, JobResult
from orchestrator.wire.messages import BuildRequest, Environment, Worker
from orchestrator.workspace.workspace import Workspace

P = ParamSpec("P")
T = TypeVar("T")

GIT_STORES = f"{ROOT}/git"
_SCRATCH = "/run/orch"
_OWN_PYTHON = os.path.realpath(sys.base_prefix)  # It runs the stand-in for ninja.
_SANDBOX_PATHS = re.compile(
    rf"{ROOT}(?:(?<![\w./~-]{ROOT})|(?<=-[ILB]{ROOT})|(?<=-isystem{ROOT}))/(src|build|python|toolchain)(?![\w-]|\.\w)"
)


class Work(Protocol):
    """A graph of steps, as the dispatcher drives it."""

    @property
    def nodes(self) -> Sequence[Node]: ...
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


@dataclass
class Context:
    """A nested build has its own, with its caller's environment."""

    request: BuildRequest
    workspace: Workspace
    sandbox: Sandbox
    actions: ActionCache
    costs: Costs
    recorder: Recorder
    git_stores: Path
    run_graph: Callable[[Work, bool, int | None], Awaitable[bool]]  # keep going?, and the attempt that waits
    fleet: Workers
    pythons: Path  # where environments are kept
    interpreter_for: Callable[[str], str]  # a version; it blocks
    interpreter: str  # of the private Python, if there is one
    gate: Gate = field(default_factory=Gate)
    made: Made = field(default_factory=Made)
    depth: int = 0
    root: str = field(init=False)
    environment: Environment = field(init=False)
    files: Files = field(init=False)

    def __post_init__(self) -> None:
        self.root = self.sandbox.root_of(self.workspace.root)
        asked = self.request.environment
        variables = {name: self.for_commands(value) for name, value in asked.variables.items()}
        self.environment = replace(asked, variables=variables)
        self.files = Files(
            self.root, self.workspace.root, self.workspace.index.entries, prefixes(asked), self.sandbox.hidden
        )

    @property
    def build_folder(self) -> str:
        return f"{self.root}/build"

    @property
    def ninja(self) -> str:
        """The stand-in."""
        return f"{self.root}/bin/ninja"

    @property
    def git_stores_seen_at(self) -> str:
        return GIT_STORES if self.sandbox.bwrap else str(self.git_stores)

    @cached_property
    def git_state(self) -> str:
        """What git's usual answers depend on."""
        return digest_text(
            *(
                f"{each.path} {each.head} {each.branch} {each.dirty} "
                f"{sorted(ref for ref in each.refs.items() if ref[0].startswith('refs/tags/'))}"
                for each in self.request.source.repositories
            )
        )

    def state(self) -> str:
        """A digest of the environment and of every file in the workspace."""
        return digest_text(repr(self.environment), *map(str, sorted(self.workspace.index.entries.items())))

    def has_device(self) -> bool:
        return any(worker.gpus and not worker.draining for worker in self.fleet.workers())

    def step_id(self, name: str) -> str:
        """What a step has in common with its runs in other checkouts, whatever its command has become."""
        return digest_text(self.made.project, self.request.config, name)

    def for_commands(self, text: str) -> str:
        """A request speaks of the sandbox's paths. Without a sandbox, commands need the real ones."""
        return text if self.sandbox.bwrap else self._real_paths(text, f"{self.root}/src")

    def for_user(self, text: str) -> str:
        """Sources get their names in the checkout, and generated files their real ones."""
        if self.sandbox.bwrap:
            return self._real_paths(text, self.request.checkout)
        return text.replace(f"{self.root}/src", self.request.checkout)

    def scratch_of(self, layer: Path) -> str:
        """Where a command sees its attempt's scratch folder."""
        return _SCRATCH if self.sandbox.bwrap else str(layer / "scratch")

    def launch(
        self,
        argv: Sequence[str],
        layer: Path,
        variables: Mapping[str, str] | None = None,
        direct: bool = False,
        folder: str = "",
        mounted: Mapping[str, Path] | None = None,
    ) -> Launch:
        """The command writes to `layer` or, if `direct` or without a sandbox, to the workspace itself."""
        stores = {repository.store for repository in self.request.source.repositories}
        shared = {
            f"{GIT_STORES}/{store}": path for store in stores if (path := self.git_stores / store).exists()
        }
        shared |= {_SCRATCH: layer / "scratch", **(mounted or {})}
        variables = {**self.environment.variables, **(variables or {})}
        variables["PATH"] = f"{self.root}/bin:{variables.get('PATH', os.defpath)}"
        if not self.sandbox.bwrap:
            variables["ORCH_SCRATCH"] = self.scratch_of(layer)
        mounts = (*self.environment.mounts, _OWN_PYTHON)
        environment = replace(self.environment, variables=variables, mounts=mounts)
        return self.sandbox.launch(
            argv,
            environment,
            self.workspace.root,
            folder or self.build_folder,
            overlay=None if direct else layer,
            shared=shared,
        )

    def _real_paths(self, text: str, source: str) -> str:
        real = {f"{ROOT}/src": source, **prefixes(self.request.environment)}
        return _SANDBOX_PATHS.sub(lambda match: str(real.get(match[0], self.workspace.root / match[1])), text)


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but a cancelled caller waits for it, so nothing outlives its build."""
    return await _finish(asyncio.ensure_future(asyncio.to_thread(function, *args, **kwargs)), None)


async def run_process(launch: Launch, timeout: float = float("inf")) -> Finished:
    """Cancelling kills the process tree, and returns once it is gone."""
    stop = threading.Event()
    running = asyncio.ensure_future(asyncio.to_thread(process.run, launch, stop, timeout))
    finished = await _finish(running, stop)
    if line := symptoms.no_space(finished.status, finished.output):
        raise DiskFullError(line)
    return finished


async def _finish(future: asyncio.Future[T], stop: threading.Event | None) -> T:
    cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
            if stop:
                stop.set()
    if cancelled:
        future.exception()
        raise asyncio.CancelledError
    return future.result()
