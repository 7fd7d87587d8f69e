"""A build from start to end, once its tree is in the workspace."""

from collections.abc import Callable, Mapping

from orchestrator.engine import graphs, preview
from orchestrator.engine.engine import Engine
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.regeneration import MOST_REGENERATIONS, never_settles
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors.shims import programs
from orchestrator.observe.recorder import CMakeProject
from orchestrator.pipeline import collect, editor, program, provenance
from orchestrator.pipeline.built import Built
from orchestrator.pipeline.configure import Configure
from orchestrator.pipeline.develop.stage import develop
from orchestrator.pipeline.downloads import Downloads
from orchestrator.pipeline.own_command import OwnCommand
from orchestrator.pipeline.package.stage import package
from orchestrator.pipeline.pythons import private_python
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.pipeline.testing.stage import run_tests
from orchestrator.pipeline.verify.stage import verify
from orchestrator.rules import cuda
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER
from orchestrator.wire.messages import DEVELOP, RUN, TEST
from orchestrator.workspace import failed_outputs


async def run_build(engine: Engine, pythons: Pythons, check_out_git: Callable[[bool], None]) -> None:
    root, recorder, request = engine.root, engine.recorder, engine.root.request
    failed_outputs.clear(root.workspace)
    await private_python.provide(pythons)
    check_out_git = await _with_git(engine, check_out_git)
    programs.install(root)
    own = OwnCommand(engine, pythons, check_out_git) if request.command or request.backend else None
    manifest = None
    try:
        if own:
            await own.run()
        else:
            manifest = await _build_with_cmake(engine, Configure(engine, check_out_git))
    except OrchError as error:
        if not isinstance(error, ClusterError):
            await _prepare_editor(engine, own)
        raise
    engine.sharing.exportable.note_built()
    if recorder.preview:
        return None
    recorder.architectures = cuda.conclude(root)
    if request.dry_run:
        return preview.of_nothing(recorder)
    await _prepare_editor(engine, own)
    built = Built(manifest, own)
    if request.goal == DEVELOP:
        await develop(engine, pythons, built)
    elif request.goal == RUN:
        await program.prepare(engine, manifest)
    elif request.goal != TEST:
        await _deliver(engine, pythons, built)
    is_tested = request.goal == TEST or (manifest and any(map(manifest.is_ctest, request.targets)))
    if is_tested and not engine.sharing.is_second_run:
        await run_tests(engine, pythons, built)
    return None


async def _prepare_editor(engine: Engine, own: OwnCommand | None) -> None:
    if not (engine.sharing.is_second_run or engine.root.request.dry_run):
        await editor.prepare(
            engine, own.folders if own else [engine.root.build_folder], own.compiles if own else ()
        )


async def _deliver(engine: Engine, pythons: Pythons, built: Built) -> None:
    root, recorder = engine.root, engine.recorder
    packed = await package(engine, pythons, await built.collect(engine))
    artifacts = await in_thread(collect.describe, root.workspace.blobs, packed.artifacts)
    recorder.deliver(artifacts, sorted(name for name, entry in packed.artifacts.items() if entry == FOLDER))
    try:
        await verify(engine, pythons, packed)
    finally:
        recorder.manifest = provenance.manifest(root, recorder, artifacts)


async def _with_git(engine: Engine, check_out_git: Callable[[bool], None]) -> Callable[[bool], None]:
    """A check may ask git. A new workspace's repositories need not be made a second time."""
    is_new = [True] if not engine.root.workspace.index.owners else []
    await in_thread(check_out_git, False)

    def again(force: bool) -> None:
        if not (is_new and is_new.pop()):
            check_out_git(force)

    return again


async def _build_with_cmake(engine: Engine, configure: Configure) -> Manifest:
    manifest, tried = await configure.run(), set[str]()
    while len(tried) < MOST_REGENERATIONS:
        made_from = {} if manifest.digest in tried else configure.made_from()
        try:
            await _build_manifest(engine, manifest, configure.key, made_from)
        except graphs.ManifestOutdatedError:
            tried.add(manifest.digest)
            manifest = await configure.regenerate(manifest)
        else:
            if not engine.root.request.dry_run:
                configure.accept(manifest)
            return manifest
    raise never_settles(manifest)


async def _build_manifest(
    engine: Engine, manifest: Manifest, configured: str, made_from: Mapping[str, str]
) -> None:
    root, caches = engine.root, engine.caches
    graphs.forget_orphans(root.workspace)
    cache = cache_entries(root, root.build_folder)
    names = ("PROJECT_NAME", "PROJECT_VERSION", "OBJCOPY")
    engine.recorder.project = CMakeProject(*(cache.get(f"CMAKE_{name}", "") for name in names))
    cuda.require_in(root, manifest)
    targets, circumstances = manifest.to_build(root.request.targets), graphs.circumstances(engine, manifest)
    incremental = await caches.incremental.resume(root, manifest, targets, configured, *circumstances)
    build = ManifestBuild(engine, incremental.clean_steps)
    build.rewind.forget_unwanted(incremental.clean_steps.wanted)
    if root.request.dry_run:
        return await preview.of_manifest(build)
    try:
        await graphs.run(build, made_from)
    finally:
        Downloads(root, caches.actions).keep(complete=False)
        caches.incremental.remember(root, incremental)
