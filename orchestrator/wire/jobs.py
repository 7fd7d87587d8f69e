"""What passes between the coordinator and a worker, as plain values. protos/ documents each field."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from orchestrator.store.tree import Entry, Kind
from orchestrator.wire.messages import Environment, Worker

PROTOCOL = 15  # Raise it whenever a worker and a coordinator of different ages could misread each other.
EVICTED, KILLED = "evicted", "killed"  # for memory: by the worker, and by the kernel
OUTSIDE = "outside"  # the folder of a mirror that holds files from elsewhere, by their absolute paths
WORKER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


def renewal_seconds(lease: float) -> float:
    """How often a worker renews a lease."""
    return min(1, lease / 5)


@dataclass(frozen=True)
class WorkerSettings:
    """What a worker's process is started with. Its token stays in the environment."""

    worker: Worker
    folder: str
    coordinator: str
    sccache: str
    strace: str
    bwrap: str
    hidden: tuple[str, ...]
    disk: int
    # Each is set if it is on this machine, and is otherwise reached through the coordinator.
    broker_socket: str = ""
    cache_socket: str = ""
    landlock: bool = False

    @property
    def shares_workspace(self) -> bool:
        """With no sandbox, the embedded worker runs its jobs in the coordinator's workspace."""
        return bool(self.broker_socket and not self.bwrap)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "WorkerSettings":
        return cls(**{**plain, "worker": Worker(**plain["worker"]), "hidden": tuple(plain["hidden"])})


@dataclass(frozen=True)
class JournalPosition:
    workspace: str
    epoch: str
    position: int
    worker: str = ""


@dataclass(frozen=True)
class FileState:
    path: str
    kind: str = ""
    content: str = ""
    size: int = 0
    mtime: int = 0

    @property
    def entry(self) -> Entry:
        return Entry(Kind(self.kind), self.content, self.size)


@dataclass(frozen=True)
class CommandJob:
    hidden: tuple[str, ...] = ()
    response_file: str = ""
    response: bytes = b""
    timeout: float = math.inf
    hardware: str = ""
    is_link: bool = False
    is_test: bool = False
    on_device: bool = False
    untraced: bool = False
    given: tuple[FileState, ...] = ()


@dataclass(frozen=True)
class Job:
    id: str
    needs: JournalPosition
    root: str
    environment: Environment
    argv: tuple[str, ...]
    folder: str
    outputs: tuple[str, ...] = ()
    depend_file: str = ""
    tools: dict[str, str] = field(default_factory=dict)
    cache_salt: str = ""
    preprocess: tuple[str, ...] = ()
    hashes_lines: bool = False
    recache: bool = False
    folders: dict[str, str] = field(default_factory=dict)
    system_folders: tuple[str, ...] = ()
    probe: tuple[str, ...] = ()
    device_seconds: float = 0.0
    slots: int = 1
    memory: int = 0
    build: str = ""
    step: str = ""
    outside: tuple[str, ...] = ()
    traced: bool = False
    news: tuple[FileState, ...] = ()
    news_after: int = 0
    enclosed: tuple[bytes, ...] = ()
    clock_check: str = ""
    asks_assembler: bool = False
    command: CommandJob | None = None
    writes_anywhere: bool = False


@dataclass(frozen=True)
class Order:
    job: Job | None = None
    abort: str = ""
    drain: bool = False


@dataclass(frozen=True)
class Figures:
    slots_used: int = 0
    memory_used: int = 0
    disk_used: int = 0
    disk_free: int = 0
    jobs: dict[str, int] = field(default_factory=dict)
    busy_seconds: float = 0.0
    files_copied: int = 0
    files_wanted: int = 0


@dataclass(frozen=True)
class JobResult:
    id: str
    fault: str = ""
    exit_status: int = 0
    output: str = ""
    missed: bytes = b""
    groups: tuple[str, ...] = ()
    packed_groups: tuple[bytes, ...] = ()
    contents: str = ""
    checksums: bytes = b""
    outputs: tuple[FileState, ...] = ()
    appended: tuple[str, ...] = ()
    cache_hit: bool = False
    notice: str = ""
    differs: str = ""
    system_headers: tuple[str, ...] = ()
    seconds: float = 0.0
    bare: bool = False
    peak: int = 0
    starved: str = ""
    uses_clock: bool = False
    embeds: bool = False
    untraced: bool = False
    report: str = ""
    needs_coordinator: str = ""
    held: float = 0.0
    unused_stamps: tuple[str, ...] = ()

    @property
    def outcome(self) -> str:
        if self.fault or self.differs or self.starved or self.needs_coordinator:
            return "dropped"
        return "failed" if self.exit_status else "cached" if self.cache_hit else "ran"
