"""The one way to run an action, wherever it runs."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from orchestrator.action.model import Action, Mode, Result
from orchestrator.executors.caller import Caller
from orchestrator.executors.shims.program_server import ProgramCall
from orchestrator.executors.shims.shim_server import Answer, Call
from orchestrator.store.tree import Entries
from orchestrator.workspace.changes import Changes
from orchestrator.workspace.file_view import FileView
from orchestrator.workspace.seeding import Versions


@dataclass(frozen=True)
class Rewound:
    """How the workspace must differ from what it is, to be as a fresh build would have it before a step."""

    versions: Versions = field(default_factory=dict)  # They replace what is there, if the step succeeds.
    hidden: Collection[str] = ()  # Later steps' files, which are only out of sight meanwhile.
    keeps_files: bool = False  # The step finds those of its last run.


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What one attempt is given, beside its action. None of it is part of the key."""

    number: int = 1
    worker: str = ""  # With none, it runs on the coordinator.
    slots: int = 1
    memory: int = 0
    timeout: float = math.inf
    mode: Mode = Mode()
    afresh: bool = False  # sccache replaces its entry.
    bare: bool = False  # without sccache
    traced: bool = False  # for a compile that is known to need it
    rewind: Callable[[], Rewound] = Rewound
    given: Entries = field(default_factory=dict)  # It finds these files, which count as its own writes.
    layer: Path | None = None  # for a caller that needs the scratch folder
    listener: Callable[[bytes], None] = lambda _: None  # is told its output, as it comes
    answer: Callable[[Call], Awaitable[Answer]] | None = None  # takes its calls of ninja
    answer_program: Callable[[ProgramCall, Caller], Awaitable[None]] | None = None
    threads: int = 0  # for nvcc, beyond what its command asks for
    second_worker: asyncio.Future[str] | None = None  # tells of one that should run the job too
    # For a generator or a link on a worker: what to send it first, and the files that it is sure to find.
    named: Collection[str] = ()
    last_reads: Collection[str] = ()
    view: FileView | None = None
    on_device: bool = False  # for a test
    # For configure and the project's own command. They run in place, and this is given what they write.
    absorb: Callable[[Changes], None] | None = None


class Executor(Protocol):
    async def run(self, action: Action, options: RunOptions) -> Result: ...


@dataclass(frozen=True)
class PlacingExecutor:
    """Runs an action where the scheduler has placed it."""

    local: Executor
    compiles: Executor  # These two use workers.
    commands: Executor

    async def run(self, action: Action, options: RunOptions) -> Result:
        remote = self.compiles if action.source else self.commands
        return await (remote if options.worker else self.local).run(action, options)
