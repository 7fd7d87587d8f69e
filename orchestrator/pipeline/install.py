"""Runs the project's install rules into a scratch folder."""

import posixpath
import shlex
import stat
from pathlib import Path

from orchestrator.action.key import Command, Variables
from orchestrator.action.model import Action, Writes
from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import run_packing
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import OrchError
from orchestrator.package import links
from orchestrator.pipeline.build_view import BuildView
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.blobs import BlobStore
from orchestrator.store.folders import walk
from orchestrator.store.tree import FOLDER, Entries


async def run(engine: Engine) -> Entries:
    root = engine.root
    staged = await stage(engine, "install", (root.environment.cmake, "--install", root.build_folder))
    stated = cache_entries(root, root.build_folder).get("CMAKE_INSTALL_PREFIX", "")
    prefix = posixpath.normpath(f"/{stated.strip('/')}").rstrip("/")
    names = {
        path: f"{path}/".removeprefix(f"{prefix}/").strip("/")
        for path in staged
        if path == prefix or not f"{prefix}/".startswith(f"{path}/")
    }
    found = await in_thread(links.gather, links.InMemory(staged, BuildView(root)), names)
    return {} if all(entry == FOLDER for entry in found.values()) else found


async def stage(engine: Engine, label: str, argv: tuple[str, ...], folder: str = "") -> Entries:
    """What a call of `cmake --install` installs, by the paths that it would be installed at."""
    root = engine.root
    folder = folder or root.build_folder

    async def install(task: SingleAttempt) -> Entries:
        (task.scratch / "installed").mkdir(parents=True, exist_ok=True)
        variables = {"DESTDIR": f"{task.scratch_seen_at}/installed"}
        task.check(
            await task.run(Action(argv=argv, folder=folder, variables=variables, writes=Writes.DISCARD)),
            shlex.join(argv),
            "the project's install rules failed",
            "To skip the rules, name targets with --target, or set `artifacts` in orch.toml.",
        )
        return await in_thread(_stored, root.workspace.blobs, task.scratch / "installed")

    command = Command(argv, Variables.of(root.environment))
    return await run_packing(engine, label, command, install)


def _stored(blobs: BlobStore, folder: Path) -> Entries:
    stored = {}
    for path, status in walk(folder):
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            raise OrchError(
                f"/{path} is installed as a pipe or a socket", "Leave it out of the install rules."
            )
        stored[f"/{path}"] = blobs.put_file(folder / path, status)
    return stored
