"""A place that holds a package, installed, and nothing of the build."""

import os
import platform
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.execute.process import Finished
from orchestrator.execute.sandbox import FOLDERS
from orchestrator.execute.threads import in_thread, run_process
from orchestrator.package import wheel
from orchestrator.stages.context import Context
from orchestrator.stages.package.finishing import lay_out
from orchestrator.stages.pythons import tool_python
from orchestrator.stages.single import Task
from orchestrator.store.folders import walk
from orchestrator.store.tree import Entries
from orchestrator.wire.messages import Environment

TIMEOUT = 1800
START = "home/check"
SEES_ONLY = "It sees only the package, with what `verify.files` and `verify.requires` name."
_OF_THE_BUILD = re.compile(
    r"PATH|VIRTUAL_ENV|CONDA_PREFIX|PYTHON\w*|CC|CXX|CUDA(HOST)?CXX|NVCC_CCBIN|\w*FLAGS"
)
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


@dataclass(frozen=True)
class Subject:
    """One wheel, or else a tree of files."""

    label: str
    files: Entries
    is_wheel: bool
    checks: Entries  # the files that its commands start among

    @property
    def name(self) -> str:
        return os.path.basename(next(iter(self.files))) if self.is_wheel else self.label

    @property
    def fits_this_machine(self) -> bool:
        platforms = self.name.removesuffix(".whl").rpartition("-")[2]
        return not self.is_wheel or bool(re.search(rf"^any$|linux\w*_{platform.machine()}\b", platforms))


@dataclass(frozen=True)
class Room:
    context: Context
    root: Path  # laid out like a workspace
    layer: Path | None  # takes the writes, if `root` is shared
    place: str  # of the package, below the root
    environment: Environment
    interpreter: str = ""

    @property
    def seen_at(self) -> str:
        return self.context.sandbox.root_of(self.root)

    @property
    def folder(self) -> str:
        return f"{self.seen_at}/{START}"

    async def run(self, argv: Sequence[str], scratch: Path | None = None) -> Finished:
        shared = {self.context.scratch_of(scratch.parent): scratch} if scratch else {}
        sandbox = self.context.sandbox
        launch = sandbox.launch(
            argv, self.environment, self.root, self.folder, overlay=self.layer, shared=shared
        )
        return await run_process(launch, TIMEOUT)

    def listing(self, place: str) -> dict[str, tuple[Path, os.stat_result]]:
        layers = [self.root, *([self.layer / "upper"] if self.layer else [])]
        folders = (each / place for each in layers if (each / place).exists())
        return {name: (folder / name, status) for folder in folders for name, status in walk(folder)}


async def furnish(context: Context, subject: Subject, contents: Entries, task: Task) -> Room:
    blobs, own = context.workspace.blobs, task.layer / "root"
    if not subject.is_wheel:
        for name in FOLDERS:
            (own / name).mkdir(parents=True)
        (own / START).mkdir()
        await in_thread(lay_out, blobs, subject.checks | contents, own / START)
        return Room(context, own, None, START, _environment(context, "", ()))
    request = context.request
    requires = [each for each in wheel.requirements(blobs, contents) if not re.search(r";.*\bextra\b", each)]
    built_for = re.search(r"-cp3(\d+)-cp3", subject.name)
    version = f"3.{built_for[1]}" if built_for else context.environment.python_version
    tool = await tool_python.provide(
        context, version, [*requires, *(request.verify.requires if request.verify else ())], request.borrowed
    )
    if not context.sandbox.bwrap:
        await in_thread(lambda: shutil.copytree(tool.root, own, symlinks=True))
    root, layer = (tool.root, task.layer) if context.sandbox.bwrap else (own, None)
    (start := (task.layer / "upper" if layer else own) / START).mkdir(parents=True)
    await in_thread(lay_out, blobs, subject.checks, start)
    venv = f"{context.sandbox.root_of(root)}/{tool_python.VENV}"
    room = Room(
        context, root, layer, tool_python.VENV, _environment(context, venv, [tool.prefix]), tool.interpreter
    )
    await in_thread(
        lay_out, blobs, {subject.name: next(iter(subject.files.values()))}, task.layer / "scratch"
    )
    flags = [
        "--isolated",
        "--disable-pip-version-check",
        "--quiet",
        "--no-index",
        "--no-deps",
        "--no-compile",
    ]
    argv = [
        "python",
        "-m",
        "pip",
        "install",
        *flags,
        "--force-reinstall",
        f"{context.scratch_of(task.layer)}/{subject.name}",
    ]
    task.check(
        await room.run(argv, task.layer / "scratch"), " ".join(argv), f"pip cannot install {subject.name}"
    )
    return room


def _environment(context: Context, venv: str, mounts: Sequence[str]) -> Environment:
    """The config's variables and mounts stay, since an external library may need them."""
    asked = context.environment
    variables = {name: value for name, value in asked.variables.items() if not _OF_THE_BUILD.fullmatch(name)}
    variables |= (
        {"PATH": f"{venv}/bin:{_SYSTEM_PATH}", "VIRTUAL_ENV": venv} if venv else {"PATH": _SYSTEM_PATH}
    )
    return Environment(variables, (*asked.mounts, *mounts))
