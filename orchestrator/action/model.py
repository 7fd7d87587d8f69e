"""An action is a command with all that it is given. A result is what one attempt observed and changed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from pathlib import Path

from orchestrator.action.observations import Search
from orchestrator.compilers.compile_line import CompileLine
from orchestrator.compilers.toolchain import Toolchain
from orchestrator.store.tree import Entries, Entry
from orchestrator.wire.messages import Environment


class Uncacheable(StrEnum):
    """Why a result counts only in the workspace that it was made in."""

    SIDE_EFFECTS = "may have side effects"
    WRAPPED = "goes through a wrapper script"
    MODULES = "uses C++20 modules"
    LOCAL = "has to be compiled on the coordinator"
    NATIVE = "is compiled for the coordinator's CPU"
    UNKNOWN = "has a command that Orch does not understand"
    LINKS_A_SOURCE = "compiles a source as it links"
    EXTRA_COMMANDS = "has a PRE_LINK or POST_BUILD command"
    NO_OVERLAY = "may write other files than its outputs, which only the sandbox would collect"
    APPENDS = "adds to an archive"


class Volatile(StrEnum):
    """Why a result counts only in the build that made it."""

    CLOCK = "uses `__DATE__`, `__TIME__` or `__TIMESTAMP__`"
    NO_DEPFILE = "does not list what it reads"
    BEING_WRITTEN = "reads a file that was being written"
    CHILD = "one of the steps that it asks for runs in every build"
    NO_TRACER = "cannot be traced, since strace does not work on this machine"
    PTRACE = "cannot be traced, since it runs a debugger or LeakSanitizer"
    IO_URING = "cannot be traced, since it needs io_uring"
    UNDUMPABLE = "cannot be traced, since one of its processes is not dumpable or confuses strace"

    @property
    def is_untraced(self) -> bool:
        return self in (Volatile.NO_TRACER, Volatile.PTRACE, Volatile.IO_URING, Volatile.UNDUMPABLE)


class Unshared(StrEnum):
    """Why a traced step's result is for no other workspace."""

    NETWORK = "it uses the network"
    OUTSIDE = "it writes to HOME, to its Python, to a git repository or outside the workspace"
    OWN_CLOCK = "it runs a program whose clock Orch cannot shift"
    ALWAYS = "it runs in every build"
    OWN_FILES = "it builds on its last files"
    CHILD = "one of the steps that it asks for is not shared"
    FAILED = "it failed when it was run again, with another clock and no network"


class Writes(Enum):
    """What becomes of the files that a successful command wrote in the workspace."""

    COMMIT = auto()
    DISCARD = auto()
    RETURN = auto()  # They are stored as blobs, and the workspace stays as it was.
    RETURN_WHEELS = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """Paths are absolute, and as the command sees them."""

    argv: tuple[str, ...]
    folder: str
    name: str = ""  # It owns the files that the command writes.
    label: str = ""  # for people
    stage: str = "codegen"
    inputs: tuple[str, ...] = ()  # These two are what the manifest declares.
    outputs: tuple[str, ...] = ()
    pure: bool = False  # It writes only its outputs, and files beside them.
    uncacheable: Uncacheable | None = Uncacheable.SIDE_EFFECTS
    writes: Writes = Writes.COMMIT
    variables: Mapping[str, str] = field(default_factory=dict)  # beside the environment's
    response_file: tuple[str, str] | None = None  # its path and its text
    link_ends_at: int = 0  # For a link: where in its shell command the POST_BUILD commands begin.

    # For a command that does not run as the build's own do.
    environment: Environment | None = None
    mounted: Mapping[str, Path] = field(default_factory=dict)
    tree: Path | None = None  # It sees this in place of the workspace, and its writes stay in its layer.
    system_only: bool = False  # It sees the system without what its owner has added.

    # For a compile that Orch understands.
    source: str = ""
    toolchain: Toolchain | None = None
    compile: CompileLine | None = None
    search: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # files that its flags name, and programs that it runs
    depfile: str = ""  # the project's own, which counts if it runs on the coordinator
    depend_file: str = ""  # FindCUDA's
    programs: tuple[str, ...] = ()  # that a worker must have, beside the toolchain's
    nvcc_flags: str = ""  # for a script's call of it

    @property
    def is_cuda(self) -> bool:
        return bool(self.toolchain and self.toolchain.family == "nvcc")

    @property
    def header_search(self) -> Search:
        forced, defines = (self.compile.forced, self.compile.defines) if self.compile else ((), ())
        is_clang = bool(self.toolchain and self.toolchain.family == "clang")
        return Search(self.search, self.folder, self.source, forced, defines, merges_twins=not is_clang)


