"""Describes what a compile read, so that the coordinator can check it against its own files."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from orchestrator.action.observations import Contents, checksums_of, digest_of
from orchestrator.action.reads import to_compare
from orchestrator.compilers.lexical import Marks, Scanner
from orchestrator.sandbox.files import Files
from orchestrator.store.read_sets import PathGroup, ReadSet
from orchestrator.wire.jobs import Job, JobResult
from workers.system_headers import SystemHeaders
from workers.tree import Tree
from workers.unused_stamps import UnusedStamps

_RECENT_GROUPS = 4096


class Compiled(NamedTuple):
    """The files of a depfile."""

    contents: list[Contents]
    outside: list[str]  # the paths of those that are not in the workspace


class ReadsReporter:
    """One serves all of a worker's jobs, which share most of their headers."""

    def __init__(self) -> None:
        self._scanner = Scanner()
        self._system_headers = SystemHeaders(self._scanner)
        self.unused_stamps = UnusedStamps(self._scanner)
        self._group = lru_cache(maxsize=_RECENT_GROUPS)(PathGroup)
        self._contents = lru_cache(maxsize=_RECENT_GROUPS)(Contents)
        # The groups that lie wholly in a view, with its edition. No file changes within one.
        self._in_view: dict[PathGroup, tuple[object, Contents]] = {}
        # Work on thousands of headers holds the interpreter. In many threads it would starve all others.
        self.one_at_a_time = threading.Lock()

    def marks(self, files: Files, paths: Sequence[str]) -> list[Marks]:
        return self._scanner.marks_of_all(files, paths, files.digests(paths))

    def look_at(self, files: Files, tree: Tree, depfile: Sequence[str]) -> Compiled:
        compiled, edition = Compiled([], []), (tree.folder, tree.edition, files.root)
        if len(self._in_view) > _RECENT_GROUPS:
            self._in_view.clear()
        for group in ReadSet.of(depfile, self._group).groups:
            seen_in, contents = self._in_view.get(group, (None, None))
            if not contents or seen_in != edition:
                digests, places = files.digests(group.paths), files.places(group.paths)
                contents = self._contents(group, tuple(digests))
                compiled.outside.extend(
                    path for path, place in zip(group.paths, places, strict=True) if not place
                )
                if tree.entries is not None and all(digests) and all(places):
                    self._in_view[group] = (edition, contents)
            compiled.contents.append(contents)
        return compiled

    def report(
        self, job: Job, files: Files, compiled: Compiled, traced: Collection[str], result: JobResult
    ) -> JobResult:
        if job.system_folders:
            found = self._system_headers.of(files, compiled.contents, job.system_folders)
            result = replace(result, system_headers=found)
        contents = compiled.contents + [
            to_compare(files, each, job.environment.mounts) for each in ReadSet.of(sorted(traced)).groups
        ]
        return replace(
            result,
            groups=tuple(each.group.digest for each in contents),
            packed_groups=tuple(each.group.packed for each in contents),
            contents=digest_of(contents),
            checksums=checksums_of(contents),
        )
