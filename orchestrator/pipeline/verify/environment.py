"""An environment in which a package is installed and tried, and which shows nothing of the build."""

import os
import platform
import posixpath
import re
import shutil
import stat
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.action.model import Action, Result
from orchestrator.engine.single import SingleAttempt
from orchestrator.executors.executor import RunOptions
from orchestrator.package import elf, tags, wheel
from orchestrator.pipeline import globs
from orchestrator.pipeline.package.finishing import lay_out
from orchestrator.pipeline.pythons import tool_python
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.pipeline.pythons.tool_python import ToolPython
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.sandbox import FOLDERS
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.folders import walk
from orchestrator.store.tree import Entries
from orchestrator.wire.messages import Borrowed, Environment
from orchestrator.workspace.execution_root import ExecutionRoot

TIMEOUT = 1800
START = "home/check"
SEES_ONLY = "It sees only the package, with what `verify.files` and `verify.requires` name."
_OF_THE_BUILD = re.compile(
    r"PATH|VIRTUAL_ENV|CONDA_PREFIX|PYTHON\w*|LD_\w+|CC|CXX|CUDA(HOST)?CXX|NVCC_CCBIN|\w*FLAGS"
)
_OF_ANY_USER = (
    "PATH",
    "LANG",
    "VIRTUAL_ENV",
    "LD_LIBRARY_PATH",
)  # The last names only declared libraries' folders.
IN_SITE_PACKAGES = re.compile(r"^[^/]+\.data/(?:plat|pure)lib/")
_OUTSIDE_SITE_PACKAGES = re.compile(r"[^/]+\.data/(scripts|data)/")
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
    def platforms(self) -> str:
        return tags.platforms_of(self.name) if self.is_wheel else "any"

    @property
    def fits_this_machine(self) -> bool:
        return bool(re.search(rf"^any$|linux\w*_{platform.machine()}\b", self.platforms))


@dataclass(frozen=True)
class TestEnvironment:
    task: SingleAttempt  # Its layer takes the writes, where there are overlays.
    root: Path  # laid out like a workspace
    place: str  # of the package, below the root
    environment: Environment
    interpreter: str = ""
    site_packages: str = ""  # below `place`, for a wheel
    is_stock: bool = True  # It shows only what the distribution has installed, and its own mounts.

    @property
    def seen_at(self) -> str:
        return self.task.engine.root.sandbox.root_of(self.root)

    @property
    def folder(self) -> str:
        return f"{self.seen_at}/{START}"

    def as_built(self) -> "TestEnvironment":
        """With the machine as the build saw it."""
        own, built = self.environment, self.task.engine.root.environment
        search = {name: value for name, value in built.variables.items() if name == "LD_LIBRARY_PATH"}
        environment = Environment({**own.variables, **search}, (*built.mounts, *own.mounts))
        return replace(self, environment=environment, is_stock=False)

    async def run(self, argv: Sequence[str], plain: bool = False) -> Result:
        """A `plain` command gets none of the config's variables."""
        variables = {k: v for k, v in self.environment.variables.items() if not plain or k in _OF_ANY_USER}
        environment = replace(self.environment, variables=variables)
        action = Action(
            argv=tuple(argv),
            folder=self.folder,
            environment=environment,
            tree=self.root,
            system_only=self.is_stock,
        )
        return await self.task.run(action, RunOptions(timeout=TIMEOUT))

    def installed(self, name: str) -> str:
        """Where a file of the package is."""
        if self.site_packages and (found := _OUTSIDE_SITE_PACKAGES.match(name)):
            name = ("bin/" if found[1] == "scripts" else "") + name[found.end() :]
        elif self.site_packages:
            name = f"{self.site_packages}/{IN_SITE_PACKAGES.sub('', name)}"
        return f"{self.seen_at}/{self.place}/{name}"

    def holds(self, path: str) -> bool:
        """Whether it belongs to the package, its dependencies or its Python."""
        borrowed = self.task.engine.root.request.borrowed or Borrowed()
        prefix = self.interpreter.rpartition("/bin/")[0]
        is_python = prefix and posixpath.basename(path).startswith("libpython")
        folders = [f"{self.seen_at}/{self.place}", *borrowed.folders, *([prefix] if is_python else [])]
        return bool(path) and within(os.path.normpath(path), folders)

    def libraries(self) -> dict[str, str]:
        """Those of the package and its dependencies, each with the top package that holds it, if one does."""
        names = list(self.listing(self.place))
        for link in (self.root / self.place / "borrowed").glob("*"):
            found = link.resolve().rglob("*.so*")
            names += (f"{self.site_packages}/{link.name}/{each.name}" for each in found)
        tops = (
            (name, name.removeprefix(f"{self.site_packages}/").partition("/")[0])
            for name in names
            if ".so" in name
        )
        return {posixpath.basename(name): top if top.isidentifier() else "" for name, top in tops}

    def outputs(self, patterns: Sequence[str]) -> Entries:
        specs, put = list(map(globs.as_spec, patterns)), self.task.engine.root.workspace.blobs.put_file
        return {
            name: put(path, status)
            for name, (path, status) in (self.listing(START).items() if specs else ())
            if stat.S_ISREG(status.st_mode) and any(spec.match_file(name) for spec in specs)
        }

    def listing(self, place: str) -> dict[str, tuple[Path, os.stat_result]]:
        layers = [self.root, self.task.layer / "upper"]
        folders = (each / place for each in layers if (each / place).exists())
        return {name: (folder / name, status) for folder in folders for name, status in walk(folder)}


