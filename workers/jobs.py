"""Takes a job from its id to its reported result."""

import contextlib
import json
import logging
import os
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import grpc

from orchestrator.host import resources
from orchestrator.sandbox import overlay
from orchestrator.sandbox.files import DigestCache, Files
from orchestrator.sandbox.sandbox import FOLDERS, Sandbox
from orchestrator.store.blobs import BlobStore
from orchestrator.store.folders import empty_folder
from orchestrator.store.space import is_full
from orchestrator.store.tree import FOLDER, Kind
from orchestrator.wire.jobs import (
    EVICTED,
    OUTSIDE,
    Figures,
    FileState,
    Job,
    JobResult,
    JournalPosition,
    WorkerSettings,
)
from workers.budget import Budget, Holding
from workers.command import Command
from workers.compile import Compile
from workers.coordinator_client import CoordinatorClient, Enclosure
from workers.device import Devices
from workers.fixed_tree import CannotPlaceError, FixedTree
from workers.job_registry import JobRegistry
from workers.local_cache import LocalCache
from workers.outbox import Outbox
from workers.reads_reporter import ReadsReporter
from workers.sandbox_pool import SandboxPool
from workers.sccache import Sccache
from workers.tree import Tree

_ABORTED = "the job was aborted"
_log = logging.getLogger(__name__)


