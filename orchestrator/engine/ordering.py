"""Finds the dependencies that a manifest fails to declare, so that they cannot cause a stale result."""

from collections.abc import Collection, Iterable, Sequence
from weakref import WeakKeyDictionary

from orchestrator.action.observations import Contents
from orchestrator.action.reads import parsed, paths_read
from orchestrator.ninja.model import Step
from orchestrator.rules.manifest import Manifest, upstream
from orchestrator.store.tree import FOLDER
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import basename

Writers = dict[Step, str]  # each with a file that it writes


class Ordering:
    """Serves one pass over a graph."""

    def __init__(self, root: ExecutionRoot, manifest: Manifest, settled: Iterable[int]) -> None:
        self._files = root.files
        self._index = root.workspace.index
        self._manifest = manifest
        self._added: dict[int, set[int]] = {}
        self._discovered: dict[str, Step] = {}
        self._writers: WeakKeyDictionary[Contents, Writers] = WeakKeyDictionary()
        self.settled = set(settled)
        self.generating: set[int] = set()  # generators that are queued or running

    def discover(self, writer: Step, outputs: Iterable[str]) -> None:
        """A dyndep file has named these."""
        self._discovered.update(dict.fromkeys(outputs, writer))
        self._writers.clear()

    def unordered(self, step: Step, paths: Iterable[str]) -> Writers:
        """The writers of these files that the manifest orders neither before nor after `step`."""
        return self._unordered(step, self._writers_of(tuple(paths)))

    def unordered_in(self, step: Step, contents: Iterable[Contents]) -> Writers:
        """Likewise for a step's reads. The observer makes new contents for a group when an owner changes."""
        writers: Writers = {}
        for each in contents:
            if (known := self._writers.get(each)) is None:
                known = self._writers[each] = self._writers_of(paths_read(each.group.paths))
            if known:
                writers |= known
        return self._unordered(step, writers)

    def _writers_of(self, paths: Sequence[str]) -> Writers:
        """A file's writer is the step that declares it as an output, or else the one that last wrote it."""
        prefix, manifest = f"{self._files.root}/", self._manifest
        declared, found, owners = manifest.by_output.get, self._discovered.get, self._index.owners.get
        return {
            writer: path
            for path, place in zip(paths, self._files.places(paths), strict=True)
            for name in [prefix + place if place else path]
            if (writer := declared(name) or found(name) or manifest.by_name.get(owners(place, "")))
        }

    def _unordered(self, step: Step, writers: Writers) -> Writers:
        follows = self._manifest.follows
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

    def _is_missing(self, path: str) -> bool:
        place = self._files.locate(path)
        return bool(place) and self._index.entries.get(place) != FOLDER

    def excuse(
        self, step: Step, reads: Collection[str], changed_meanwhile: Collection[str]
    ) -> tuple[int, ...] | None:
        """If a compile may have failed only because it ran too early: the steps to wait for, perhaps none."""
        if waits := self.wait_for_all(step, self.unordered(step, paths_read(reads))):
            return waits
        if any(
            read.startswith("/") for read in reads
        ):  # It got as far as its depfile, so it missed no header.
            return None
        found = set(map(basename, paths_read(reads)))
        missed = {basename(path) for _, path in parsed(reads) if self._is_missing(path)} - found
        missed -= set(map(basename, step.outputs))
        if not missed.isdisjoint(map(basename, changed_meanwhile)):
            return ()
        makers = [maker.index for path, maker in self._manifest.by_output.items() if basename(path) in missed]
        return self._wait_for(step, makers) or self._wait_for(step, self.generating) or None
