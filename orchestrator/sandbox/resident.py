"""A sandbox that stays up, in which a shell runs one command after another."""

import contextlib
import os
import re
import secrets
import select
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from orchestrator.sandbox import inside, memory, process
from orchestrator.sandbox.process import Finished, Launch

SHELL = ("/bin/sh", "-s")
_MARK_BYTES = 64
_WATCHED_CLOSELY = 8  # commands at once. More share that many looks, or looking would take a whole core.


class Resident:
    """`launch` must run `SHELL` in a namespace. The sandbox ends with the thread that made it."""

    def __init__(self, launch: Launch, running: set["Resident"]) -> None:
        """`running` has the sandboxes of this worker that are at work."""
        self._running = running
        self._mark = secrets.token_hex(16)
        self._end = re.compile(rb"%b (\d+)\n" % self._mark.encode())
        self._process = process.start(launch, subprocess.PIPE)
        self.pid = self._process.pid

    @property
    def is_up(self) -> bool:
        return self._process.poll() is None

    def run(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str] | None = None,
        stop: threading.Event | None = None,
        gauge: Callable[[int], None] = lambda _: None,
    ) -> Finished:
        """What the command left running still runs. Setting `stop` ends the whole sandbox."""
        shell, output, tail = self._process, process.CappedOutput(), b""
        assert shell.stdin
        assert shell.stdout
        began = sampled = time.monotonic()
        settings = "".join(f"{name}={shlex.quote(value)} " for name, value in (variables or {}).items())
        with contextlib.suppress(BrokenPipeError):  # Its output will say why.
            line = f'set -- {shlex.join(argv)}; {settings}"$@" </dev/null; echo {self._mark} $?\n'
            shell.stdin.write(os.fsencode(line))
            shell.stdin.flush()
        pipe = select.poll()
        pipe.register(shell.stdout, select.POLLIN)
        self._running.add(self)
        while not (end := self._end.search(tail)):
            stretch = max(1, len(self._running) / _WATCHED_CLOSELY)
            output.add(tail[:-_MARK_BYTES])
            tail = tail[-_MARK_BYTES:]
            if pipe.poll(process.POLL_SECONDS * stretch * 1000):
                if not (chunk := os.read(shell.stdout.fileno(), 1 << 16)):
                    break
                tail += chunk
            if time.monotonic() - sampled > process.SAMPLE_SECONDS * stretch:
                gauge(self.memory())
                sampled = time.monotonic()
            if stop and stop.is_set():
                process.kill(shell, in_namespace=True)
        self._running.discard(self)
        output.add(tail[: end.start()] if end else tail)
        status = int(end[1]) if end else process.status_of(shell) or 1
        return Finished(status, output.text(), time.monotonic() - began)

    def memory(self) -> int:
        """Its /tmp counts too."""
        total = memory.of_tree(self.pid, in_namespace=True)
        with contextlib.suppress(OSError):
            total += inside.own_bytes(self.pid)
        return total

    def close(self) -> None:
        """Returns once every process in it is gone."""
        with contextlib.suppress(BrokenPipeError), self._process as shell:
            if self.is_up:
                process.kill(shell, in_namespace=True)
