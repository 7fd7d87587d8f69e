"""Keeps a worker's jobs within its slots and memory, whatever the coordinator expected of them."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import psutil

from orchestrator.sandbox.container import Container

_NEARLY_FULL = 0.9
_MACHINE_SPARE = 0.03  # With less of its memory available, the kernel is about to kill.


@dataclass(eq=False)
class Holding:
    slots: int
    reserved: int
    stop: threading.Event
    build: str = ""
    now: int = 0
    peak: int = 0
    evicted: bool = False
    turn: threading.Event = field(default_factory=threading.Event)  # set when there may be room for it

    @property
    def memory(self) -> int:
        return max(self.reserved, self.now)


class Budget:
    def __init__(self, slots: int, memory: int, container: Container | None = None) -> None:
        self._container = container or Container()
        self._slots = slots
        self._memory = memory
        self._lock = threading.Lock()
        self._waiting: list[Holding] = []
        self._last_build = ""
        self._running: list[Holding] = []  # oldest first

    @contextlib.contextmanager
    def admitting(self, holding: Holding) -> Iterator[None]:
        """Waits for the job's turn and for room, or until it is stopped."""
        with self._lock:
            self._waiting.append(holding)
        while not self._admit(holding):
            holding.turn.wait(0.2)
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(holding)
                self._wake_first()

    def _admit(self, holding: Holding) -> bool:
        with self._lock:
            holding.turn.clear()
            if not (holding.stop.is_set() or (self._next() is holding and self._has_room(holding))):
                return False
            self._waiting.remove(holding)
            self._running.append(holding)
            self._last_build = holding.build
            self._wake_first()
            return True

    def _wake_first(self) -> None:
        if self._waiting:
            self._next().turn.set()

    def _next(self) -> Holding:
        """The oldest of the build that runs least here: a small one passes a large one's staged jobs."""
        running = Counter(each.build for each in self._running)
        return min(self._waiting, key=lambda each: (running[each.build], each.build == self._last_build))

    def gauge(self, holding: Holding, now: int) -> None:
        """Near the limit it stops the youngest job, which has least to lose. The last may use it all."""
        is_short, must_go = _machine_is_short(), self._container.lacks_room_for(now)
        with self._lock:
            holding.now, holding.peak = now, max(holding.peak, now)
            staying = [each for each in self._running if not each.stop.is_set()]
            used = sum(each.now for each in staying)
            if len(staying) > 1:
                is_settled = len(staying) == len(self._running)  # What a dying job frees is not yet free.
                over = used > self._memory * _NEARLY_FULL or (is_settled and is_short)
            else:
                over = used > self._memory
            if over or must_go:
                leaving = holding if must_go else staying[-1]
                leaving.evicted = True
                leaving.stop.set()

    def has_backlog(self) -> bool:
        """Whether more jobs wait than the next one for each slot."""
        return len(self._waiting) > self._slots + 1

    def in_use(self) -> tuple[int, int]:
        """Slots, and memory."""
        with self._lock:
            return sum(each.slots for each in self._running), sum(each.now for each in self._running)

    def _has_room(self, holding: Holding) -> bool:
        together = (*self._running, holding)
        return not self._running or (
            sum(each.slots for each in together) <= self._slots
            and sum(each.memory for each in together) <= self._memory
            and not _machine_is_short()
        )


def _machine_is_short() -> bool:
    machine = psutil.virtual_memory()
    return machine.available < min(machine.total * _MACHINE_SPARE, 1 << 30)
