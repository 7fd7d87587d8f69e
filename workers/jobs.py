"""Takes a job from its id to its reported result."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import grpc

from orchestrator.execute import overlay
from orchestrator.execute.sandbox import Sandbox
from orchestrator.store.blobs import BlobStore
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import empty_folder
from orchestrator.wire.jobs import Job, JobResult
from workers.compile import Compile, Tree
from workers.mirror import Mirror
from workers.sccache import Sccache
from workers.uplink import Uplink

_log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, folder: Path, coordinator: str, sandbox: Sandbox, sccache: Sccache) -> None:
        self._blobs = BlobStore(folder / "blobs")
        self.uplink = Uplink(coordinator, self._blobs)
        self._mirror_folder = folder / "mirrors"
        self._scratch = folder / "scratch"
        # Blobs outlast a restart. Mirrors are remade from them, since a crash may have left one half updated.
        empty_folder(self._mirror_folder)
        empty_folder(self._scratch)
        self._sandbox = sandbox
        self._sccache = sccache
        self._mirrors: dict[str, Mirror] = {}
        self._stops: dict[str, threading.Event] = {}

    def perform(self, id: str) -> None:
        stop = threading.Event()
        if self._stops.setdefault(id, stop) is not stop:
            return
        try:
            if job := self.uplink.claim(id):
                with contextlib.ExitStack() as cleanup:  # The next job need not wait for the cleaning.
                    self.uplink.report(self._result(job, stop, cleanup))
        except grpc.RpcError as error:
            _log.warning("job %s lost the coordinator: %s", id, error.details())
        finally:
            del self._stops[id]

    def abort(self, id: str) -> None:
        if stop := self._stops.get(id):
            stop.set()

    def abort_all(self) -> None:
        for id in list(self._stops):
            self.abort(id)

    def _result(self, job: Job, stop: threading.Event, cleanup: contextlib.ExitStack) -> JobResult:
        try:
            layer = cleanup.enter_context(overlay.temporary(self._scratch))
            with self._tree(job) as (tree, position):
                result, blobs = Compile(job, tree, layer, self._sandbox, stop).run(self._sccache)
                if stop.is_set():
                    return JobResult(job.id, fault="the job was aborted")
                if blobs:
                    self.uplink.send(blobs)
            return replace(result, position=position)
        except grpc.RpcError as error:
            return JobResult(job.id, fault=(error.details() or "a call failed").splitlines()[0])
        except Exception as error:
            _log.exception("job %s failed", job.id)
            return JobResult(job.id, fault=str(error))

    @contextlib.contextmanager
    def _tree(self, job: Job) -> Iterator[tuple[Tree, int]]:
        if not self._sandbox.bwrap:
            yield Tree(Path(job.root), None), job.needs.position
            return
        name = job.needs.workspace
        folder = self._mirror_folder / digest_text(name)[:16]
        mirror = self._mirrors.setdefault(
            name, Mirror(name, folder, self._blobs, self.uplink.follow, self.uplink.fetch)
        )
        with mirror.view(job.needs) as (view, position):
            yield Tree(view.folder, view.entries), position
