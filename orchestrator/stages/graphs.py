"""Builds the wanted steps of one manifest: the project's own, or one that a command calls ninja for."""

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.errors import ClusterError, OrchError
from orchestrator.execute.threads import in_thread
from orchestrator.stages import cuda, preview
from orchestrator.stages.building import Building
from orchestrator.stages.configure import cache_entries
from orchestrator.stages.context import Context
from orchestrator.stages.keys.standing import Standing
from orchestrator.stages.manifest import load
from orchestrator.stages.nested import programs
from orchestrator.stages.nested.desk import Answer, Call
from orchestrator.stages.nested.nesting import Nested
from orchestrator.stages.nested.regeneration import Regeneration
from orchestrator.stages.steps import Steps
from orchestrator.workspace.ledger import scope_of

_MAX_PASSES = 8
_MAX_DEPTH = 16


class ManifestOutdatedError(Exception):
    """One of its own steps has changed a file that it was made from."""


async def run(building: Building, made_from: Mapping[str, str], parent: int | None = None) -> None:
    """`made_from` has the digests that such files had when the manifest was written.

    One pass is enough unless a generator turns out to write what a step, already settled, had read.
    """
    context, first = building.context, building.manifest.first_steps()
    steps = Steps(building, run_nested, first or None)

    async def run_pass() -> None:
        await building.costing.prepare(steps.wanted)
        if not await context.run_graph(steps, context.request.keep_going, parent):
            raise _summarised(steps.failures)

    try:
        if first:
            await run_pass()
            if any(context.files.digest(path) != digest for path, digest in made_from.items()):
                raise ManifestOutdatedError
            steps = Steps(building, run_nested)
        for _ in range(_MAX_PASSES):
            await run_pass()
            if not (overtaken := await steps.overtaken()):
                return cuda.remember(context, building.manifest, building.standing.architectures.values())
            steps = Steps(building, run_nested)
    finally:
        building.count_unchecked(steps.unreached())
        building.currency.checkpoint.finish()
    raise OrchError(f"generators keep rewriting what {overtaken} reads", "Declare the missing dependencies.")


async def run_nested(outer: Context, call: Call, nested: Nested) -> Answer:
    request, workspace = outer.request, outer.workspace
    environment = replace(request.environment, variables=programs.of_caller(outer, call.variables))
    request = replace(request, environment=environment, keep_going=request.keep_going or call.keep_going)
    context = replace(outer, request=request, depth=outer.depth + 1)
    building = None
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
        building = Building(context, Standing(workspace.index, manifest, closure))
        building.paths.update(manifest.configure_inputs)
        if request.dry_run:
            await preview.of_manifest(building)
            raise preview.Stop
        await run(building, made_from, nested.parent)
    except ManifestOutdatedError:
        return regeneration.by(manifest.regenerating[-1])
    except ClusterError:
        raise
    except OrchError as error:
        nested.failure = error
        return Answer(1, f"build stopped: {error.cause}")
    finally:
        if building:
            records = workspace.ledger.records
            inner = (records[name].scopes for name in building.settled if name in records)
            nested.scopes.update([manifest.scope], *inner)
            nested.steps.update(building.settled)
            nested.paths |= building.paths
            nested.volatile |= building.volatile
    return Answer(0, f"Orch has settled {len(building.settled):,} steps.")


def forget_orphans(context: Context) -> None:
    """Nested builds go when no step is left that starts them."""
    records = context.workspace.ledger.records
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