class Jobs:
    def __init__(
        self, settings: WorkerSettings, coordinator: CoordinatorClient, sandbox: Sandbox, sccache: Sccache
    ) -> None:
        folder = Path(settings.folder)
        self._blobs = BlobStore(folder / "blobs")
        self._coordinator = coordinator
        self._local_cache = LocalCache(
            folder / "mirrors", settings.disk, self._blobs, partial(coordinator.fetch, self._blobs)
        )
        self._scratch = folder / "scratch"
        empty_folder(self._scratch)
        self._sandbox = sandbox
        self._sccache = sccache
        self._shares_workspace = settings.shares_workspace
        self._fixed_tree = None if sandbox.has_overlays or settings.shares_workspace else FixedTree()
        self._digests, self._reporter = DigestCache(), ReadsReporter()
        self._sandbox_pool = SandboxPool(
            self._scratch,
            sandbox,
            sccache.program,
            sccache.front.socket,
            settings.worker.slots,
            self._fixed_tree,
        )
        self._budget = Budget(settings.worker.slots, settings.worker.memory, sandbox.container)
        self._devices = Devices(len(settings.worker.gpus), sandbox)
        self.registry = JobRegistry()
        self._outbox = Outbox(coordinator.report)
        self._tallying = threading.Lock()
        self._outcomes: Counter[str] = Counter()
        self._busy_seconds = 0.0

    def rest(self) -> None:
        self._sandbox_pool.close_if_idle()
        if self._fixed_tree:
            self._fixed_tree.rest()

    def close(self) -> None:
        self._sandbox_pool.close()
        if self._fixed_tree:
            self._fixed_tree.close()

    def figures(self) -> Figures:
        disk = shutil.disk_usage(self._scratch)
        with self._tallying:
            return Figures(
                *self._budget.in_use(),
                disk.used,
                disk.free,
                dict(self._outcomes),
                self._busy_seconds,
                *self._local_cache.progress(),
            )

    def perform(self, id: str) -> None:
        if not (started := self.registry.start(id)):
            return
        job, stop = started
        try:
            with contextlib.ExitStack() as cleanup:  # The next job need not wait for the cleaning.
                enclosures: list[Enclosure] = []
                result = self._result(job, stop, cleanup, enclosures.append)
                self._tally(job, result)
                if has_backlog := self._budget.has_backlog():  # Then no slot idles for want of a report.
                    cleanup.close()
                self._outbox.send(result, enclosures.pop() if enclosures else None, has_backlog)
            self._local_cache.trim()
        except grpc.RpcError as error:
            _log.warning("a job lost the coordinator: %s", error.code().name, extra={"job": id})
        finally:
            self.registry.finish(id)

    def abort(self, id: str) -> None:
        if self.registry.stop(id):
            self._outbox.send(JobResult(id, fault=_ABORTED))

    def _tally(self, job: Job, result: JobResult) -> None:
        with self._tallying:
            self._outcomes[result.outcome] += 1
            self._busy_seconds += result.seconds
        if why := result.fault or result.differs or (result.starved and f"{result.starved} for memory"):
            _log.warning("job dropped: %s", why, extra=_fields(job))
        else:
            _log.debug("job %s in %.1f s", result.outcome, result.seconds, extra=_fields(job))

    def _result(
        self,
        job: Job,
        stop: threading.Event,
        cleanup: contextlib.ExitStack,
        enclose: Callable[[Enclosure], None],
    ) -> JobResult:
        try:
            if job.device_seconds:
                layer = cleanup.enter_context(overlay.temporary(self._scratch))
                for name in FOLDERS:
                    (layer / "root" / name).mkdir(parents=True)
                with self._placed(job, Tree(layer / "root", {}, self._shipped(job, cleanup))) as tree:
                    return self._devices.run(job, tree, stop)
            with self._tree(job) as tree:
                files = tree.files(job, self._sandbox.hidden, self._digests)
                if differs := _difference(job, files):
                    return JobResult(job.id, differs=differs)
                holding = Holding(job.slots, job.memory, stop, job.build)
                if job.command:
                    layer = cleanup.enter_context(overlay.temporary(self._scratch))
                    return self._command(
                        job, Command(job, self._sandbox, tree, files, layer), holding, enclose
                    )
                # A staged job fetches inputs, and a finished one sends outputs, while another has the slot.
                with self._budget.admitting(holding):
                    sandbox = cleanup.enter_context(self._sandbox_pool.lend(job, tree))
                    compile = Compile(
                        job, sandbox, files, self._reporter, stop, partial(self._budget.gauge, holding)
                    )
                    if not stop.is_set():
                        compile.run(self._sccache)
                if holding.evicted:
                    return JobResult(job.id, peak=holding.peak, starved=EVICTED)
                if stop.is_set():
                    return JobResult(job.id, fault=_ABORTED)
                result, blobs = compile.result()
                enclose(self._coordinator.send(blobs))
            if not (result.fault or result.starved or compile.may_have_raced()):
                self._sccache.front.commit(compile.session)
            return replace(result, peak=holding.peak)
        except CannotPlaceError as error:
            return JobResult(job.id, differs=str(error))
        except grpc.RpcError as error:
            return JobResult(job.id, fault=(error.details() or "a call failed").splitlines()[0])
        except OSError as error:
            return JobResult(job.id, fault="its disk is full" if is_full(error) else str(error))
        except Exception as error:
            _log.exception("a job ended with an unexpected error", extra=_fields(job))
            return JobResult(job.id, fault=str(error))

    def _command(
        self, job: Job, command: Command, holding: Holding, enclose: Callable[[Enclosure], None]
    ) -> JobResult:
        assert job.command
        if job.command.on_device:
            self._local_cache.fetch([each.content for each in job.command.given if each.entry.is_file])
            command.give(self._blobs)
            with self._devices.one() as device:
                finished = command.run(holding.stop, lambda _: None, device)
        else:
            with self._budget.admitting(holding):
                finished = command.run(holding.stop, partial(self._budget.gauge, holding))
        if holding.evicted:
            return JobResult(job.id, peak=holding.peak, starved=EVICTED)
        if holding.stop.is_set():
            return JobResult(job.id, fault=_ABORTED)
        result, blobs = command.result(finished, self._hardware)
        enclose(self._coordinator.send(blobs))
        return replace(result, peak=holding.peak)

    @cached_property
    def _hardware(self) -> str:
        return resources.hardware()

    @contextlib.contextmanager
    def _tree(self, job: Job) -> Iterator[Tree]:
        if self._shares_workspace:
            yield Tree(Path(job.root), None, {})
            return
        with contextlib.ExitStack() as held:
            shipped = self._shipped(job, held)
            mirror = held.enter_context(
                self._local_cache.mirror(job.needs.workspace, self._coordinator.follow)
            )
            for data in job.enclosed:
                self._local_cache.put(data)
            view = held.enter_context(mirror.view(job.needs, job.news, job.news_after))
            for path in job.outside:
                if view.entries.get(OUTSIDE + path) == FOLDER:
                    shipped[path] = view.folder / (OUTSIDE + path)
            tree = Tree(view.folder, view.entries, shipped, view.edition, view.added)
            yield held.enter_context(self._placed(job, tree))

    @contextlib.contextmanager
    def _placed(self, job: Job, tree: Tree) -> Iterator[Tree]:
        with self._fixed_tree.turn(job, tree) if self._fixed_tree else contextlib.nullcontext():
            yield tree

    def _shipped(self, job: Job, held: contextlib.ExitStack) -> dict[str, Path]:
        shipped = {}
        for path, listing in job.folders.items():
            mirror = held.enter_context(self._local_cache.mirror(listing, self._read_listing))
            view = held.enter_context(mirror.view(JournalPosition(listing, listing, 0)))
            shipped[os.path.normpath(path)] = view.folder / "src"
        return shipped

    def _read_listing(self, at: JournalPosition) -> tuple[JournalPosition, list[FileState]]:
        """A folder from outside the tree is mirrored as a workspace that never changes."""
        self._local_cache.fetch([at.workspace])
        rows = json.loads(self._blobs.get(at.workspace))["files"]
        files = [FileState("src", Kind.FOLDER), *(FileState(f"src/{name}", *rest) for name, *rest in rows)]
        return replace(at, epoch=at.workspace), files


def _difference(job: Job, files: Files) -> str:
    """How this machine's compiler is not the coordinator's, if it is not."""
    for path, digest in sorted(job.tools.items()):
        if (own := files.digest(path)) != digest:
            if not digest:
                return f"it has {path}, which the coordinator lacks"
            return f"its {path} differs from the coordinator's" if own else f"it has no {path}"
    return ""


def _fields(job: Job) -> dict[str, str]:
    return {"build": job.build, "step": job.step, "job": job.id}
