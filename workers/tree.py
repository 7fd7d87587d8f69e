"""The files that a job runs on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.sandbox.files import DigestCache, Files
from orchestrator.sandbox.sandbox import prefixes
from orchestrator.store.tree import Entry
from orchestrator.wire.jobs import Job


@dataclass(frozen=True)
class Tree:
    """A mirror's view or, for an embedded worker with no sandbox, the workspace itself."""

    folder: Path
    entries: Mapping[str, Entry] | None
    shipped: Mapping[str, Path]  # folders from outside the tree, by the path that the job sees
    edition: int = 0
    added: Sequence[str] = ()  # to this edition so far

    def files(self, job: Job, hidden: Sequence[str], digests: DigestCache) -> Files:
        mounted = {os.path.realpath(path): folder for path, folder in self.shipped.items()}
        mounted |= {**prefixes(job.environment), **self.shipped}
        return Files(job.root, self.folder, self.entries, mounted, hidden, digests)
