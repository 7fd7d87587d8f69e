"""A sandbox on the coordinator for tests that share files and processes, as a fixture and its users do.

Each command has a trace of its own. Nothing that they write reaches the workspace, if there are overlays.
"""

import asyncio
import contextlib
import itertools
import json
import os
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

from orchestrator.action import reads
from orchestrator.action.lasting import why_unshared
from orchestrator.action.model import Action, Result, Status, Unshared, Volatile
from orchestrator.errors import ClusterError
from orchestrator.sandbox import overlay
from orchestrator.sandbox.process import CappedOutput
from orchestrator.sandbox.threads import in_thread, to_the_end
from orchestrator.sandbox.tracer import TraceReader
from orchestrator.store.folders import remove
from orchestrator.workspace.execution_root import ExecutionRoot

_MOST_READ = 256 << 20  # of a command's output


@dataclass(frozen=True)
class Ended:
    result: Result  # Its reads follow from `SharedSandbox.observed`.
    whole_output: bytes
    trace: TraceReader | None


class SharedSandbox:
    def __init__(self, root: ExecutionRoot, template: Action) -> None:
        """`template` has the environment and the mounts of every command."""
        self._root = root
        self.layer = overlay.create(root.workspace.scratch)
        argv = (os.path.realpath(sys.executable), "-I", "-S", f"{root.path}/bin/runner.py")
        self._launch = root.launch_action(replace(template, argv=argv, folder=root.path), self.layer)
        self._starting = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._listening: asyncio.Task[None] | None = None
        self._waiting: dict[int, asyncio.Future[list[float]]] = {}
        self._numbers = itertools.count()
        self._said = b""

    @property
    def variables(self) -> dict[str, str]:
        return dict(self._launch.variables)

    async def run(self, action: Action, timeout: float, is_traced: bool) -> Ended:
        """The action's variables are all that it gets. Only `close` ends it before its time."""
        process, number, sandbox = await self._started(), next(self._numbers), self._root.sandbox
        (folder := self.layer / "scratch" / str(number)).mkdir()
        seen_at, is_traced = (
            f"{sandbox.scratch_of(self.layer)}/{number}",
            is_traced and bool(sandbox.tracer.program),
        )
        order = {
            "id": number,
            "argv": sandbox.tracer.command(action.argv, seen_at) if is_traced else action.argv,
            "folder": action.folder,
            "variables": action.variables,
            "timeout": timeout,
            "output": f"{seen_at}/output",
        }
        answer, started = self._waiting.setdefault(number, asyncio.Future()), time.time_ns()
        assert process.stdin
        assert self._listening
        process.stdin.write(json.dumps(order).encode() + b"\n")
        either: list[asyncio.Future[Any]] = [answer, self._listening]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not (answer.done() or (folder / "output").exists()):
            raise ClusterError(f"the tests' sandbox has ended: {self._said.decode(errors='replace').strip()}")
        status, timed_out, seconds, peak = answer.result() if answer.done() else (-9, False, 0, 0)
        whole, shown = await in_thread(_read, folder / "output"), CappedOutput()
        shown.add(whole)
        result = Result(
            Status.FAILED if status else Status.SUCCEEDED,
            shown.text(),
            exit_status=int(status),
            timed_out=bool(timed_out),
            started=started,
            seconds=seconds,
            peak=int(peak),
        )
        return Ended(
            result, whole, TraceReader(folder, action.folder, reads.classifier()) if is_traced else None
        )

    def observed(self, ended: Ended) -> Result:
        """Once the sandbox has stopped, since a process may have stayed behind. Safe in a thread."""
        if not (trace := ended.trace and ended.trace.finish()) or trace.is_partial:
            return replace(ended.result, volatile=Volatile.UNDUMPABLE)
        has_counters = any(map(reads.is_counters, trace.written))
        unshared = Unshared.OUTSIDE if has_counters else why_unshared(trace, self._root.files, False, False)
        return replace(ended.result, observed=reads.of_trace(trace, self._root.files), unshared=unshared)

    async def stop(self) -> None:
        """Returns once every process in it is gone."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            await to_the_end(asyncio.ensure_future(self._process.wait()))

    async def close(self) -> None:
        try:
            await self.stop()
        finally:
            await in_thread(remove, self.layer)

    async def _started(self) -> asyncio.subprocess.Process:
        async with self._starting:
            if not self._process:
                await to_the_end(asyncio.ensure_future(self._start()))
        assert self._process
        return self._process

    async def _start(self) -> None:
        launch = self._launch
        self._process = await asyncio.create_subprocess_exec(
            *launch.argv,
            env=launch.variables,
            cwd=launch.folder,
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            start_new_session=True,
        )
        assert self._process.stdout
        self._listening = asyncio.create_task(self._listen(self._process.stdout))

    async def _listen(self, lines: asyncio.StreamReader) -> None:
        async for line in lines:
            self._said = self._said[-1000:] + line
            with contextlib.suppress(ValueError, KeyError, TypeError):
                number, *fields = json.loads(line)
                self._waiting.pop(number).set_result(fields)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MOST_READ)
