"""Finds the dependencies that a manifest fails to declare, so that they cannot cause a stale result."""

import re
from collections.abc import Collection, Iterable, Sequence

from orchestrator.graph.model import Step
from orchestrator.stages.context import Context
from orchestrator.stages.manifest import Manifest, upstream
from orchestrator.workspace.index import basename

_NOT_FOUND = re.compile(r"fatal error: (?:(.+): No such file or directory|'(.+)' file not found)")

Writers = dict[Step, str]  # each with a file that it writes


class Ordering:
    """Serves one pass over a graph."""

    def __init__(self, context: Context, manifest: Manifest, settled: Iterable[int]) -> None:
        self._files = context.files
        self._index = context.workspace.index
        self._manifest = manifest
        self._added: dict[int, set[int]] = {}
        self.discovered: dict[str, Step] = {}  # outputs that dyndep files have named
        self.settled = set(settled)
        self.generating: set[int] = set()  # generators that are queued or running

    def unordered(self, step: Step, reads: Iterable[str]) -> Writers:
        """The writers of these files that the manifest orders neither before nor after `step`.

        A file's writer is the step that declares it as an output, or else the one that last wrote it.
        """
        paths, prefix, manifest = tuple(reads), f"{self._files.root}/", self._manifest
        declared, found, owners = manifest.by_output.get, self.discovered.get, self._index.owners.get
        writers = {
            writer: path
            for path, place in zip(paths, self._files.places(paths), strict=True)
            for name in [prefix + place if place else path]
            if (writer := declared(name) or found(name) or manifest.by_name.get(owners(place, "")))
        }
        follows = manifest.follows
        return {
            writer: path
            for writer, path in writers.items()
            if writer is not step
            and not follows(step.index, writer.index)
            and not follows(writer.index, step.index)
        }

    def wait_for_all(self, step: Step, writers: Writers) -> tuple[int, ...]:
        return self._wait_for(step, (writer.index for writer in writers)) if writers else ()

    def _wait_for(self, step: Step, others: Iterable[int]) -> tuple[int, ...]:
        """Order `step` after those of the others that are still to settle, where that makes no cycle."""
        waits = tuple(
            other
            for other in set(others) - self.settled - {step.index}
            if step.index not in upstream(self._manifest.needs, self._added, other)
        )
        if waits:
            self._added.setdefault(step.index, set()).update(waits)
        return waits

    def excuse(
        self, step: Step, output: str, reads: Sequence[str], overtaken: Collection[str]
    ) -> tuple[int, ...] | None:
        """If a compile may have failed only because it ran too early: the steps to wait for, perhaps none."""
        if waits := self.wait_for_all(step, self.unordered(step, reads)):
            return waits
        if not (missing := _NOT_FOUND.search(output)):
            return None
        name = basename(missing[1] or missing[2])
        if name in map(basename, overtaken):
            return ()
        makers = [maker.index for path, maker in self._manifest.by_output.items() if basename(path) == name]
        return self._wait_for(step, makers) or self._wait_for(step, self.generating) or None
