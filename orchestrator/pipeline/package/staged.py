"""A wheel from a tree that the build has staged: by that tree's own backend, or by Orch."""

import json
import posixpath
import shlex
import tomllib
from collections.abc import Awaitable, Callable
from functools import partial

from orchestrator.action.key import Command, Variables
from orchestrator.action.model import Action, Writes
from orchestrator.action.observations import Fact
from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import run_packing
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import OrchError, UsageError
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.shims import programs
from orchestrator.package import elf, links, metadata
from orchestrator.pipeline.own_command import ASK_REQUIREMENTS, BUILD_WHEEL
from orchestrator.pipeline.package.finishing import pack
from orchestrator.pipeline.pythons import tool_python
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import walk
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind
from orchestrator.wire.messages import Package

_FORMAT = "5"  # of what is packed and checked


def command_for(engine: Engine, asked: Package, files: Entries, more: str = "") -> Command:
    """For a step that packs these files."""
    settings = {
        "what goes into the package changed": digest_text(_FORMAT, repr(files)),
        "the package's settings differ": f"{asked} {engine.root.environment.python_version} {more}",
        "the project's name or version differs": repr(engine.recorder.project),
    }
    return Command((), Variables.of(engine.root.environment), settings=settings)


async def wheel_of(engine: Engine, pythons: Pythons, asked: Package, tree: Entries) -> Entries:
    packer = packer_of(engine, pythons, asked, tree)

    async def make(task: SingleAttempt) -> Entries:
        return await (packer(task, {}) if packer else _by_orch(engine, asked, tree, task))

    has_backend = bool(packer) and not asked.command
    return await run_packing(engine, "wheel", command_for(engine, asked, tree), make, has_backend)


def packer_of(
    engine: Engine, pythons: Pythons, asked: Package, tree: Entries
) -> Callable[[SingleAttempt, Entries], Awaitable[Entries]] | None:
    """The project's own, if it has one. It finds the given files in place of the workspace's."""
    blobs = engine.root.workspace.blobs
    pyproject = blobs.get(tree["pyproject.toml"].content) if "pyproject.toml" in tree else b""
    try:
        system = tomllib.loads(pyproject.decode("utf-8-sig")).get("build-system")
    except ValueError as error:
        raise UsageError(f"{asked.folder}/pyproject.toml is not valid TOML: {error}", "Mend it.") from None
    if asked.command:
        return partial(_by_command, engine, asked)
    if asked.folder and (system is not None or "setup.py" in tree):
        return partial(_by_backend, engine, pythons, asked, (system or {}).get("requires", ["setuptools"]))
    return None


async def _by_command(engine: Engine, asked: Package, task: SingleAttempt, given: Entries) -> Entries:
    """Whatever it strips or patches is discarded."""
    argv, folder = ("/bin/sh", "-c", engine.root.for_commands(asked.command)), asked.folder or "build"
    action = Action(
        argv=argv,
        folder=f"{engine.root.path}/{folder}",
        variables=programs.for_packing(engine.root),
        writes=Writes.RETURN_WHEELS,
    )
    result = await task.run(action, RunOptions(given=given))
    task.check(result, asked.command, "`package.command` failed")
    wheels = {
        posixpath.basename(path): entry for path, entry in result.changed.returned.items() if entry.is_file
    }
    if not wheels:
        raise OrchError("`package.command` wrote no wheel", "Have it write one under src/ or build/.")
    return wheels


async def _by_backend(
    engine: Engine, pythons: Pythons, asked: Package, requires: list[str], task: SingleAttempt, given: Entries
) -> Entries:
    scratch, seen_at = task.scratch, task.scratch_seen_at
    requires = [*engine.root.request.requires, "build", *map(str, requires)]

    async def run(*arguments: str) -> None:
        tool = await tool_python.provide(
            pythons, engine.root.environment.python_version, list(dict.fromkeys(requires))
        )
        task.check(
            await task.run(
                tool.action(engine.root, arguments, f"{engine.root.path}/{asked.folder}"),
                RunOptions(given=given),
            ),
            shlex.join(["python", *arguments]),
            f"the backend in {asked.folder} failed",
        )

    await run("-c", ASK_REQUIREMENTS, f"{seen_at}/requires.json")
    requires += json.loads((scratch / "requires.json").read_bytes())
    await run(*BUILD_WHEEL, f"{seen_at}/dist")
    put = engine.root.workspace.blobs.put_file
    return {
        name: await in_thread(put, scratch / "dist" / name, status) for name, status in walk(scratch / "dist")
    }


async def _by_orch(engine: Engine, asked: Package, tree: Entries, task: SingleAttempt) -> Entries:
    name, members = await members_by_orch(engine, asked, tree, task.reads)
    try:
        return {name: await pack(engine, members)}
    except ValueError as error:
        raise UsageError(
            f"cannot pack the wheel: {error}", "Stage no .dist-info folder, and only UTF-8 names."
        ) from None


async def members_by_orch(
    engine: Engine, asked: Package, tree: Entries, reads: set[str]
) -> tuple[str, Entries]:
    """The wheel's name, and the tree with its metadata. It adds to `reads` what that comes from."""
    blobs, files = engine.root.workspace.blobs, engine.root.files
    tree = {
        name: entry
        for name, entry in links.without_links(tree).items()
        if "/__pycache__/" not in f"/{name}/" and name != "pyproject.toml"
    }
    if empty := sorted(name for name, entry in tree.items() if entry == FOLDER):
        more = f" and {len(empty) - 1:,} more" if len(empty) > 1 else ""
        engine.recorder.note(f"pip will not install the wheel's empty folder {empty[0]}{more}.", warning=True)
    if not tree:
        raise UsageError("the build made nothing to put in the wheel", "Set `package.from` in orch.toml.")
    if stray := min(tree.keys() & {"__init__.py", "CMakeCache.txt"}, default=""):
        raise UsageError(
            f"the wheel would install {stray} at the top of site-packages",
            "Set `package.from` to the folder that holds your package's folder, and nothing else.",
        )
    folders = [
        f"{engine.root.path}/{folder}" for folder in (asked.folder, engine.root.project, "src") if folder
    ]
    reads.update(f"{Fact.CONTENT}:{folder}/pyproject.toml" for folder in folders)
    beside = next((folder for folder in folders if files.digest(f"{folder}/pyproject.toml")), "")

    def read(name: str) -> bytes:
        reads.add(f"{Fact.CONTENT}:{posixpath.join(beside, name)}")
        return files.read(posixpath.join(beside, name))

    described = metadata.describe(
        files.read(f"{beside}/pyproject.toml") if beside else b"",
        read,
        {key: value for key, value in (("name", asked.name), ("version", asked.version)) if value},
        {"name": engine.recorder.project.name, "version": engine.recorder.project.version or "0"},
        tag := metadata.tag_of(
            tree,
            await in_thread(elf.survey, blobs, tree),
            engine.root.environment.python_version,
            asked.platform,
        ),
    )
    for name, text in described.files.items():
        tree[f"{described.stem}.dist-info/{name}"] = Entry(Kind.FILE, blobs.put(text), len(text))
    return f"{described.stem}-{tag}.whl", tree
