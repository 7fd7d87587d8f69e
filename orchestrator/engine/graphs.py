"""Builds the wanted steps of one manifest: the project's own, or one that a command calls ninja for."""

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.context import Context
from orchestrator.engine import preview
from orchestrator.engine.clean_steps import CleanSteps
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.regeneration import Regeneration
from orchestrator.engine.steps import Steps
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors.shims import programs
from orchestrator.executors.shims.nesting import Nested
from orchestrator.executors.shims.shim_server import Answer, Call
from orchestrator.rules import cuda
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.rules.manifest import load
from orchestrator.sandbox.threads import in_thread
from orchestrator.workspace.database import scope_of

_MAX_PASSES = 8
_MAX_DEPTH = 16


class ManifestOutdatedError(Exception):
    """One of its own steps has changed a file that it was made from."""


async def run(build: ManifestBuild, made_from: Mapping[str, str], parent: int | None = None) -> None:
    """`made_from` has the digests that such files had when the manifest was written.

    One pass is enough unless a generator turns out to write what a step, already settled, had read.
    """
    context, first = build.context, build.manifest.first_steps()
    steps = Steps(build, run_nested, first or None)

    async def run_pass() -> None:
        await build.costing.prepare(steps.wanted)
        if not await context.run_graph(steps, context.request.keep_going, parent):
            raise _summarised(steps.failures)

    try:
        if first:
            await run_pass()
            if any(context.files.digest(path) != digest for path, digest in made_from.items()):
                raise ManifestOutdatedError
            steps = Steps(build, run_nested)
        for _ in range(_MAX_PASSES):
            await run_pass()
            if not (outdated := await steps.first_outdated()):
                return cuda.remember(context, build.manifest, build.clean_steps.architectures.values())
            steps = Steps(build, run_nested)
    finally:
        build.count_unchecked(steps.unreached())
        build.up_to_date.checkpoint.finish()
    raise OrchError(f"generators keep rewriting what {outdated} reads", "Declare the missing dependencies.")


async def run_nested(outer: Context, call: Call, nested: Nested) -> Answer:
    request, workspace = outer.request, outer.workspace
    environment = replace(request.environment, variables=programs.of_caller(outer, call.variables))
    request = replace(request, environment=environment, keep_going=request.keep_going or call.keep_going)
    context = replace(outer, request=request, depth=outer.depth + 1)
    build = None
    try:
        if context.depth > _MAX_DEPTH:
            raise OrchError(
                f"ninja calls itself more than {_MAX_DEPTH} deep", "Mend the command that calls it."
            )
        manifest = await in_thread(load, context.files, call.folder, call.manifest)
        workspace.manifests[call.folder] = manifest
        regeneration = Regeneration(context.files, manifest, call.regenerated)
        if step := await in_thread(regeneration.due):
            return regeneration.by(step)
        made_from = regeneration.made_from()
        closure = manifest.closure(call.targets)
        home = cache_entries(context, call.folder).get("CMAKE_HOME_DIRECTORY") if request.cuda else ""
        if home == f"{context.root}/{context.project}":
            cuda.require_in(context, manifest)
        workspace.forget_steps(manifest.outdated(workspace))
        nested.folders.add(call.folder)
        if nested.restore:
            await nested.restore([manifest.name(step) for step in closure])
        build = ManifestBuild(context, CleanSteps(workspace.index, manifest, closure))
        build.paths.update(manifest.configure_inputs)
        if request.dry_run:
            await preview.of_manifest(build)
            raise preview.Stop
        await run(build, made_from, nested.parent)
    except ManifestOutdatedError:
        return regeneration.by(manifest.regenerating[-1])
    except ClusterError:
        raise
    except OrchError as error:
        nested.failure = error
        return Answer(1, f"build stopped: {error.cause}")
    finally:
        if build:
            records = workspace.database.records
            inner = (records[name].scopes for name in build.settled if name in records)
            nested.scopes.update([manifest.scope], *inner)
            nested.steps.update(build.settled)
            nested.paths |= build.paths
            nested.volatile |= build.volatile
    return Answer(0, f"Orch has settled {len(build.settled):,} steps.")


def forget_orphans(context: Context) -> None:
    """Nested builds go when no step is left that starts them."""
    records = context.workspace.database.records
    alive = {""}.union(*(record.scopes for name, record in records.items() if not scope_of(name)))
    context.workspace.forget_steps(name for name in records if scope_of(name) not in alive)


def _summarised(failures: list[OrchError]) -> OrchError:
    first, others = failures[0], len(failures) - 1
    cause = first.cause + (
        f", and {others} more {'step' if others == 1 else 'steps'} failed" if others else ""
    )
    return first.reworded(
        cause, first.remedy or "`orch logs` shows the exact command, and `orch shell` opens the workspace."
    )