async def create_environment(
    pythons: Pythons, subject: Subject, contents: Entries, task: SingleAttempt
) -> TestEnvironment:
    root = task.engine.root
    blobs, own = root.workspace.blobs, task.layer / "root"
    if not subject.is_wheel:
        for name in FOLDERS:
            (own / name).mkdir(parents=True)
        (own / START).mkdir()
        await in_thread(lay_out, blobs, subject.checks | contents, own / START)
        return TestEnvironment(task, own, START, _environment(root, "", ()))
    request = root.request
    requires = [each for each in wheel.requirements(blobs, contents) if not re.search(r";.*\bextra\b", each)]
    built_for = re.search(r"-cp3\d+-cp3(\d+t?)\w*-[^-]+$", subject.name)
    version = f"3.{built_for[1]}" if built_for else root.environment.python_version
    tool = await tool_python.provide(
        pythons, version, [*requires, *(request.verify.requires if request.verify else ())], request.borrowed
    )
    tree, written = tool.root, task.layer / "upper"
    if not root.sandbox.has_overlays:
        tree = written = await in_thread(lambda: shutil.copytree(tool.root, own, symlinks=True))
    (start := written / START).mkdir(parents=True)
    await in_thread(lay_out, blobs, subject.checks, start)
    venv = f"{root.sandbox.root_of(tree)}/{tool_python.VENV}"
    mounts = [*_needed_by(tool), *(request.borrowed.folders if request.borrowed else ())]
    environment = _environment(root, venv, mounts)
    site_packages = next((tool.root / tool_python.VENV).glob("lib/*/site-packages")).parts[-3:]
    test_env = TestEnvironment(
        task,
        tree,
        tool_python.VENV,
        environment,
        tool.interpreter,
        "/".join(site_packages),
    )
    await in_thread(lay_out, blobs, {subject.name: next(iter(subject.files.values()))}, task.scratch)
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
        f"{task.scratch_seen_at}/{subject.name}",
    ]
    finished = await test_env.as_built().run(argv)
    remedy = "If its tag is for a newer or another C library than the coordinator's, mend `package.platform`."
    task.check(finished, " ".join(argv), f"pip cannot install {subject.name}", remedy)
    return test_env


def _needed_by(tool: ToolPython) -> list[str]:
    """Spack, Nix and Homebrew keep an interpreter's libraries under other prefixes."""
    binary = elf.of_file(tool.interpreter)
    named = (*binary.run_paths, os.path.dirname(binary.loader)) if binary else ()
    return [tool.prefix, *(path for path in named if path.startswith("/"))]


def _environment(root: ExecutionRoot, venv: str, mounts: Sequence[str]) -> Environment:
    """The config's variables stay, for its own commands."""
    asked = root.environment
    variables = {name: value for name, value in asked.variables.items() if not _OF_THE_BUILD.fullmatch(name)}
    variables |= (
        {"PATH": f"{venv}/bin:{_SYSTEM_PATH}", "VIRTUAL_ENV": venv} if venv else {"PATH": _SYSTEM_PATH}
    )
    return Environment(variables, tuple(mounts))
