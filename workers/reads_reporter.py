"""Describes what a compile read, so that the coordinator can check it against its own files."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

from orchestrator.action.observations import Contents, checksums_of, digest_of
from orchestrator.action.reads import to_compare
from orchestrator.compilers.lexical import Marks, Scanner
from orchestrator.sandbox.files import Files
from orchestrator.store.read_sets import PathGroup, ReadSet
from orchestrator.wire.jobs import Job, JobResult
from workers.system_headers import SystemHeaders

_RECENT_GROUPS = 1024


class ReadsReporter:
    """One serves all of a worker's jobs, which share most of their headers."""

    def __init__(self) -> None:
        self._scanner = Scanner()
        self._system_headers = SystemHeaders(self._scanner)
        self._group = lru_cache(maxsize=_RECENT_GROUPS)(PathGroup)
        self._contents = lru_cache(maxsize=_RECENT_GROUPS)(Contents)
        # Work on thousands of headers holds the interpreter. In many threads it would starve all others.
        self.one_at_a_time = threading.Lock()

    def marks(self, files: Files, paths: Sequence[str]) -> list[Marks]:
        return self._scanner.marks_of_all(files, paths, files.digests(paths))

    def report(
        self, job: Job, files: Files, depfile: Sequence[str], traced: Collection[str], result: JobResult
    ) -> JobResult:
        digest_at = dict(zip(depfile, files.digests(depfile), strict=True)).__getitem__
        groups = ReadSet.of(depfile, self._group).groups
        contents = [self._contents(group, tuple(map(digest_at, group.paths))) for group in groups]
        if job.system_folders:
            found = self._system_headers.of(files, contents, digest_at, job.system_folders)
            result = replace(result, system_headers=found)
        contents += (
            to_compare(files, each, job.environment.mounts) for each in ReadSet.of(sorted(traced)).groups
        )
        return replace(
            result,
            groups=tuple(each.group.digest for each in contents),
            packed_groups=tuple(each.group.packed for each in contents),
            contents=digest_of(contents),
            checksums=checksums_of(contents),
        )
