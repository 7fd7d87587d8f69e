"""Splits the linker command from its POST_BUILD commands, so that the link alone can be cached."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePosixPath

from orchestrator.action.model import Changed, Result, Status, Writes
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.executors.executor import RunOptions
from orchestrator.rules.plan import Plan
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.tree import Entries


async def run(build: ManifestBuild, plan: Plan, link: Plan, options: RunOptions) -> Result:
    """The link's files reach the workspace only with those of the commands after it."""
    rewound, executor = options.rewind(), build.engine.executor
    if any(entry for entry, _ in rewound.versions.values()):  # No link's key would speak of such a file.
        return await executor.run(plan, options)
    hidden = {*rewound.versions, *rewound.hidden}
    if cached := await _cached(build, link, hidden):
        with contextlib.suppress(BadBlobError):
            return await _post_build(build, plan, cached, options)
    linked = await executor.run(replace(link, writes=Writes.RETURN), options)
    if linked.failed:
        build.auditor.failed(link)
    if linked.succeeded:
        linked = await _offer(build, link, linked, hidden)
    return await _post_build(build, plan, linked, options) if linked.succeeded else linked


async def _post_build(build: ManifestBuild, plan: Plan, linked: Result, options: RunOptions) -> Result:
    index = build.engine.root.workspace.index
    meanwhile = linked.changed_meanwhile.union(index.changes_after(linked.ended_at))
    commands = replace(plan, argv=("/bin/sh", "-c", plan.post_build), link_ends_at=0)
    result = await build.engine.executor.run(commands, replace(options, given=linked.changed.returned))
    return replace(
        result,
        output=linked.output + result.output,
        observed=[*linked.observed, *result.observed],
        volatile=linked.volatile or result.volatile,
        unshared=linked.unshared or result.unshared,
        changed_meanwhile=meanwhile | result.changed_meanwhile,
        linked=linked.linked,
        saved_seconds=linked.saved_seconds,
        seconds=linked.seconds + result.seconds,
        peak=max(linked.peak, result.peak),
    )


async def _cached(build: ManifestBuild, link: Plan, hidden: Collection[str]) -> Result | None:
    keys = build.keys
    async for hit in build.up_to_date.cached(link, keys.command(link)):
        outputs = hit.result.outputs
        folders = (str(folder) for path in outputs for folder in PurePosixPath(path).parents)
        if not (keys.is_affected(link, hit.key, hidden) or any(each in hidden for each in folders)):
            if build.auditor.draws(link, hit.key.digest, "the action cache", outputs, False):
                break
            return Result(
                output=hit.result.printed,
                observed=hit.key.reads,
                changed=Changed(returned=outputs),
                ended_at=build.engine.root.workspace.index.position,
                linked=_linked(hit.key.digest, outputs),
                saved_seconds=hit.result.seconds,
            )
    return None


async def _offer(build: ManifestBuild, link: Plan, result: Result, hidden: Collection[str]) -> Result:
    """The key speaks of the workspace as it is now, and the link did not see the `hidden` paths so."""
    key = await build.keys.prepared_key(link, build.keys.reads_of(link, result))
    since = build.engine.root.workspace.index.changes_after(result.ended_at)
    if build.keys.is_affected(link, key, {*hidden, *result.changed_meanwhile, *since}):
        return result
    outputs = result.changed.returned
    if build.auditor.wants_again(link, key.digest, result, outputs):
        return Result(Status.RACED, reason="the audit builds it again")
    judged = replace(result, volatile=build.up_to_date.volatile(link, result, key))
    build.up_to_date.offer(link, judged, key, outputs, result.seconds)
    return replace(result, linked=_linked(key.digest, outputs))


def _linked(key: str, outputs: Entries) -> tuple[str, ...]:
    return (key, *(entry.content for entry in outputs.values()))
