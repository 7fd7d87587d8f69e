"""One process tree: its output, its time, and its certain end."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from orchestrator.sandbox import affinity, memory

OUTPUT_BYTES = 256 << 10
LEFT_OUT = " bytes of output left out]\n"
POLL_SECONDS = 0.05
SAMPLE_SECONDS = 0.09


@dataclass(frozen=True)
class Launch:
    """A command whose first process is bubblewrap or the reaper, so that nothing outlives it."""

    argv: Sequence[str]
    variables: Mapping[str, str]
    folder: str | None = None
    in_namespace: bool = False
    clock: Callable[[], float] = time.monotonic  # It may stand still while the command waits for Orch.
    gauge: Callable[[int], None] = lambda _: None  # is told its memory, ten times a second
    is_too_large: Callable[[int], bool] = lambda _: False  # With that memory, it is killed.
    cores: Collection[int] = ()  # If given, it is held to one of them while that is enough.
    listener: Callable[[bytes], None] = lambda _: None  # is told its output, as it comes


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    seconds: float
    timed_out: bool = False
    waited: float = 0.0  # beyond `seconds`
    peak: int = 0  # the most memory that it was seen to hold
    was_too_large: bool = False

    @property
    def reason(self) -> str:
        if self.timed_out:
            return f"timed out after {self.seconds:.0f} s"
        if self.was_too_large:
            return "stopped, since its container was about to run out of memory"
        if self.status - 128 in list(signal.Signals):
            return f"exit status {self.status}, {signal.Signals(self.status - 128).name}"
        return f"exit status {self.status}"


def under_reaper(argv: Sequence[str], rules: Sequence[str] = ()) -> list[str]:
    """With `rules`, Landlock confines it."""
    script = str(Path(__file__).with_name("reaper.py"))
    return [sys.executable, "-I", "-S", script, str(os.getpid()), *rules, "--", *argv]


def start(launch: Launch, stdin: int) -> subprocess.Popen[bytes]:
    with contextlib.ExitStack() as stack:
        if launch.cores:  # A child takes over its thread's cores.
            stack.callback(os.sched_setaffinity, 0, launch.cores)
            os.sched_setaffinity(0, [affinity.core_of("thread-self")])
        return subprocess.Popen(
            launch.argv,
            env=launch.variables,
            cwd=launch.folder,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


def status_of(process: subprocess.Popen[bytes]) -> int:
    """As a shell would give it."""
    return status if (status := process.wait()) >= 0 else 128 - status


def run(launch: Launch, stop: threading.Event | None = None, timeout: float = float("inf")) -> Finished:
    """Returns once every process of the tree is gone. Setting `stop` kills them."""
    began, started = time.monotonic(), launch.clock()
    output, peak, sampled = CappedOutput(), 0, began
    timed_out = ending = is_too_large = False
    with start(launch, subprocess.DEVNULL) as process:
        assert process.stdout
        pipe = select.poll()
        pipe.register(process.stdout, select.POLLIN)
        one_core = affinity.OneCore(process.pid, launch.cores) if launch.cores else None
        while True:
            if pipe.poll(POLL_SECONDS * 1000):
                if not (chunk := os.read(process.stdout.fileno(), 1 << 16)):
                    break
                output.add(chunk)
                launch.listener(chunk)
            if one_core:
                one_core.tend()
            if time.monotonic() - sampled > SAMPLE_SECONDS:
                held = memory.of_tree(process.pid, launch.in_namespace)
                peak, sampled = max(peak, held), time.monotonic()
                launch.gauge(held)
                is_too_large = is_too_large or launch.is_too_large(held)
            timed_out |= not ending and launch.clock() - started > timeout
            if ending := ending or timed_out or is_too_large or bool(stop and stop.is_set()):
                kill(process, launch.in_namespace)
    status, seconds = status_of(process), launch.clock() - started
    waited, has_failed = time.monotonic() - began - seconds, status != 0
    return Finished(
        status, output.text(), seconds, timed_out and has_failed, waited, peak, is_too_large and has_failed
    )


def kill(process: subprocess.Popen[bytes], in_namespace: bool) -> None:
    """Call it until the process has ended: the sandbox may still be starting."""
    if not in_namespace:
        process.terminate()
        return
    # Killing the namespace's first process, not bubblewrap, makes bubblewrap wait until all are dead.
    with contextlib.suppress(psutil.NoSuchProcess):
        for first in psutil.Process(process.pid).children():
            first.kill()


class CappedOutput:
    """Keeps the start, where the first error is, and the end, where the last words are."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - OUTPUT_BYTES) > 0:
            del self._kept[OUTPUT_BYTES // 2 : OUTPUT_BYTES // 2 + excess]
            self._dropped += excess

    def text(self) -> str:
        note = f"\n[orch: {self._dropped:,}{LEFT_OUT}".encode() if self._dropped else b""
        return (self._kept[: OUTPUT_BYTES // 2] + note + self._kept[OUTPUT_BYTES // 2 :]).decode(
            errors="replace"
        )
