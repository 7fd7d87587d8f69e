"""The sandbox that a job runs in. It serves the next one too, if this one has left nothing in it."""

import contextlib
import os
import secrets
import stat
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.sandbox import inside, overlay, process
from orchestrator.sandbox.bubblewrap import ROOT, Sandbox, prefixes
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.process import Finished, Launch
from orchestrator.sandbox.resident import SHELL, Resident
from orchestrator.store.folders import remove
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.wire.jobs import Job
from orchestrator.wire.messages import Environment

_SCRATCH, _STORE, _SERVER = "/run/orch", "/run/cache.sock", "/tmp/sccache.sock"
_SHELLS = 2
_MOST_PATHS = 100  # in its layer, which each job walks
_MOST_ADDED = 2000  # A new sandbox is quicker than a look at more.
_MOST_IDLE_BYTES = 64 << 20  # A server keeps some of what a large source took.


@dataclass(frozen=True)
class Tree:
    """The files that a job runs on: a mirror's view or, with no sandbox, the workspace itself."""

    folder: Path
    entries: Mapping[str, Entry] | None
    shipped: Mapping[str, Path]  # folders from outside the tree, by the path that the job sees
    edition: int = 0
    added: Sequence[str] = ()  # to this edition so far

    def files(self, job: Job, hidden: Sequence[str]) -> Files:
        mounted = {os.path.realpath(path): folder for path, folder in self.shipped.items()}
        mounted |= {**prefixes(job.environment), **self.shipped}
        return Files(job.root, self.folder, self.entries, mounted, hidden)


@dataclass(frozen=True)
class Setting:
    """What a sandbox is made for."""

    sandbox: Sandbox
    environment: Environment
    folder: str
    sccache: Path
    store: Path


class JobSandbox:
    def __init__(self, setting: Setting, job: Job, tree: Tree, parent: Path) -> None:
        self.name = secrets.token_hex(16)
        self.tree = tree
        self.layer = overlay.create(parent)
        self.scratch = self.layer / "scratch"
        self.is_sandboxed = bool(setting.sandbox.bwrap)
        self.written = self.layer / "upper" if self.is_sandboxed else tree.folder
        # As commands see them. A socket's path must be short.
        bare = (str(self.scratch), str(setting.store), str(setting.store.with_name(self.name[:12])))
        self.seen_scratch, self.store, self.server = (
            (_SCRATCH, _STORE, _SERVER) if self.is_sandboxed else bare
        )
        self._setting = setting
        self._resident: Resident | None = None
        self._own_files = 0
        self._is_spoiled = False
        self._added_seen = len(tree.added)
        for path in job.outputs:
            (self.written / path).parent.mkdir(parents=True, exist_ok=True)

    def admits(self, job: Job, tree: Tree) -> bool:
        """An overlay may remember that a path was missing, so each new one must show through it."""
        self.tree, added = tree, tree.added[self._added_seen :]
        self._added_seen += len(added)
        try:
            top = f"{inside.root(self._resident.pid)}{ROOT}" if self._resident else ""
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
        if not self.is_sandboxed:
            launch = self._launch(argv)
            finished = process.run(
                replace(launch, variables={**launch.variables, **variables}, gauge=gauge), stop
            )
            remove(self.server)
            return finished
        if not self._resident:
            self._resident = Resident(self._launch(SHELL))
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
        remove(self.layer)

    def _does(self, command: str, paths: Sequence[str]) -> bool:
        """A mounted overlay may be changed only from inside."""
        argv = ["command", "-p", *command.split(), *(f"{ROOT}/{path}" for path in paths)]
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

    def _launch(self, argv: Sequence[str]) -> Launch:
        setting = self._setting
        return setting.sandbox.launch(
            argv,
            setting.environment,
            self.tree.folder,
            setting.folder,
            overlay=self.layer,
            shared={_SCRATCH: self.scratch, _STORE: setting.store},
            shipped=self.tree.shipped,
        )
