"""A wheel from a tree that the build has staged: by that tree's own backend, or by Orch."""

import contextlib
import json
import posixpath
import shlex
import tomllib
from collections.abc import AsyncIterator
from functools import partial

from orchestrator.context import Context
from orchestrator.engine.single import Task, once
from orchestrator.errors import OrchError, UsageError
from orchestrator.package import elf, links, metadata, wheel
from orchestrator.pipeline.own_command import ASK_REQUIREMENTS, BUILD_WHEEL
from orchestrator.pipeline.pythons import tool_python
from orchestrator.sandbox.threads import in_thread, run_process
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import walk
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind, as_entries
from orchestrator.wire.messages import Package
from orchestrator.workspace import changes


async def wheel_of(context: Context, asked: Package, tree: Entries) -> Entries:
    blobs = context.workspace.blobs
    pyproject = blobs.get(tree["pyproject.toml"].content) if "pyproject.toml" in tree else b""
    try:
        system = tomllib.loads(pyproject.decode("utf-8-sig")).get("build-system")
    except ValueError as error:
        raise UsageError(f"{asked.folder}/pyproject.toml is not valid TOML: {error}", "Mend it.") from None
    if asked.command:
        make = partial(_by_command, context, asked)
    elif asked.folder and (system is not None or "setup.py" in tree):
        make = partial(_by_backend, context, asked, (system or {}).get("requires", ["setuptools"]))
    else:
        make = partial(_by_orch, context, asked, tree)
    key = digest_text(repr(asked), context.environment.python_version, context.state(), repr(tree))
    return as_entries(await once(context, "package", "wheel", key, make))


async def _by_command(context: Context, asked: Package, task: Task) -> Entries:
    """Whatever it strips or patches is discarded with its overlay, or undone."""
    workspace, argv = context.workspace, ["/bin/sh", "-c", context.for_commands(asked.command)]
    async with _discarding_writes(context):
        launch = context.launch(argv, task.layer, folder=f"{context.root}/{asked.folder or 'build'}")
        task.check(await run_process(task.heard(launch)), asked.command, "`package.command` failed")
        if context.sandbox.bwrap:
            found = await in_thread(changes.read_overlay, workspace, task.layer)
        else:
            found = await in_thread(changes.scan, workspace, context.files.created)
    wheels = {
        posixpath.basename(change.path): change.entry
        for change in found.indexed
        if change.entry and change.entry.is_file and change.path.endswith(".whl")
    }
    if not wheels:
        raise OrchError("`package.command` wrote no wheel", "Have it write one under src/ or build/.")
    return wheels


async def _by_backend(context: Context, asked: Package, requires: list[str], task: Task) -> Entries:
    scratch, seen_at = task.layer / "scratch", context.scratch_of(task.layer)
    requires = [*context.request.requires, "build", *map(str, requires)]

    async def run(*arguments: str) -> None:
        tool = await tool_python.provide(
            context, context.environment.python_version, list(dict.fromkeys(requires))
        )
        launch = tool.launch(context, arguments, task.layer, f"{context.root}/{asked.folder}")
        task.check(
            await run_process(launch),
            shlex.join(["python", *arguments]),
            f"the backend in {asked.folder} failed",
        )

    async with _discarding_writes(context):
        await run("-c", ASK_REQUIREMENTS, f"{seen_at}/requires.json")
        requires += json.loads((scratch / "requires.json").read_bytes())
        await run(*BUILD_WHEEL, f"{seen_at}/dist")
    put = context.workspace.blobs.put_file
    return {
        name: await in_thread(put, scratch / "dist" / name, status) for name, status in walk(scratch / "dist")
    }


async def _by_orch(context: Context, asked: Package, tree: Entries, task: Task) -> Entries:
    blobs, files = context.workspace.blobs, context.files
    tree = {
        name: entry
        for name, entry in links.without_links(tree).items()
        if "/__pycache__/" not in f"/{name}/" and name != "pyproject.toml"
    }
    if empty := sorted(name for name, entry in tree.items() if entry == FOLDER):
        more = f" and {len(empty) - 1:,} more" if len(empty) > 1 else ""
        context.recorder.note(
            f"pip will not install the wheel's empty folder {empty[0]}{more}.", warning=True
        )
    if not tree:
        raise UsageError("the build made nothing to put in the wheel", "Set `package.from` in orch.toml.")
    if stray := min(tree.keys() & {"__init__.py", "CMakeCache.txt"}, default=""):
        raise UsageError(
            f"the wheel would install {stray} at the top of site-packages",
            "Set `package.from` to the folder that holds your package's folder, and nothing else.",
        )
    folders = (f"{context.root}/{folder}" for folder in (asked.folder, context.project, "src") if folder)
    beside = next((folder for folder in folders if files.digest(f"{folder}/pyproject.toml")), "")
    described = metadata.describe(
        files.read(f"{beside}/pyproject.toml") if beside else b"",
        lambda name: files.read(posixpath.join(beside, name)),
        {key: value for key, value in (("name", asked.name), ("version", asked.version)) if value},
        {"name": context.made.project, "version": context.made.version or "0"},
        tag := metadata.tag_of(
            tree, await in_thread(elf.survey, blobs, tree), context.environment.python_version, asked.platform
        ),
    )
    for name, text in described.files.items():
        tree[f"{described.stem}.dist-info/{name}"] = Entry(Kind.FILE, blobs.put(text), len(text))
    try:
        return {f"{described.stem}-{tag}.whl": await in_thread(wheel.pack, blobs, tree)}
    except ValueError as error:
        raise UsageError(
            f"cannot pack the wheel: {error}", "Stage no .dist-info folder, and only UTF-8 names."
        ) from None


@contextlib.asynccontextmanager
async def _discarding_writes(context: Context) -> AsyncIterator[None]:
    """In the sandbox an overlay sees to that."""
    try:
        yield
    finally:
        if not context.sandbox.bwrap:
            found = await in_thread(changes.scan, context.workspace, context.files.created)
            changes.undo(context.workspace, found.indexed)
