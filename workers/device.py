"""A job that runs a command on one of this machine's devices, which no other job has meanwhile."""

import os
import queue
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from orchestrator.sandbox import process
from orchestrator.sandbox.sandbox import FOLDERS, Mounts, Sandbox
from orchestrator.wire.jobs import Job, JobResult

_NODES = ("nvidia*", "dxg")


class Devices:
    def __init__(self, count: int, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._free: queue.Queue[str] = queue.Queue()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        for name in visible.split(",")[:count]:
            self._free.put(name.strip())

    def run(self, job: Job, shipped: Mapping[str, Path], layer: Path, stop: threading.Event) -> JobResult:
        if lacking := next((path for path in job.tools if not os.path.exists(path)), ""):
            return JobResult(job.id, differs=f"it has no {lacking}")
        for name in FOLDERS:
            (layer / "root" / name).mkdir(parents=True)
        device = self._free.get()
        try:
            variables = {**job.environment.variables, "CUDA_VISIBLE_DEVICES": device}
            launch = self._sandbox.launch(
                job.argv,
                replace(job.environment, variables=variables),
                layer / "root" if self._sandbox.has_overlays else Path(job.root),
                job.folder,
                Mounts(
                    shipped=shipped,
                    devices=[path for pattern in _NODES for path in Path("/dev").glob(pattern)],
                ),
            )
            finished = process.run(launch, stop, job.device_seconds)
        finally:
            self._free.put(device)
        if stop.is_set():
            return JobResult(job.id, fault="the job was aborted")
        return JobResult(job.id, "", finished.status, finished.output, seconds=finished.seconds)
