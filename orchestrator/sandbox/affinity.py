"""Keeps a command on one core with its tracer, for as long as it has use for no more.

The two wake each other twice for each traced call. Waking an idle core takes far longer than the call, above
all in a virtual machine.
"""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

_MOST_CORES = 64  # strace writes their mask into the command's buffer, which may hold no more.
_LOOK_SECONDS = 0.04
_REST = 100  # times what a look took, before the next
_CROWDED = 0.35  # threads that wait for the core, on average
_SERIAL = 1.3  # threads that run or wait
_WAKINGS = 2000  # a second; with fewer there is nothing to gain


class _Use(NamedTuple):
    """A thread's `schedstat`."""

    ran: int = 0  # nanoseconds
    waited: int = 0
    wakings: int = 0


def usable_cores() -> frozenset[int]:
    """Those of this process, if a command can be held to one of them and let go again. Else none."""
    with suppress(OSError):
        cores = frozenset(os.sched_getaffinity(0))
        _read("/proc/thread-self/children")
        if _use_of("thread-self").wakings and len(cores) > 1 and max(cores) < _MOST_CORES:
            os.sched_setaffinity(0, cores)
            return cores
    return frozenset()


def core_of(thread: str) -> int:
    """Where it last ran."""
    return int(_read(f"/proc/{thread}/stat").rpartition(b")")[2].split()[36])


class OneCore:
    """For a process tree that has started on one of `cores`."""

    def __init__(self, pid: int, cores: Collection[int]) -> None:
        self._pid = pid
        self._cores = cores
        self._is_held = True
        self._uses: dict[int, _Use] = {}
        self._looked = time.monotonic()
        self._due = self._looked + _LOOK_SECONDS

    def tend(self) -> None:
        """Lets the tree go once its threads wait for their core, and holds it again once it is serial."""
        if (now := time.monotonic()) < self._due:
            return
        began, before, seconds = time.thread_time(), self._uses, now - self._looked
        self._uses, self._looked = dict(_threads_below(self._pid)), now
        since = {
            thread: _Use(*map(int.__sub__, use, before.get(thread, _Use())))
            for thread, use in self._uses.items()
        }
        ran, waited, wakings = (sum(column) / seconds for column in zip(_Use(), *since.values(), strict=True))
        if not self._is_held and wakings > _WAKINGS and (ran + waited) / 1e9 < _SERIAL:
            with suppress(OSError):
                self._move([core_of(str(max(since, key=since.__getitem__)))])
                self._is_held = True
        elif not self._is_held or waited / 1e9 > _CROWDED:  # The last look may have missed a new thread.
            self._move(self._cores)
            self._is_held = False
        self._due = now + max(_LOOK_SECONDS, 0 if self._is_held else _REST * (time.thread_time() - began))

    def _move(self, cores: Collection[int]) -> None:
        for thread in self._uses:
            with suppress(OSError):
                os.sched_setaffinity(thread, cores)


def _threads_below(pid: int) -> Iterator[tuple[int, _Use]]:
    pending = [pid]
    while pending:
        threads = []
        with suppress(OSError):
            threads = os.listdir(f"/proc/{(process := pending.pop())}/task")
        for thread in threads:
            with suppress(OSError):
                pending += map(int, _read(f"/proc/{process}/task/{thread}/children").split())
                yield int(thread), _use_of(f"{process}/task/{thread}")


def _use_of(thread: str) -> _Use:
    return _Use(*map(int, _read(f"/proc/{thread}/schedstat").split()))


def _read(path: str) -> bytes:
    with open(path, "rb", 0) as file:
        return file.read()
