"""A build from start to end, once its tree is in the workspace."""

from collections.abc import Callable, Mapping

from orchestrator.context import Context
from orchestrator.engine import graphs, incremental_state, preview
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.regeneration import MOST_REGENERATIONS, never_settles
from orchestrator.executors.shims import programs
from orchestrator.pipeline import collect, compile_commands, provenance
from orchestrator.pipeline.configure import Configure, last_key
from orchestrator.pipeline.downloads import Downloads
from orchestrator.pipeline.own_command import FACT, OwnCommand
from orchestrator.pipeline.package.stage import package
from orchestrator.pipeline.pythons import private_python
from orchestrator.pipeline.verify.stage import verify
from orchestrator.rules import cuda
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER
from orchestrator.workspace import failed_outputs


async def run_build(context: Context, check_out_git: Callable[[bool], None]) -> None:
    request, recorder = context.request, context.recorder
    failed_outputs.clear(context.workspace)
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
    context.workspace.database.put_fact(FACT, None)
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
    incremental = await incremental_state.resume(context, manifest, last_key(context))
    manifest_build = ManifestBuild(context, incremental.clean_steps)
    manifest_build.rewind.forget_unwanted(incremental.clean_steps.wanted)
    try:
        await (
            preview.of_manifest(manifest_build)
            if context.request.dry_run
            else graphs.run(manifest_build, made_from)
        )
    finally:
        if not context.request.dry_run:
            Downloads(context).keep(complete=False)
            incremental_state.remember(context, incremental)
