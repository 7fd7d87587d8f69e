"""Exports what the recent builds used, and imports another cluster's."""

import time
from collections.abc import Iterator

from orchestrator.coordinator.builds import Builds
from orchestrator.sandbox.threads import in_thread, paced
from orchestrator.store import cache_file
from orchestrator.store.actions import StoredAction
from orchestrator.store.read_sets import ReadSet
from orchestrator.wire.caches import Exported, ExportRequest, Imported

_BUILDS_NAMED = 20


async def export(builds: Builds, request: ExportRequest) -> Exported:
    await builds.second_runs.finish()
    builds.actions.save()
    since = time.time() - request.age
    latest = {each.workspace: each for each in reversed(builds.history.latest("", _BUILDS_NAMED, ""))}
    notes = tuple(
        f"{each.checkout} ({each.config}): {each.unexported}"
        for each in latest.values()
        if each.unexported and each.submitted >= since
    )
    return await in_thread(_Export(builds, since, request.size).write, notes)


async def import_(builds: Builds, digest: str, cap: int) -> Imported:
    actions = await in_thread(lambda: cache_file.read(builds.blobs.verified_path(digest), builds.blobs, cap))
    new = 0
    async for action, reads in paced(actions):
        new += builds.actions.adopt(action, reads)
    builds.actions.commit()
    return Imported(len(actions), new)


class _Export:
    def __init__(self, builds: Builds, since: float, size: int) -> None:
        self._builds = builds
        self._since = since
        self._room = size
        self._results = self._private = self._too_large = 0

    def write(self, notes: tuple[str, ...]) -> Exported:
        digest, size = cache_file.write(self._chosen(), self._builds.blobs)
        return Exported(digest, size, self._results, self._private, self._too_large, notes)

    def _chosen(self) -> Iterator[tuple[StoredAction, ReadSet]]:
        blobs, actions, taken = self._builds.blobs, self._builds.actions, set[str]()
        # A step that stays current never asks the action cache.
        held = (found.digests for _, found in self._builds.workspaces.survey() if found.saved >= self._since)
        current = set[str]().union(*held)
        with actions.reader_of_sets() as read_set:
            for action, is_exportable in actions.stored():
                # A row that is its own command only speeds this cluster up, as a download does.
                if (action.used < self._since and action.key not in current) or (
                    action.key == action.command and not is_exportable
                ):
                    continue
                sizes = {each.content: each.size for each in action.files if each.content not in taken}
                if not is_exportable:
                    self._private += 1
                elif sum(sizes.values()) > self._room:
                    self._too_large += 1
                elif (reads := read_set(action.read_set)).digest == action.read_set:
                    blobs.drop_damaged(sizes)
                    if not blobs.find_missing(sizes):
                        self._results, self._room = self._results + 1, self._room - sum(sizes.values())
                        taken.update(sizes)
                        yield action, reads
