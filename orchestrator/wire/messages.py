"""The client API's messages as plain values. protos/ documents each field."""

from dataclasses import dataclass, field

from orchestrator.wire.history import Repository

STAGES = ("configure", "codegen", "compile", "link", "package", "verify", "test")
DEVELOP, TEST, RUN = GOALS = ("develop", "test", "run")
JUNIT = "junit.xml"  # the report of CTest's tests


@dataclass(frozen=True)
class Source:
    tree: str
    repositories: tuple[Repository, ...] = ()
    untracked: bool = False
    untracked_paths: tuple[str, ...] = ()
    untracked_settings: str = ""


@dataclass(frozen=True)
class RetryRule:
    pattern: str
    attempts: int
    timeout: float
    wait: float
    give_up_after: float


@dataclass(frozen=True)
class Environment:
    variables: dict[str, str] = field(default_factory=dict)
    mounts: tuple[str, ...] = ()
    python: str = ""
    packages: str = ""
    cmake: str = ""
    ninja: str = ""
    toolchain: str = ""
    python_version: str = ""
    for_scripts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Borrowed:
    folders: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    packages: str = ""
    mounts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Package:
    kind: str = ""
    folder: str = ""
    command: str = ""
    name: str = ""
    version: str = ""
    platform: str = ""
    repair: bool = False
    split_debug: bool = False


@dataclass(frozen=True)
class Verify:
    skip: bool = False
    run: str = ""
    gpu: str = ""
    require_gpu: bool = False
    external: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    strict: bool = False
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Test:
    command: str = ""
    requires: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    gpu_labels: tuple[str, ...] = ()
    names: str = ""
    excluded_names: str = ""
    labels: tuple[str, ...] = ()
    excluded_labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuildRequest:
    config: str
    client: str
    checkout: str
    source: Source
    environment: Environment
    project: str = ""
    defines: dict[str, str] = field(default_factory=dict)
    targets: tuple[str, ...] = ()
    artifacts: tuple[str, ...] = ()
    retries: tuple[RetryRule, ...] = ()
    clean: bool = False
    no_cache: bool = False
    keep_going: bool = False
    cuda: bool = False
    out: str = ""
    toolchain: tuple[str, ...] = ()
    python: str = ""
    requires: tuple[str, ...] = ()
    cmake_minimum: str = ""
    audit: float = 0.0
    command: str = ""
    backend: str = ""
    package: Package | None = None
    verify: Verify | None = None
    nonce: str = ""
    dry_run: bool = False
    passed_env: tuple[str, ...] = ()
    borrowed: Borrowed | None = None
    owner: str = ""
    partial: bool = False
    outside: dict[str, str] = field(default_factory=dict)
    goal: str = ""
    test: Test | None = None
    program: str = ""
    verbose: bool = False
    remote: bool = False
    user: str = ""
    timeout: float = 0.0
    attached: bool = False
    variant: str = ""


@dataclass(frozen=True)
class Counts:
    ran: int = 0
    cached: int = 0
    current: int = 0
    failed: int = 0
    retries: int = 0


@dataclass(frozen=True)
class Failure:
    cause: str
    remedy: str
    exit_status: int
    reason: str = ""


@dataclass(frozen=True)
class CacheUse:
    action_hits: int = 0
    sccache_hits: int = 0
    misses: int = 0
    link_hits: int = 0
    link_misses: int = 0
    saved_seconds: float = 0.0


@dataclass(frozen=True)
class Audit:
    checked: int = 0
    mismatches: tuple[str, ...] = ()
    unreproducible: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verification:
    imported: tuple[str, ...] = ()
    external: tuple[str, ...] = ()
    gpu: str = ""
    untried: tuple[str, ...] = ()


@dataclass(frozen=True)
class Faults:
    lost: int = 0
    memory: int = 0
    restarts: int = 0


@dataclass(frozen=True)
class Homebound:
    """Compiles that must run on the coordinator, for one reason."""

    reason: str
    count: int
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Fitness:
    """Whether a worker can run a toolchain."""

    worker: str
    toolchain: str
    problem: str = ""


@dataclass(frozen=True)
class Preview:
    steps: dict[str, Counts]
    on_coordinator: tuple[Homebound, ...] = ()
    workers: tuple[Fitness, ...] = ()
    seconds: float = 0.0
    partial: bool = False


@dataclass(frozen=True)
class Artifact:
    path: str
    kind: str
    content: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Program:
    path: str
    library_path: tuple[str, ...]
    root: str


@dataclass(frozen=True)
class TestResults:
    passed: int = 0
    skipped: int = 0
    failed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    seconds_left: float = 0.0
    activities: tuple[str, ...] = ()
    waiting: str = ""
    others: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Build:
    id: str
    config: str
    checkout: str
    out: str
    state: str
    submitted: float
    seconds: float = 0.0
    steps: dict[str, Counts] = field(default_factory=dict)
    workers: dict[str, int] = field(default_factory=dict)
    flaky: dict[str, int] = field(default_factory=dict)
    local_compiles: int = 0
    failure: Failure | None = None
    compile_commands: str = ""
    cache: CacheUse = CacheUse()
    audit: Audit | None = None
    manifest: str = ""
    verification: Verification | None = None
    faults: Faults = Faults()
    profile: str = ""
    workspace: str = ""
    architectures: tuple[str, ...] = ()
    unscheduled: dict[str, int] = field(default_factory=dict)
    preview: Preview | None = None
    passed_env: tuple[str, ...] = ()
    owner: str = ""
    targets: tuple[str, ...] = ()
    empty_folders: tuple[str, ...] = ()
    untraced: dict[str, str] = field(default_factory=dict)
    goal: str = ""
    local_files: dict[str, str] = field(default_factory=dict)
    local_folder: str = ""
    editable: str = ""
    program: Program | None = None
    tests: TestResults | None = None
    reports: tuple[Artifact, ...] = ()
    user: str = ""
    ref: str = ""
    waiting: str = ""
    progress: Progress | None = None
    variant: str = ""
    unexported: str = ""

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


@dataclass(frozen=True)
class Worker:
    name: str
    slots: int
    cuda: bool
    gpus: tuple[str, ...] = ()
    running: int = 0
    memory: int = 0
    toolkits: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    installs_cuda: bool = False
    protocol: int = 0
    differences: tuple[str, ...] = ()
    draining: bool = False
    set_aside: str = ""
    version: str = ""
    users: dict[str, int] = field(default_factory=dict)
    sandbox: bool = True


@dataclass(frozen=True)
class Token:
    name: str
    role: str = ""
    created: float = 0.0
    token: str = ""


@dataclass(frozen=True)
class Check:
    name: str
    state: str
    detail: str
    remedy: str = ""


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Attempt:
    id: str
    step: str
    stage: str
    worker: str = ""
    number: int = 1
    outcome: str = ""
    seconds: float = 0.0
    output: str = ""
    reason: str = ""
    command: str = ""
    memory: int = 0
    reserved: int = 0
    fault: str = ""
    folder: str = ""
    held: float = 0.0


@dataclass(frozen=True)
class Event:
    number: int
    time: float
    note: Note | None = None
    started: Attempt | None = None
    finished: Attempt | None = None
    progress: Progress | None = None
    ended: Build | None = None
