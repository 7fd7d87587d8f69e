"""Tells from a trace whether a make that Orch gave more jobs may have built something else than with one."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.sandbox.tracer import Act, Event

MAKES = ("make", "gmake")


@dataclass(eq=False)
class _Job:
    """One line of a recipe. Times count events."""

    pid: str
    within: "_Job | None"  # the line that called this job's make
    began: int
    ended: float = math.inf
    had_company: bool = False
    is_trusted: bool = False  # Only its make's failure counts.

    def is_within(self, other: "_Job") -> bool:
        return self is other or bool(self.within and self.within.is_within(other))

    def is_beside(self, other: "_Job") -> bool:
        return not (self.is_within(other) or other.is_within(self))


class MakeRaces:
    """A missing dependency shows as a file that two lines use at once, or one wants before it is made."""

    def __init__(self) -> None:
        self.found = ""  # the first sign of one, for people
        self._time = 0
        self._watched: dict[str, int] = {}  # by pid: how often jobs had met when it started
        self._meetings = 0
        self._makes: set[str] = set()
        self._jobs: dict[str, _Job] = {}  # by the pid of each of their processes
        self._running: set[_Job] = set()
        self._writers: dict[str, _Job] = {}
        self._appenders: dict[str, _Job] = {}
        # Since the last write, by path. A folder's listing ends in a slash, and a search is a base name.
        self._lookers: dict[str, set[_Job]] = defaultdict(set)

    @property
    def is_watching(self) -> bool:
        return bool(self._watched)

    def watch(self, pid: str, is_generated: bool = False) -> None:
        """A generated makefile is made to run in parallel, and its tools share folders safely."""
        self._watched[pid] = self._meetings
        self._makes.add(pid)
        self._jobs[pid] = _Job(pid, self._jobs.get(pid), self._time, is_trusted=is_generated)

    def compiled(self, pid: str, paths: Iterable[str], names: Iterable[str]) -> None:
        """For a compile that ran elsewhere: the files that it read, and the names that it searched for."""
        if (job := self._jobs.get(pid)) and not job.is_trusted:
            for subject in (*map(posixpath.normpath, paths), *names):
                self._look(job, subject)

    def take(self, events: Iterable[Event]) -> None:
        for act, pid, subject in events if self._watched else ():
            self._time += 1
            job = self._jobs.get(pid)
            if act is Act.FORK:
                self._fork(pid, job, subject)
            elif act is Act.EXIT:
                self._exit(pid, job, subject)
            elif act is Act.EXEC and job and posixpath.basename(subject) in MAKES:
                self._makes.add(pid)
            elif (
                job
                and not job.is_trusted
                and pid not in self._makes
                and not subject.startswith(("/dev/", "/proc/"))
            ):
                path = posixpath.normpath(subject)
                if act in (Act.WRITE, Act.APPEND):
                    self._write(job, path, act)
                elif act is not Act.ALTER:
                    self._look(job, f"{path}/" if act is Act.LIST else path)

    def _fork(self, pid: str, job: _Job | None, child: str) -> None:
        if pid in self._makes:
            job = _Job(child, job, self._time, is_trusted=bool(job and job.is_trusted))
            for other in filter(job.is_beside, self._running):
                job.had_company = other.had_company = True
                self._meetings += 1
            self._running.add(job)
        if job:
            self._jobs[child] = job

    def _exit(self, pid: str, job: _Job | None, failure: str) -> None:
        if failure and self._watched.get(pid, self._meetings) < self._meetings:
            self.found = self.found or "it failed"
        self._makes.discard(pid)
        self._jobs.pop(pid, None)
        if job and job.pid == pid:
            job.ended = self._time
            self._running.discard(job)

    def _look(self, job: _Job, subject: str) -> None:
        if (writer := self._writers.get(subject)) and writer.ended > job.began and writer.is_beside(job):
            self._note(subject)
        if not subject.startswith(("/usr/", "/lib", "/etc/", "/bin/")):
            self._lookers[subject].add(job)

    def _write(self, job: _Job, path: str, act: Act) -> None:
        folder, name = posixpath.split(path)
        users = self._lookers.pop(path, set())
        if writer := self._writers.get(path):
            rivals = [other for other in (*users, writer) if other.ended > job.began]
        else:
            users = users.union(self._lookers.get(f"{folder}/", ()), self._lookers.get(name, ()))
            rivals = [other for other in users if other.had_company]
        if act is Act.APPEND and (job.had_company or (writer and writer.had_company)):
            rivals.append(self._appenders.setdefault(path, job))
        if any(map(job.is_beside, rivals)):
            self._note(path)
        self._writers[path] = job

    def _note(self, path: str) -> None:
        self.found = self.found or f"its rules do not order the uses of {path}"
