"""A config with everything worked out: inheritance, presets and the command line."""

from dataclasses import dataclass, field

from orchestrator.wire.messages import Package, Test, Verify


@dataclass(frozen=True)
class Retry:
    """How a generator is retried. Times are in seconds."""

    attempts: int = 9
    timeout: float = 1800
    wait: float = 4  # In total, between all attempts.
    give_up_after: float = 600  # Time used by failed attempts.


@dataclass(frozen=True)
class Config:
    name: str
    source: str  # The folder with CMakeLists.txt, relative to the checkout; "" for its root.
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    cmake: dict[str, str]  # NAME or NAME:TYPE to value, one entry a variable.
    targets: tuple[str, ...]
    env: dict[str, str]
    artifacts: tuple[str, ...]  # Globs under build/ or src/.
    mounts: tuple[str, ...]
    toolchain: tuple[str, ...]
    python: str  # the first, if it names several
    requires: tuple[str, ...]
    cuda: bool  # The build is meant to compile CUDA.
    codegen: Retry
    codegen_for: tuple[tuple[str, Retry], ...]  # By output glob; the first match wins.
    cmake_minimum: str  # "" if unknown.
    notes: tuple[str, ...]  # Lines for the user.
    command: str = ""
    backend: str = ""  # Set if the project's PEP 517 backend builds it.
    package: Package | None = None
    verify: Verify | None = None
    test: Test = field(default_factory=Test)
    backend_requires: tuple[str, ...] = ()  # Those of `requires` that only the backend asks for.
    passed_env: tuple[str, ...] = ()  # Those of `env` that `pass-env` took from the shell.
    cluster_paths: tuple[str, ...] = ()  # Outside paths that mean the coordinator's, whatever the client has.
    files: tuple[str, ...] = ()  # Those of the checkout that give its values.
