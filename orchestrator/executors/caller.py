"""A running command, as the programs that it calls need to know it."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from orchestrator.action.reads import written_in_git
from orchestrator.executors.shims.program_server import ProgramCall
from orchestrator.sandbox.threads import in_thread
from orchestrator.sandbox.tracer import Trace, TraceReader
from orchestrator.workspace.caller_view import CallerView
from orchestrator.workspace.execution_root import ExecutionRoot


class Caller:
    def __init__(
        self, root: ExecutionRoot, layer: Path, trace: TraceReader, differing: Iterable[str], keeps_jobs: bool
    ) -> None:
        """It has started with the `differing` places unlike the workspace's."""
        self.scratch, self.scratch_seen_at = layer / "scratch", root.sandbox.scratch_of(layer)
        self.keeps_jobs = keeps_jobs  # Its make gets no more jobs than it asks for.
        self.got_unasked_jobs = False
        self._root = root
        self._trace = trace
        self._differing = differing
        self._view: CallerView | None = None
        self._lock = asyncio.Lock()
        self._updates = 0  # that have begun
        self._closing = contextlib.ExitStack()

    async def view(self, call: ProgramCall) -> CallerView | None:
        """It has all that the command has written by now, if that is known. Waiting calls share an update."""
        begun = self._updates
        async with self._lock:
            if not self._view or self._updates == begun:
                self._updates += 1
                try:
                    self._view = self._view or self._open(call)
                except OSError:  # The compiler has gone.
                    return None
                await self._view.update(await in_thread(self._trace.changes))
            return None if self._trace.is_partial else self._view

    async def follow(self, call: ProgramCall) -> Callable[[], Trace] | None:
        """The function gives the call's own trace, as of the last `view`."""
        async with self._lock:
            return self._trace.follow(call.pid, call.folder)

    def is_followed(self, call: ProgramCall) -> bool:
        """As part of another call."""
        return self._trace.is_followed(call.pid)

    async def may_have_changed_git(self) -> bool:
        """Its settings, or a repository among the sources."""

        def look() -> bool:
            trace, own = self._trace.so_far(), (f"{self._root.path}/src/", f"{self._root.path}/home/")
            settings = (path for path in trace.written if path.endswith(("/.gitconfig", "/git/config")))
            paths = map(self._root.files.resolve, (*written_in_git(trace), *settings))
            return trace.is_partial or any(path.startswith(own) for path in paths)

        async with self._lock:
            return await in_thread(look)

    def close(self) -> None:
        self._closing.close()

    def _open(self, call: ProgramCall) -> CallerView:
        """An overlay shows only in its own mount namespace."""
        root, disk = self._root, self._root.workspace.disk
        if root.sandbox.has_overlays:
            folder = os.open(f"{call.process}/root{root.path}", os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)
            self._closing.callback(os.close, folder)
            disk = f"/proc/self/fd/{folder}"
        view = CallerView(root.workspace, root.files, disk, self._differing)
        self._closing.callback(view.close)
        return view
