"""A build from start to end, once its tree is in the workspace."""

from collections.abc import Callable

from orchestrator.stages import collect, graphs, private_python, provenance
from orchestrator.stages.building import Building
from orchestrator.stages.configure import Configure, cache_entries
from orchestrator.stages.context import Context, in_thread
from orchestrator.stages.nested import programs
from orchestrator.stages.own_command import FACT, OwnCommand
from orchestrator.stages.package.stage import package
from orchestrator.stages.single import Files
from orchestrator.stages.verify.stage import verify


async def build(context: Context, check_out_git: Callable[[bool], None]) -> None:
    request, recorder = context.request, context.recorder
    await private_python.provide(context)
    programs.install(context)
    if request.command or request.backend:
        await OwnCommand(context, check_out_git).run()
        files = collect.of_command(context)
    else:
        files = await _build_with_cmake(context, check_out_git)
    if request.cuda and not any("nvcc" in name for name in context.made.toolchains):
        recorder.note(f"{request.config} is a CUDA config, but the project compiles no .cu file.", True)
    packed = await package(context, files)
    artifacts = await in_thread(collect.describe, context.workspace.blobs, packed.artifacts)
    recorder.deliver(artifacts, await in_thread(collect.compile_commands, context))
    try:
        await verify(context, packed)
    finally:
        recorder.manifest = provenance.manifest(context, artifacts)


async def _build_with_cmake(context: Context, check_out_git: Callable[[bool], None]) -> Files:
    context.workspace.ledger.put_fact(FACT, None)
    manifest = await Configure(context, check_out_git).run()
    graphs.forget_orphans(context)
    cache, made = cache_entries(context, context.build_folder), context.made
    made.project, made.version, made.objcopy = (
        cache.get(f"CMAKE_{name}", "") for name in ("PROJECT_NAME", "PROJECT_VERSION", "OBJCOPY")
    )
    # The install step is Orch's own, after the build: the project's would write outside the workspace.
    targets = [("all" if name == "install" else name) for name in context.request.targets]
    closure = manifest.graph.closure(targets or manifest.graph.defaults)
    building = Building(context, manifest)
    building.rewind.forget_unwanted(closure)
    await graphs.run(building, closure)
    return await collect.of_cmake(building)
