"""Builds the wanted steps of one manifest: the project's own, or one that a command calls ninja for."""

from collections.abc import Mapping, Set
from dataclasses import replace

from orchestrator.engine import preview
from orchestrator.engine.children import Children
from orchestrator.engine.engine import Engine
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.regeneration import Regeneration
from orchestrator.engine.steps import Steps
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors.shims import programs
from orchestrator.executors.shims.shim_server import Answer, Call
from orchestrator.rules import cuda
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.threads import in_thread
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.workspace import Workspace

_MAX_PASSES = 8
_MAX_DEPTH = 16


class ManifestOutdatedError(Exception):
    """One of its own steps has changed a file that it was made from."""


async def run(
    build: ManifestBuild,
    made_from: Mapping[str, str],
    parent: int | None = None,
    only: Set[int] | None = None,
) -> None:
    """`made_from` has the digests that such files had when the manifest was written.

    One pass is enough unless a generator turns out to write what a step, already settled, had read.
    """
    engine, first = build.engine, build.manifest.first_steps()
    steps = Steps(build, run_nested, first or only)

    async def run_pass() -> None:
        await build.costing.prepare(steps.wanted)
        if not await engine.run_graph(steps, engine.root.request.keep_going, parent):
            raise _summarised(steps.failures)

    try:
        if first:
            await run_pass()
            if any(engine.root.files.digest(path) != digest for path, digest in made_from.items()):
                raise ManifestOutdatedError
            steps = Steps(build, run_nested, only)
        for _ in range(_MAX_PASSES):
            await run_pass()
            if not (outdated := await steps.first_outdated()):
                return cuda.remember(engine.root, build.manifest, build.clean_steps.architectures.values())
            steps = Steps(build, run_nested, only)
    finally:
        build.count_unchecked(steps.unreached())
        build.up_to_date.checkpoint.finish()
    raise OrchError(f"generators keep rewriting what {outdated} reads", "Declare the missing dependencies.")


async def run_nested(outer: Engine, children: Children, call: Call) -> Answer:
    """Answers a command's call of ninja."""
    workspace = outer.root.workspace
    if outer.root.files.locate(call.folder).partition("/")[0] not in ("src", "build"):
        text = f"ninja builds {call.folder} on the coordinator, uncached: it is outside the workspace."
        outer.recorder.note(text, warning=True)
        return Answer(None)
    call = replace(call, variables=programs.of_caller(outer.root, call.variables))
    children.ninja_calls.append(call)
    root = nested_root(outer.root, call)
    try:
        if root.depth > _MAX_DEPTH:
            raise OrchError(
                f"ninja calls itself more than {_MAX_DEPTH} deep", "Mend the command that calls it."
            )
        manifest = await in_thread(outer.caches.manifests.load, root.files, call.folder, call.manifest)
        workspace.manifests[call.folder] = manifest
        regeneration = Regeneration(root.files, manifest, call.regenerated)
        if step := await in_thread(regeneration.due):
            return regeneration.by(step)
        count = await _build_nested(replace(outer, root=root), children, call, regeneration)
    except ManifestOutdatedError:
        return regeneration.by(manifest.regenerating[-1])
    except ClusterError:
        raise
    except OrchError as error:
        children.failure = error
        return Answer(1, f"build stopped: {error.cause}")
    return Answer(0, f"Orch has settled {count:,} steps.")


def nested_root(outer: ExecutionRoot, call: Call) -> ExecutionRoot:
    """The call's variables are those of its steps."""
    request = outer.request
    environment = replace(request.environment, variables=call.variables)
    keep_going = request.keep_going or call.keep_going
    return outer.nested(replace(request, environment=environment, keep_going=keep_going))


async def _build_nested(engine: Engine, children: Children, call: Call, regeneration: Regeneration) -> int:
    root, workspace, manifest = engine.root, engine.root.workspace, regeneration.manifest
    made_from, caches = regeneration.made_from(), engine.caches
    state = caches.incremental.start(root, manifest, call.targets, *circumstances(engine, manifest))
    home = cache_entries(root, call.folder).get("CMAKE_HOME_DIRECTORY") if root.request.cuda else ""
    if home == f"{root.path}/{root.project}":
        cuda.require_in(root, manifest)
    workspace.forget_steps(manifest.outdated(workspace))
    names = [manifest.name(step) for step in state.clean_steps.closure if not manifest.is_inert(step)]
    children.folders.add(call.folder)
    children.called.paths.update(manifest.configure_inputs, manifest.sources)
    if children.restore:
        await children.restore(names)
    build = ManifestBuild(engine, state.clean_steps, children)
    try:
        if root.request.dry_run:
            await preview.of_manifest(build)
            raise preview.Stop
        await run(build, made_from, children.parent)
        if children.restore:  # The project's own command may be resumed from here.
            caches.incremental.remember(root, state)
    finally:
        records = workspace.database.records
        children.scopes.update([manifest.scope], *(records[name].scopes for name in names if name in records))
    return len(names)


def circumstances(engine: Engine, manifest: Manifest) -> tuple[object, ...]:
    """What a step's check depends on, beside the request and the files. `native` needs the devices."""
    workers = engine.fleet.workers() if manifest.has_cuda else ()
    return engine.caches.actions.evictions, sorted({name for each in workers for name in each.architectures})


def forget_orphans(workspace: Workspace) -> None:
    """Nested builds go when no step is left that starts them."""
    records = workspace.database.records
    alive = {""}.union(*(record.scopes for name, record in records.items() if not scope_of(name)))
    workspace.forget_steps(name for name in records if scope_of(name) not in alive)


def _summarised(failures: list[OrchError]) -> OrchError:
    first, others = failures[0], len(failures) - 1
    cause = first.cause + (
        f", and {others} more {'step' if others == 1 else 'steps'} failed" if others else ""
    )
    return first.reworded(
        cause, first.remedy or "`orch logs` shows the exact command, and `orch shell` opens the workspace."
    )
