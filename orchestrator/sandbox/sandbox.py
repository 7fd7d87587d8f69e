"""What every sandbox does: it starts a command on a workspace, and says what the command sees."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

from orchestrator.sandbox import overlay, process, tracer
from orchestrator.sandbox.container import Container
from orchestrator.sandbox.process import Launch
from orchestrator.sandbox.tracer import Tracer
from orchestrator.wire.messages import Environment

ROOT = "/orch"
PYTHON = f"{ROOT}/python"
TOOLCHAIN = f"{ROOT}/toolchain"
SCRATCH = "/run/orch"  # for the files that Orch asks a command for
# The folders of a workspace or a view. The last two are only mount points, as is python unless it is private.
FOLDERS = ("src", "build", "home", "python", "toolchain", "git")


def prefixes(environment: Environment) -> dict[str, Path]:
    """This machine's folders that commands see at fixed paths."""
    named = {PYTHON: environment.python, TOOLCHAIN: environment.toolchain}
    return {path: Path(folder) for path, folder in named.items() if folder}


@dataclass(frozen=True)
class Mounts:
    """What a command gets beside its workspace and the system. Each mapping is by the path that it sees."""

    overlay: Path | None = None  # Writes to the workspace land in its `upper` folder.
    shared: Mapping[str, Path] = field(default_factory=dict)  # writable, unless they lie below the root
    shipped: Mapping[str, Path] = field(default_factory=dict)  # at paths that this machine may lack
    devices: Sequence[Path] = ()
    temporary: Path | None = None  # /tmp lies below it or, with none, in memory.
    system_only: bool = False  # The system lacks what its owner has added.
    offline: bool = False


@dataclass(frozen=True)
class Sandbox(ABC):
    has_overlays: ClassVar[bool]  # Without them, a command writes the workspace itself.
    hidden: tuple[str, ...] = ()  # Orch's own state, which a mount such as ~/.local would otherwise show
    tracer: Tracer = Tracer()
    hardware: str = ""  # A trace does not show who asked about it, so it is in every traced step's key.
    root: str = ROOT  # where commands see a workspace
    container: Container = field(default_factory=Container.find)

    @abstractmethod
    def seen_at(self, fixed: str, real: Path) -> str:
        """Where commands see a folder that has a fixed path in a sandbox."""

    @abstractmethod
    def visible(self, mounts: Sequence[str]) -> tuple[str, ...]:
        """The folders of this machine that a command sees, each with a final slash."""

    @abstractmethod
    def launch(
        self, argv: Sequence[str], environment: Environment, workspace: Path, folder: str, mounts: Mounts
    ) -> Launch: ...

    def root_of(self, workspace: Path) -> str:
        return self.seen_at(ROOT, workspace)

    def scratch_of(self, layer: Path) -> str:
        return self.seen_at(SCRATCH, layer / "scratch")

    def with_tracer(self, strace: str, scratch: Path) -> Self:
        """It gets none where ptrace is forbidden."""
        candidate = Tracer(strace)
        with overlay.temporary(scratch) as layer:
            argv = candidate.command(["/bin/sh", "-c", ":"], self.scratch_of(layer))
            mounts = Mounts(shared={SCRATCH: layer / "scratch"})
            environment = Environment(mounts=candidate.mounts)
            failed = process.run(
                self.launch(argv, environment, layer / "upper", "/", mounts), timeout=20
            ).status
            works = not failed and tracer.read(layer / "scratch", "/", lambda *_: None)
        return replace(self, tracer=candidate) if works else self


@dataclass(frozen=True)
class NoSandbox(Sandbox):
    """For machines that block user namespaces. Commands see all, and the workspace really lies at `root`."""

    has_overlays = False

    def seen_at(self, fixed: str, real: Path) -> str:
        return str(real)

    def visible(self, mounts: Sequence[str]) -> tuple[str, ...]:
        return ("/",)

    def launch(
        self, argv: Sequence[str], environment: Environment, workspace: Path, folder: str, mounts: Mounts
    ) -> Launch:
        variables = {"HOME": f"{workspace}/home", **environment.variables}
        variables["GIT_CEILING_DIRECTORIES"] = str(workspace.parent)  # ORCH_HOME may lie in a repository.
        if scratch := mounts.shared.get(SCRATCH):
            variables["ORCH_SCRATCH"] = str(scratch)
        return Launch(process.under_reaper(argv), variables, folder)
