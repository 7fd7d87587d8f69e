"""Decides what is packed, and packs it unless it is unchanged."""

import platform
import posixpath
import re
from dataclasses import dataclass
from functools import partial

from orchestrator.context import Context
from orchestrator.engine.single import Task, once
from orchestrator.errors import UsageError
from orchestrator.package import archive, elf
from orchestrator.pipeline import collect
from orchestrator.pipeline.package import finishing, staged
from orchestrator.pipeline.package.run_paths import relocated
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entries, as_entries
from orchestrator.wire.messages import Package

_FORMAT = "2"  # of what is packed and checked
_HAS_A_MEANING = re.compile(r"(many|musl)?linux\d*_|any$")  # An archive's platform may be any word.


@dataclass(frozen=True)
class Packed:
    artifacts: Entries
    wheels: tuple[str, ...] = ()
    tree: Entries | None = None  # what the archive holds


async def package(context: Context, collected: Entries) -> Packed:
    """A folder that `package` names is packed beside the artifacts. Otherwise they are what is packed."""
    request, asked = context.request, context.request.package or Package()
    collected = await relocated(context, "artifacts", collected)
    if not (asked.kind or request.artifacts or request.command or request.backend):
        return Packed(collected)  # A wheel in an install tree is only a file.
    tree = await in_thread(collect.below, context, asked.folder) if asked.folder else collected
    files = collected if asked.folder else {}
    if asked.kind == "archive":
        if not tree:
            raise UsageError(
                "the build made nothing to put in the archive", "Set `package.from` in orch.toml."
            )
        tree = await relocated(context, "archive", tree) if asked.folder else tree
        make = partial(_archive, context, asked, tree)
        key = digest_text(_FORMAT, repr(asked), repr(tree), context.made.project, context.made.version)
        return Packed(files | as_entries(await once(context, "package", "archive", key, make)), tree=tree)
    if asked.kind and (asked.folder or asked.command or not _wheels(context, collected)):
        files = files | await staged.wheel_of(context, asked, tree)
    else:
        files = collected
    finished, wheels = dict(files), _wheels(context, files)
    for name in wheels:
        del finished[name]
        make = partial(
            finishing.finish, context, asked, posixpath.basename(name), files[name], len(wheels) == 1
        )
        grafts = repr(context.request.verify) + context.state() if asked.repair else ""
        key = digest_text(_FORMAT, repr(asked), name, files[name].content, grafts)
        made = as_entries(await once(context, "package", label_of(name), key, make))
        finished |= {posixpath.join(posixpath.dirname(name), each): entry for each, entry in made.items()}
    return Packed(finished, _wheels(context, finished))


def _wheels(context: Context, files: Entries) -> tuple[str, ...]:
    """In a folder of artifacts, one that came with the checkout or has no wheel's name is only a file."""
    names = [name for name, entry in files.items() if name.endswith(".whl") and entry.is_file]
    globs = context.request.artifacts
    if names and globs and not any(glob.endswith(".whl") for glob in globs):
        uploaded = {entry.content for entry in context.workspace.uploaded.values()}
        names = [
            name
            for name in names
            if finishing.WHEEL_NAME.fullmatch(posixpath.basename(name))
            and files[name].content not in uploaded
        ]
    return tuple(names)


def label_of(wheel: str) -> str:
    """Without the version, which may change with every commit."""
    return re.sub(r"-[^-/]*(-[^/]*)$", r"\1", wheel)


async def _archive(context: Context, asked: Package, tree: Entries, task: Task) -> Entries:
    blobs = context.workspace.blobs
    machines = {each.machine for each in (await in_thread(elf.survey, blobs, tree)).values()}
    name, version = asked.name or context.made.project or "package", asked.version or context.made.version
    target = asked.platform or f"linux_{min(machines, default=platform.machine())}"
    stem = re.sub(r"[^\w.+-]", "_", "-".join(filter(None, (name, version, target))))
    if _HAS_A_MEANING.match(asked.platform):
        await finishing.check_tags(context, f"{stem}.tar.gz", tree, asked.platform)
    tree, debug = await finishing.split_debug(context, asked, stem, tree, task)
    return {f"{stem}.tar.gz": await in_thread(archive.pack, blobs, stem, tree), **debug}
