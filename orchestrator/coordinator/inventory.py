"""All that a coordinator keeps on its disk, and which of it should go first."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.coordinator.builds import Builds
from orchestrator.errors import OrchError
from orchestrator.store.actions import Row
from orchestrator.store.folders import bytes_below, bytes_on_disk
from orchestrator.store.tree import Tree
from orchestrator.wire.caches import Holding

KINDS = ("workspaces", "builds", "sources", "actions", "blobs")  # Among equally old things, in this order.
_SOURCES = ("git", "clones", "pythons")
_HEADROOM = 0.9  # of the cap, so that the next build does not start another collection


@dataclass(frozen=True, eq=False, slots=True)
class Owner:
    """Something that is dropped whole. A blob or a read set goes with the last owner that refers to it."""

    kind: str
    handle: Path | Row | str
    used: float
    size: int
    digests: Collection[str] = ()

    @property
    def counts(self) -> bool:
        return not isinstance(self.handle, Row) or self.handle.table == "actions"


class Inventory:
    def __init__(self, builds: Builds, trees_in_use: Iterable[str]) -> None:
        """It blocks, and is safe in a thread while builds run."""
        self._builds = builds
        listed = [
            (digest, bytes_on_disk(status), status.st_mtime) for digest, status in builds.blobs.listing()
        ]
        self.blobs = {digest: size for digest, size, _ in listed}
        rows, self.read_sets = builds.actions.survey()
        self.owners = [*self._workspaces(), *self._sources()]
        # A step that stays current never asks the action cache, but its action is in use all the same.
        current = {key: each.used for each in sorted(self.owners, key=_order) for key in each.digests}
        self.owners += (
            Owner(
                "actions", row, max(row.used, current.get(row.key, 0)), row.size, (row.read_set, *row.blobs)
            )
            for row in rows
        )
        self.owners += (
            Owner("builds", build.id, build.submitted + build.seconds, size, blobs)
            for build, size, blobs in builds.history.survey()
        )
        self._pinned = [digest for tree in trees_in_use for digest in self._tree(tree)]
        held = self._references(self.owners)
        self.owners += (
            Owner("blobs", digest, mtime, 0, [digest]) for digest, _, mtime in listed if digest not in held
        )

    def holdings(self) -> dict[str, Holding]:
        found = tally(self.owners)
        found["blobs"] = Holding(len(self.blobs), sum(self.blobs.values()))
        found["actions"] = Holding(
            found["actions"].count, found["actions"].bytes + sum(self.read_sets.values())
        )
        return found

    def victims(self, cap: int, oldest_kept: float, horizon: float) -> list[Owner]:
        """The least recently used first. Nothing that was used since `horizon` is among them."""
        total = sum(each.bytes for each in self.holdings().values())
        excess = total - cap * _HEADROOM if total > cap else 0
        references, chosen = self._references(self.owners), []
        for owner in sorted(self.owners, key=_order):
            if owner.used >= horizon or (excess <= 0 and owner.used >= oldest_kept):
                break
            chosen.append(owner)
            excess -= owner.size
            for digest in owner.digests:
                references[digest] -= 1
                if not references[digest]:
                    excess -= self.blobs.get(digest, 0) + self.read_sets.get(digest, 0)
        return chosen

    def orphans(self, dropped: Collection[Owner]) -> tuple[list[str], list[str]]:
        """The blobs and the read sets that nothing else refers to."""
        held = self._references(owner for owner in self.owners if owner not in dropped)
        return [each for each in self.blobs if each not in held], [
            each for each in self.read_sets if each not in held
        ]

    def _references(self, owners: Iterable[Owner]) -> Counter[str]:
        references = Counter(self._pinned)
        for owner in owners:
            references.update(owner.digests)
        return references

    def _workspaces(self) -> Iterator[Owner]:
        for folder, found in self._builds.workspaces.survey():
            digests = found.digests.union(self._tree(found.tree))
            yield Owner("workspaces", folder, found.saved, bytes_below(folder), digests)

    def _sources(self) -> Iterator[Owner]:
        for name in _SOURCES:
            for folder in list((self._builds.folder / name).glob("*")):
                with contextlib.suppress(FileNotFoundError):
                    yield Owner("sources", folder, folder.stat().st_mtime, bytes_below(folder))

    def _tree(self, digest: str) -> list[str]:
        try:
            tree = Tree.decode(self._builds.blobs.peek(digest))
        except (OrchError, FileNotFoundError):
            return []
        return [digest, *(entry.content for entry in tree.entries.values() if entry.is_file)]


def tally(owners: Iterable[Owner]) -> dict[str, Holding]:
    counts, sizes = Counter[str](), Counter[str]()
    for owner in owners:
        counts[owner.kind] += owner.counts
        sizes[owner.kind] += owner.size
    return {kind: Holding(counts[kind], sizes[kind]) for kind in KINDS}


def _order(owner: Owner) -> tuple[float, int]:
    return owner.used, KINDS.index(owner.kind)
