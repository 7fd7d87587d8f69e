"""A job that runs a command on one of this machine's devices, which no other job has meanwhile."""

import os
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.sandbox import process
from orchestrator.sandbox.sandbox import Mounts, Sandbox
from orchestrator.wire.jobs import Job, JobResult
from workers.tree import Tree

_NODES = ("nvidia*", "dxg")


class Device(NamedTuple):
    variables: dict[str, str]
    nodes: list[Path]


class Devices:
    def __init__(self, count: int, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._free: queue.Queue[str] = queue.Queue()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        for name in visible.split(",")[:count]:
            self._free.put(name.strip())

    @contextmanager
    def one(self) -> Iterator[Device]:
        name = self._free.get()
        try:
            nodes = [path for pattern in _NODES for path in Path("/dev").glob(pattern)]
            yield Device({"CUDA_VISIBLE_DEVICES": name}, nodes)
        finally:
            self._free.put(name)

    def run(self, job: Job, tree: Tree, stop: threading.Event) -> JobResult:
        if lacking := next((path for path in job.tools if not os.path.exists(path)), ""):
            return JobResult(job.id, differs=f"it has no {lacking}")
        with self.one() as device:
            variables = job.environment.variables | device.variables
            launch = replace(self._sandbox, root=job.root).launch(
                job.argv,
                replace(job.environment, variables=variables),
                tree.folder if self._sandbox.has_overlays else Path(job.root),
                job.folder,
                Mounts(shipped=tree.shipped, devices=device.nodes),
            )
            finished = process.run(launch, stop, job.device_seconds)
        if stop.is_set():
            return JobResult(job.id, fault="the job was aborted")
        return JobResult(job.id, "", finished.status, finished.output, seconds=finished.seconds)
