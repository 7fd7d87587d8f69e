"""The jobs that a worker has been told of. Each waits for its Celery message, and starts only once."""

import threading

from orchestrator.wire.jobs import Job

_OVERTAKING_SECONDS = 1  # A message may arrive just before its job. Any later, it will be sent again.
_REMEMBERED = 4096


class JobRegistry:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[str, Job] = {}
        self._started: dict[str, threading.Event] = {}
        self._known: dict[str, None] = {}  # the latest, so that a repeated message need not wait

    def started(self) -> list[str]:
        return list(self._started)

    def add(self, job: Job) -> None:
        with self._changed:
            self._waiting[job.id] = job
            self._known[job.id] = None
            if len(self._known) > _REMEMBERED:
                del self._known[next(iter(self._known))]
            self._changed.notify_all()

    def start(self, id: str) -> tuple[Job, threading.Event] | None:
        """The event is set when the job must stop."""
        with self._changed:
            self._changed.wait_for(lambda: id in self._known, _OVERTAKING_SECONDS)
            job = self._waiting.pop(id, None)
            return (job, self._started.setdefault(id, threading.Event())) if job else None

    def finish(self, id: str) -> None:
        with self._changed:
            del self._started[id]

    def stop(self, id: str) -> bool:
        """Whether it had not started, and now never will."""
        with self._changed:
            if id in self._started:
                self._started[id].set()
            return bool(self._waiting.pop(id, None))

    def stop_all(self) -> None:
        with self._changed:
            self._waiting.clear()
            for stop in self._started.values():
                stop.set()
