"""The sandbox that a job runs in."""

import contextlib
import os
import secrets
import stat
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.sandbox import inside, overlay, process
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.process import Finished, Launch
from orchestrator.sandbox.resident import SHELL, Resident
from orchestrator.sandbox.sandbox import SCRATCH, Mounts, Sandbox
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import remove
from orchestrator.store.tree import FOLDER
from orchestrator.wire.jobs import Job
from orchestrator.wire.messages import Environment
from workers.fixed_tree import FixedTree, beside_outputs
from workers.tree import Tree

_STORE, _SERVER = "/run/cache.sock", "/tmp/sccache.sock"
_SHELLS = 2
_CLOCK_SLACK = 50_000_000
_MOST_PATHS = 100  # in its layer, which each job walks
_MOST_ADDED = 2000  # A new sandbox is quicker than a look at more.
_MOST_IDLE_BYTES = 64 << 20  # A server keeps some of what a large source took.


@dataclass(frozen=True)
class Setting:
    """What a sandbox is made for."""

    sandbox: Sandbox
    environment: Environment
    folder: str
    sccache: Path
    store: Path
    running: set[Resident]
    fixed_tree: FixedTree | None


class JobSandbox(ABC):
    written: Path  # where the job's writes to the workspace land
    store: str  # These two are sockets, as commands see them.
    server: str

    def __init__(self, setting: Setting, job: Job, tree: Tree, parent: Path) -> None:
        self.name = secrets.token_hex(16)
        self.tree = tree
        self.layer = overlay.create(parent)
        self.scratch = self.layer / "scratch"
        self.seen_scratch = setting.sandbox.scratch_of(self.layer)
        self.tracer = setting.sandbox.tracer
        self._setting = setting

    @abstractmethod
    def run(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        stop: threading.Event,
        gauge: Callable[[int], None],
    ) -> Finished: ...

    @abstractmethod
    def side_files(self, job: Job, since: int) -> list[str]:
        """What the job has written, such as x.dwo beside x.o."""

    @abstractmethod
    def assembler_list(self, job: Job) -> tuple[str, Path]:
        """The file for `as --MD`, as the job sees it and as it is. sccache hashes the name."""

    def admits(self, job: Job, tree: Tree) -> bool:
        return False

    def clear(self) -> bool:
        return False

    def close(self) -> None:
        remove(self.layer)

    def _make_folders(self, job: Job) -> None:
        for path in job.outputs:
            (self.written / path).parent.mkdir(parents=True, exist_ok=True)

    def _launch(self, argv: Sequence[str]) -> Launch:
        setting = self._setting
        mounts = Mounts(self.layer, {SCRATCH: self.scratch, _STORE: setting.store}, self.tree.shipped)
        folder = self.tree.folder if setting.sandbox.has_overlays else self.written
        return setting.sandbox.launch(argv, setting.environment, folder, setting.folder, mounts)


class PlainFolder(JobSandbox):
    """Where there is no sandbox, the job runs at its root: in the workspace itself, or the fixed tree."""

    def __init__(self, setting: Setting, job: Job, tree: Tree, parent: Path) -> None:
        super().__init__(setting, job, tree, parent)
        self.written, self.store = Path(job.root), str(setting.store)
        self.server = str(setting.store.with_name(self.name[:12]))  # A socket's path must be short.
        self._make_folders(job)

    def run(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        stop: threading.Event,
        gauge: Callable[[int], None],
    ) -> Finished:
        launch = self._launch(argv)
        finished = process.run(
            replace(launch, variables={**launch.variables, **variables}, gauge=gauge), stop
        )
        remove(self.server)
        return finished

    def side_files(self, job: Job, since: int) -> list[str]:
        tree = self._setting.fixed_tree
        paths = tree.written() if tree and job.writes_anywhere else beside_outputs(job)
        own = (path for path in paths if within(path, [f"{job.root}/src", f"{job.root}/build"]))
        return [path.removeprefix(f"{job.root}/") for path in own if _is_new_file(path, since)]

    def assembler_list(self, job: Job) -> tuple[str, Path]:
        file = (
            self.written / "toolchain" / digest_text(job.outputs[0])[:16]
        )  # Only a sandbox uses that folder.
        return str(file), file


