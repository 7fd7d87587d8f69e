"""Lends each job a sandbox: one that a like job has left, or a new one."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from orchestrator.sandbox.resident import Resident
from orchestrator.sandbox.sandbox import Mounts, Sandbox
from orchestrator.wire.jobs import Job
from workers.fixed_tree import FixedTree
from workers.job_sandbox import JobSandbox, PlainFolder, ResidentSandbox, Setting
from workers.tree import Tree

_IDLE_SECONDS = 1


class SandboxPool:
    def __init__(
        self,
        folder: Path,
        sandbox: Sandbox,
        sccache: Path,
        store: Path,
        slots: int,
        fixed_tree: FixedTree | None = None,
    ) -> None:
        self._fixed_tree = fixed_tree
        self._folder = folder
        self._sandbox = sandbox
        self._sccache = sccache
        self._kind = ResidentSandbox if sandbox.has_overlays else PlainFolder
        self._running: set[Resident] = set()
        self._store = store
        self._most_free = 2 * slots  # A slot's next job starts while the last one's outputs are read.
        self._free: list[tuple[object, JobSandbox]] = []  # with what each fits, oldest first
        self._lent = 0
        self._used = 0.0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def lend(self, job: Job, tree: Tree) -> Iterator[JobSandbox]:
        setting = self._setting(job)
        fit = _fit(setting, job, tree) if self._sandbox.has_overlays else None
        with contextlib.ExitStack() as stack:
            stack.callback(self._count, -1)
            self._count(1)
            if (sandbox := self._take(fit)) and not sandbox.admits(job, tree):
                sandbox.close()
                sandbox = None
            sandbox = sandbox or self._kind(setting, job, tree, self._folder)
            stack.callback(self._take_back, fit, sandbox)
            yield sandbox

    def close_if_idle(self) -> None:
        if not self._lent and time.monotonic() - self._used > _IDLE_SECONDS:
            self.close()

    def close(self, keep: int = 0) -> None:
        with self._lock:
            surplus = [self._free.pop(0) for _ in range(len(self._free) - keep)]
        for _, sandbox in surplus:
            sandbox.close()

    def _count(self, change: int) -> None:
        with self._lock:
            self._lent, self._used = self._lent + change, time.monotonic()

    def _take(self, fit: object) -> JobSandbox | None:
        with self._lock:
            found = [place for place, (fits, _) in enumerate(self._free) if fits == fit]
            return self._free.pop(found[-1])[1] if found else None

    def _take_back(self, fit: object, sandbox: JobSandbox) -> None:
        is_clear = False
        with contextlib.suppress(OSError):
            is_clear = sandbox.clear()
        if is_clear:
            with self._lock:
                self._free.append((fit, sandbox))
            self.close(keep=self._most_free)
        else:
            sandbox.close()

    def _setting(self, job: Job) -> Setting:
        own = job.environment
        prefix = str(self._sccache.parent.parent) if job.cache_salt else "/"
        variables = {name: value for name, value in own.variables.items() if not name.startswith("SCCACHE_")}
        mounts = (*own.mounts, *([prefix] if prefix != "/" else []))
        mounts += self._sandbox.tracer.mounts if job.traced else ()
        environment = replace(own, variables=variables, mounts=mounts)
        sandbox, lasting = (
            replace(self._sandbox, root=job.root),
            (self._store, self._running, self._fixed_tree),
        )
        return Setting(sandbox, environment, job.folder, self._sccache, *lasting)


def _fit(setting: Setting, job: Job, tree: Tree) -> object:
    """All that a sandbox shows. A mount keeps its folder even when another takes that name."""
    launch = setting.sandbox.launch(
        (), setting.environment, tree.folder, job.folder, Mounts(shipped=tree.shipped)
    )
    mounted = [_identity(path) for option, path in pairwise(launch.argv) if option.startswith("--ro-bind")]
    return job.build, tree.edition, launch.argv, launch.variables, mounted


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
