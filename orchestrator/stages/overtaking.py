"""Finds the pure steps whose files a generator changed after their verdict, in no declared order."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from orchestrator.graph.model import Step
from orchestrator.stages.building import Building
from orchestrator.stages.keys.facts import Action
from orchestrator.workspace.index import basename


class Late(NamedTuple):
    """What generators changed after some step's verdict."""

    by_name: dict[str, list[str]]  # under each base name that a step could know the file by
    ways: list[str]  # what may be, or have been, the way to a file of any name
    probed: bool  # some compile asked for one of the names without reading it


class Overtaking:
    """Serves one pass over a graph."""

    def __init__(self, building: Building) -> None:
        self._building = building
        self._index = building.context.workspace.index
        self._checked_at: dict[int, int] = {}  # pure steps, and the journal position that their verdict saw
        self._generated: dict[str, tuple[int, int]] = {}  # by path: the position and the step

    def checked(self, step: Step, position: int) -> None:
        self._checked_at[step.index] = position

    def generated(self, step: Step, paths: Iterable[str]) -> None:
        self._generated.update(dict.fromkeys(paths, (self._index.position, step.index)))

    def suspects(self) -> Iterator[tuple[Step, tuple[str, ...], Late]]:
        """Judged by names alone, which spares most steps their key. Each comes with its reads."""
        manifest, positions = self._building.manifest, sorted({at for at, _ in self._generated.values()})
        late_from = lru_cache(maxsize=4)(self._late_from)  # Steps come in the order of their checks.
        for index, checked_at in self._checked_at.items():
            if (commit := bisect(positions, checked_at)) < len(positions):
                step, late = manifest.steps[index], late_from(positions[commit])
                reads = self._building.currency.last_reads(manifest.name(step))
                if reads and (
                    late.probed or late.ways or not late.by_name.keys().isdisjoint(map(basename, reads))
                ):
                    yield step, reads, late

    def changes_to(self, step: Step, action: Action, late: Late) -> set[str]:
        """Those that may concern the step, and that the manifest does not put after it."""
        names = late.by_name.keys() & action.names.union(map(basename, action.paths))
        paths = {*late.ways, *(path for name in names for path in late.by_name[name])}
        follows = self._building.manifest.follows
        return {path for path in paths if not follows(self._generated[path][1], step.index)}

    def _late_from(self, position: int) -> Late:
        files, entries = self._building.context.files, self._index.entries
        paths = {path for path, (at, _) in self._generated.items() if at >= position}
        by_name = defaultdict(list)
        for path in paths:
            by_name[basename(path)].append(path)
        for link in self._index.symlinks:
            if (target := files.locate(f"{files.root}/{link}")) in paths:
                by_name[basename(link)].append(target)
        ways = [path for path in paths if path not in entries or self._index.is_public_symlink(path)]
        return Late(by_name, ways, not by_name.keys().isdisjoint(self._building.standing.lore.probed))
