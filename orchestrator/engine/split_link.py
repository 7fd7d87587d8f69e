"""Splits the linker command from its POST_BUILD commands, so that the link alone can be cached."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.up_to_date import Hit
from orchestrator.executors.attempts import Dropped, Result
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace import changes
from orchestrator.workspace.seeding import seed_overlay


@dataclass(frozen=True)
class SplitLink:
    build: ManifestBuild
    plan: Plan

    async def provide(
        self, layer: Path, hidden: Collection[str], link: Callable[[], Awaitable[Result | Dropped]]
    ) -> Result | Dropped:
        """Puts the link's files into an overlay, which hides some paths of the workspace."""
        workspace = self.build.context.workspace
        started_at = workspace.index.position
        if hit := await self._cached(hidden):
            found = hit.result
            versions = {path: (entry, "") for path, entry in found.outputs.items()}
            with contextlib.suppress(BadBlobError):
                await in_thread(seed_overlay, workspace, layer / "upper", versions, time.time_ns())
                linked = _linked(hit.action.key, found.outputs)
                return Result(found.printed, reads=hit.action.reads, linked=linked, spared=found.seconds)
        result = await link()
        if isinstance(result, Dropped):
            return result
        if result.reason:
            self.build.auditor.failed(self.plan)
            return result
        made = (await in_thread(changes.read_overlay, workspace, layer)).indexed
        outputs = {each.path: each.entry for each in made if each.entry and each.entry != FOLDER}
        deleted = {each.path: "" for each in made if not each.entry and each.path not in hidden}
        unseen = {*hidden, *workspace.index.changes_after(started_at)}
        return self._offer(replace(result, written=list(outputs), deleted=deleted), outputs, unseen)

    async def _cached(self, hidden: Collection[str]) -> Hit | None:
        keys, auditor, plan = self.build.keys, self.build.auditor, self.plan
        async for hit in self.build.up_to_date.cached(plan, keys.command(plan)):
            outputs = hit.result.outputs
            folders = (str(folder) for path in outputs for folder in PurePosixPath(path).parents)
            if not (keys.is_affected(plan, hit.action, hidden) or any(each in hidden for each in folders)):
                return (
                    None if auditor.draws(plan, hit.action.key, "the action cache", outputs, False) else hit
                )
        return None

    def _offer(
        self, result: Result, outputs: Mapping[str, Entry], unseen: Collection[str]
    ) -> Result | Dropped:
        """The key speaks of the workspace as it is now, and the link did not see these paths so."""
        build, plan = self.build, self.plan
        action = build.keys.action(plan, build.up_to_date.reads_of(plan, result))
        if build.keys.is_affected(plan, action, unseen):
            return result
        if build.auditor.wants_again(plan, action.key, result, outputs):
            return Dropped("the audit builds it again")
        build.up_to_date.offer(plan, result, action, outputs, result.seconds)
        return replace(result, linked=_linked(action.key, outputs))


def _linked(key: str, outputs: Mapping[str, Entry]) -> tuple[str, ...]:
    return (key, *(entry.content for entry in outputs.values()))
