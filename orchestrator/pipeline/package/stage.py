"""Decides what is packed, and packs it unless it is unchanged."""

import platform
import posixpath
import re
from dataclasses import dataclass
from functools import partial

from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import run_packing
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import UsageError
from orchestrator.package import archive, elf, tags
from orchestrator.pipeline import collect
from orchestrator.pipeline.package import finishing, staged
from orchestrator.pipeline.package.opening import label_of, open_wheel, prebuilt_of
from orchestrator.pipeline.package.run_paths import relocated
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import Entries
from orchestrator.wire.messages import Package

_HAS_A_MEANING = re.compile(r"(many|musl)?linux\d*_|any$")  # An archive's platform may be any word.


@dataclass(frozen=True)
class Packed:
    artifacts: Entries
    wheels: tuple[str, ...] = ()
    tree: Entries | None = None  # what the archive holds


async def package(engine: Engine, pythons: Pythons, collected: Entries) -> Packed:
    """A folder that `package` names is packed beside the artifacts. Otherwise they are what is packed."""
    request, asked = engine.root.request, engine.root.request.package or Package()
    collected = await relocated(engine.root, "artifacts", collected)
    if not (asked.kind or request.artifacts or request.command or request.backend):
        return Packed(collected)  # A wheel in an install tree is only a file.
    tree = await in_thread(collect.below, engine, asked.folder) if asked.folder else collected
    files = collected if asked.folder else {}
    if asked.kind == "archive":
        if not tree:
            raise UsageError(
                "the build made nothing to put in the archive", "Set `package.from` in orch.toml."
            )
        tree = await relocated(engine.root, "archive", tree) if asked.folder else tree
        if _HAS_A_MEANING.match(asked.platform):
            await finishing.check_tags(
                engine, f"{_stem(engine, asked, asked.platform)}.tar.gz", tree, asked.platform
            )
        make = partial(_archive, engine, asked, tree)
        command = staged.command_for(engine, asked, tree)
        return Packed(
            files | await run_packing(engine, "archive", command, make),
            tree=tree,
        )
    if asked.kind and (asked.folder or asked.command or not _wheels(engine, collected)):
        files = files | await staged.wheel_of(engine, pythons, asked, tree)
    else:
        files = collected
    finished, wheels = dict(files), _wheels(engine, files)
    for name in wheels:
        del finished[name]
        opened = await open_wheel(engine, posixpath.basename(name), files[name], len(wheels) == 1)
        make = partial(finishing.finish, engine, pythons, asked, opened)
        external = request.verify.external if request.verify else ()
        grafts = f"{external} {finishing.library_path(engine)}" if asked.repair else ""
        command = staged.command_for(
            engine, asked, opened.files | {name: files[name]}, f"{grafts} {opened.prebuilt}"
        )
        made = await run_packing(engine, label_of(name), command, make, asked.repair)
        finished |= {posixpath.join(posixpath.dirname(name), each): entry for each, entry in made.items()}
    return Packed(finished, _wheels(engine, finished))


def _wheels(engine: Engine, files: Entries) -> tuple[str, ...]:
    """In a folder of artifacts, one that came with the checkout or has no wheel's name is only a file."""
    names = [name for name, entry in files.items() if name.endswith(".whl") and entry.is_file]
    globs = engine.root.request.artifacts
    if names and globs and not any(glob.endswith(".whl") for glob in globs):
        prebuilt = set(prebuilt_of(engine, files, names))
        names = [name for name in names if tags.of_wheel(posixpath.basename(name)) and name not in prebuilt]
    return tuple(names)


def _stem(engine: Engine, asked: Package, target: str) -> str:
    project = engine.recorder.project
    parts = (asked.name or project.name or "package", asked.version or project.version, target)
    return re.sub(r"[^\w.+-]", "_", "-".join(filter(None, parts)))


async def _archive(engine: Engine, asked: Package, tree: Entries, task: SingleAttempt) -> Entries:
    blobs = engine.root.workspace.blobs
    machines = {each.machine for each in (await in_thread(elf.survey, blobs, tree)).values()}
    stem = _stem(engine, asked, asked.platform or f"linux_{min(machines, default=platform.machine())}")
    tree, debug = await finishing.split_debug(engine, asked, stem, tree, task)
    return {f"{stem}.tar.gz": await in_thread(archive.pack, blobs, stem, tree), **debug}