class ResidentSandbox(JobSandbox):
    """It serves the next job too, if this one has left nothing in it."""

    store, server = _STORE, _SERVER

    def __init__(self, setting: Setting, job: Job, tree: Tree, parent: Path) -> None:
        super().__init__(setting, job, tree, parent)
        self.written = self.layer / "upper"
        self._resident: Resident | None = None
        self._own_files = 0
        self._is_spoiled = False
        self._added_seen = len(tree.added)
        self._make_folders(job)

    def side_files(self, job: Job, since: int) -> list[str]:
        return [
            item.path
            for item in overlay.read(self.layer)
            if item.status
            and not stat.S_ISDIR(item.status.st_mode)
            and item.path.startswith(("src/", "build/"))
        ]

    def assembler_list(self, job: Job) -> tuple[str, Path]:
        return f"{SCRATCH}/assembled.d", self.scratch / "assembled.d"

    def admits(self, job: Job, tree: Tree) -> bool:
        """An overlay may remember that a path was missing, so each new one must show through it."""
        self.tree, added = tree, tree.added[self._added_seen :]
        self._added_seen += len(added)
        try:
            top = f"{inside.root(self._resident.pid)}{job.root}" if self._resident else ""
        except OSError:
            return False
        if len(added) > _MOST_ADDED or not all(os.path.lexists(f"{top}/{path}") for path in added):
            return False
        own = [
            folder
            for folder in set(map(os.path.dirname, job.outputs))
            if not (self.written / folder).is_dir()
        ]
        return self._does("mkdir -p", own) and self._does("touch -c", own)

    def run(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        stop: threading.Event,
        gauge: Callable[[int], None],
    ) -> Finished:
        """Nothing of the command still runs afterwards, but for sccache's server."""
        if not self._resident:
            self._resident = Resident(self._launch(SHELL), self._setting.running)
            if (started := self._resident.run([":"], stop=stop)).status:
                self._end()
                return started
            self._own_files = inside.own_files(self._resident.pid, _SERVER)
        with contextlib.ExitStack() as ending:
            ending.callback(self._end)
            finished = self._resident.run(argv, variables, stop, gauge)
            if not (finished.status or stop.is_set() or self._has_strays(self._resident)):
                ending.pop_all()
        return finished

    def clear(self) -> bool:
        """Takes away what the job wrote. Returns whether the sandbox is then as a new one would be."""
        resident, entries = self._resident, self.tree.entries or {}
        if not resident or self._is_spoiled or inside.own_files(resident.pid, _SERVER) != self._own_files:
            return False
        items = list(overlay.read(self.layer))
        files = [item.path for item in items if item.status and not stat.S_ISDIR(item.status.st_mode)]
        folders = [item for item in items if item.status and entries.get(item.path) == FOLDER]
        if len(files) + len(folders) != len(items) or not entries.keys().isdisjoint(files):
            return False
        if len(items) > _MOST_PATHS or resident.memory() > _MOST_IDLE_BYTES:
            return False
        for name in os.listdir(self.scratch):
            remove(self.scratch / name)
        return self._does("rm -f", files)

    def close(self) -> None:
        self._end()
        super().close()

    def _does(self, command: str, paths: Sequence[str]) -> bool:
        """A mounted overlay may be changed only from inside."""
        argv = [
            "command",
            "-p",
            *command.split(),
            *(f"{self._setting.sandbox.root}/{path}" for path in paths),
        ]
        return bool(
            self._resident and self._resident.is_up and not (paths and self._resident.run(argv).status)
        )

    def _has_strays(self, resident: Resident) -> bool:
        names = inside.programs(resident.pid)
        return len(names) - (self._setting.sccache.name in names) > _SHELLS

    def _end(self) -> None:
        if self._resident:
            self._resident.close()
        self._resident, self._is_spoiled = None, True


def _is_new_file(path: str, since: int) -> bool:
    """Not by way of a symlink, which may lead out of the tree."""
    folder = os.path.dirname(path)
    if not os.path.lexists(path) or os.path.realpath(folder) != folder:
        return False
    status = os.lstat(path)
    return not stat.S_ISDIR(status.st_mode) and status.st_ctime_ns > since - _CLOCK_SLACK
