"""A build from start to end, once its tree is in the workspace."""

from collections.abc import Callable, Mapping

from orchestrator.execute.threads import in_thread
from orchestrator.stages import collect, compile_commands, cuda, graphs, preview, provenance
from orchestrator.stages.building import Building
from orchestrator.stages.configure import Configure, cache_entries
from orchestrator.stages.context import Context
from orchestrator.stages.downloads import Downloads
from orchestrator.stages.keys import rest
from orchestrator.stages.manifest import Manifest
from orchestrator.stages.nested import programs
from orchestrator.stages.nested.regeneration import MOST_REGENERATIONS, never_settles
from orchestrator.stages.own_command import FACT, OwnCommand
from orchestrator.stages.package.stage import package
from orchestrator.stages.pythons import private_python
from orchestrator.stages.verify.stage import verify
from orchestrator.store.tree import FOLDER
from orchestrator.workspace import remains


async def build(context: Context, check_out_git: Callable[[bool], None]) -> None:
    request, recorder = context.request, context.recorder
    remains.clear(context.workspace)
    await private_python.provide(context)
    programs.install(context)
    if request.command or request.backend:
        await OwnCommand(context, check_out_git).run()
        manifest = None
    else:
        manifest = await _build_with_cmake(context, check_out_git)
    if recorder.preview:
        return None
    cuda.conclude(context)
    if request.dry_run:
        return preview.of_nothing(context)
    files = await (collect.of_cmake(context, manifest) if manifest else collect.of_command(context))
    packed = await package(context, files)
    artifacts = await in_thread(collect.describe, context.workspace.blobs, packed.artifacts)
    empty_folders = sorted(name for name, entry in packed.artifacts.items() if entry == FOLDER)
    recorder.deliver(artifacts, empty_folders, await in_thread(compile_commands.store, context))
    try:
        await verify(context, packed)
    finally:
        recorder.manifest = provenance.manifest(context, artifacts)


async def _build_with_cmake(context: Context, check_out_git: Callable[[bool], None]) -> Manifest:
    context.workspace.ledger.put_fact(FACT, None)
    configure = Configure(context, check_out_git)
    manifest, tried = await configure.run(), set[str]()
    while len(tried) < MOST_REGENERATIONS:
        try:
            await _build_manifest(
                context, manifest, {} if manifest.digest in tried else configure.made_from()
            )
        except graphs.ManifestOutdatedError:
            tried.add(manifest.digest)
            manifest = await configure.regenerate(manifest)
        else:
            if not context.request.dry_run:
                configure.accept(manifest)
            return manifest
    raise never_settles(manifest)


async def _build_manifest(context: Context, manifest: Manifest, made_from: Mapping[str, str]) -> None:
    graphs.forget_orphans(context)
    cache, made = cache_entries(context, context.build_folder), context.made
    made.project, made.version, made.objcopy = (
        cache.get(f"CMAKE_{name}", "") for name in ("PROJECT_NAME", "PROJECT_VERSION", "OBJCOPY")
    )
    cuda.require_in(context, manifest)
    resting = await rest.resume(context, manifest)
    building = Building(context, resting.standing)
    building.rewind.forget_unwanted(resting.standing.wanted)
    try:
        await (preview.of_manifest(building) if context.request.dry_run else graphs.run(building, made_from))
    finally:
        if not context.request.dry_run:
            Downloads(context).keep(complete=False)
            rest.remember(context, resting)
