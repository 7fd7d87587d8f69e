"""What passes between the coordinator and a worker, as plain values. protos/ documents each field."""

from dataclasses import dataclass

from orchestrator.store.tree import Entry, Kind
from orchestrator.wire.messages import Environment


@dataclass(frozen=True)
class WorkerSettings:
    """What a worker's process is started with."""

    name: str
    folder: str
    slots: int
    cuda: bool
    coordinator: str
    broker: str
    cache_socket: str
    sccache: str
    bwrap: str
    hidden: str


@dataclass(frozen=True)
class JournalPosition:
    workspace: str
    epoch: str
    position: int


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
class Job:
    id: str
    needs: JournalPosition
    root: str
    environment: Environment
    argv: tuple[str, ...]
    folder: str
    outputs: tuple[str, ...]
    depend_file: str
    tools: dict[str, str]
    cache_salt: str
    has_lines: bool
    recache: bool


@dataclass(frozen=True)
class JobResult:
    id: str
    fault: str = ""
    exit_status: int = 0
    output: str = ""
    position: int = 0
    reads: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    outputs: tuple[FileState, ...] = ()
    cache_hit: bool = False
    notice: str = ""