@dataclass(frozen=True, slots=True)
class Mode:
    """How a command has to be run. The default suits nearly all, and a failed attempt tells of the rest."""

    in_place: bool = False  # It calls ninja or renames a folder, so it cannot run on an overlay.
    shared_tmp: bool = False  # It renames a file between /tmp and the workspace.
    untraced: Volatile | None = None
    rewinds: bool = False  # It runs in every build, and must not find its own last files.
    keeps_jobs: bool = False  # Its make may go wrong with more jobs than it asks for.
    stays_home: bool = False  # No worker's result could count.
    keeps_cores: bool = False  # It would notice if it were held to one core.

    def with_new_inputs(self) -> "Mode":
        """What an edit may have mended is tried again."""
        return replace(self, untraced=None, keeps_jobs=False)


class Status(Enum):
    """After any but the first, the attempt has left nothing in the workspace."""

    SUCCEEDED = auto()
    FAILED = auto()
    KILLED = auto()  # It failed, and one of its processes got SIGKILL, as when memory runs out.
    # The others say nothing about the command.
    EVICTED = auto()  # Its worker ran short of memory.
    RACED = auto()  # The workspace changed under it.
    NEEDS_MODE = auto()  # It has to run again, in the result's mode.
    WORKER_FAULT = auto()
    WORKER_DIFFERS = auto()  # Its toolchain or files are not the coordinator's.


@dataclass(frozen=True)
class Changed:
    """Paths are the workspace's."""

    written: list[str] = field(default_factory=list)
    deleted: dict[str, str] = field(default_factory=dict)  # each path's former writer
    under: dict[str, tuple[Entry, str]] = field(
        default_factory=dict
    )  # what it replaced or deleted, and whose
    edited: frozenset[str] = frozenset()  # files of its own last run, which now have other content
    folders: Collection[str] = ()  # that it made or wrote in, also where the workspace had them
    clones: tuple[str, ...] = ()  # the .git folders that it made
    moved_head: bool = False  # in a repository that it did not make
    returned: Entries = field(default_factory=dict)  # files that stay out of the workspace, as a failure's do
    appended: Collection[str] = ()  # Of those, the ones that hold only what it added to the workspace's file.


@dataclass(frozen=True)
class Result:
    status: Status = Status.SUCCEEDED
    output: str = ""
    reason: str = ""  # for people: why it did not succeed
    observed: Collection[str] = ()  # its reads, as `action.reads` spells them
    changed: Changed = field(default_factory=Changed)
    written_outside: frozenset[str] = frozenset()  # absolute paths that no index describes
    children: tuple[str, ...] = ()  # the scopes of the builds that it asked ninja for, at any depth
    uncacheable: Uncacheable | None = None
    volatile: Volatile | None = None
    unshared: Unshared | None = None
    mode: Mode = Mode()
    is_clock_checked: bool = False  # The compiler itself has told whether it used the clock.
    changed_meanwhile: frozenset[str] = frozenset()  # by other steps, while it ran
    ended_at: int = 0  # the position in the journal up to which that is known
    started: int = 0  # the time, in nanoseconds
    final: bool = False  # The failure is a linker's or a child's, which a retry cannot mend.
    worker: str = ""  # if a second one ended sooner than the first
    threads: int = 0  # that Orch gave nvcc
    cache_hit: bool = False  # in sccache
    bare: bool = False  # not made under sccache
    linked: tuple[str, ...] = ()  # of a cached part, such as its link: the key, then the contents
    saved_seconds: float = 0.0  # the seconds of that link, if the action cache had it
    seconds: float = 0.0  # in its slot: not while it was staged, or waited for a nested build
    waited: float = 0.0  # for nested builds
    held: float = 0.0  # by its worker, after its end
    peak: int = 0  # of memory
    exit_status: int = 0  # of a test, or minus the signal that ended it
    timed_out: bool = False  # for a test

    @property
    def succeeded(self) -> bool:
        return self.status is Status.SUCCEEDED

    @property
    def failed(self) -> bool:
        return self.status in (Status.FAILED, Status.KILLED)
