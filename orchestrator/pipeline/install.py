"""Runs the project's install rules into a scratch folder."""

import os
import posixpath
import re
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.context import Context
from orchestrator.engine.single import Task, once
from orchestrator.errors import OrchError
from orchestrator.package import links
from orchestrator.pipeline.build_view import BuildView
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.sandbox.threads import in_thread, run_process
from orchestrator.store.blobs import BlobStore
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import walk
from orchestrator.store.tree import FOLDER, Entries, as_entries

_FORMAT = "2"  # of its result
_SCRIPT = "cmake_install.cmake"
_COPIED = re.compile(rb'^ *file\(INSTALL .*? FILES((?:\s+"[^"\n]*")+)', re.MULTILINE)
_OUTSIDE = "installed from outside"


async def run(context: Context) -> Entries:
    async def install(task: Task) -> Entries:
        argv = [context.environment.cmake, "--install", context.build_folder]
        task.check(
            await run_process(context.launch(argv, task.layer, {"DESTDIR": context.scratch_of(task.layer)})),
            shlex.join(argv),
            "the project's install rules failed",
            "If a built file is missing, try --clean. "
            "To skip the rules, name targets with --target, or set `artifacts` in orch.toml.",
        )
        return await in_thread(_stored, context.workspace.blobs, task.layer / "scratch")

    key = digest_text(_FORMAT, context.state(), *await in_thread(list, _stamps(context, _outside(context))))
    staged = as_entries(await once(context, "package", "install", key, install))
    stated = cache_entries(context, context.build_folder).get("CMAKE_INSTALL_PREFIX", "")
    prefix = posixpath.normpath(f"/{stated.strip('/')}").rstrip("/")
    names = {
        path: f"{path}/".removeprefix(f"{prefix}/").strip("/")
        for path in staged
        if path == prefix or not f"{prefix}/".startswith(f"{path}/")
    }
    found = await in_thread(links.gather, links.InMemory(staged, BuildView(context)), names)
    return {} if all(entry == FOLDER for entry in found.values()) else found


def _stored(blobs: BlobStore, folder: Path) -> Entries:
    """By the paths that they would be installed at."""
    stored = {}
    for path, status in walk(folder):
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            raise OrchError(
                f"/{path} is installed as a pipe or a socket", "Leave it out of the install rules."
            )
        stored[f"/{path}"] = blobs.put_file(folder / path, status)
    return stored


def _outside(context: Context) -> list[str]:
    """What the rules copy from outside the workspace. Only configure writes them."""
    files, database = context.files, context.workspace.database
    scripts = {f"{context.root}/{path}" for path in context.workspace.configured if path.endswith(_SCRIPT)}
    state = digest_text(*sorted(map(files.digest, scripts)))
    last_state, paths = database.fact(_OUTSIDE, ("", []))
    if state != last_state:
        texts = (files.read(script) for script in scripts if files.digest(script))
        words = os.fsdecode(b"".join(names for text in texts for names in _COPIED.findall(text))).split('"')
        paths = sorted({word for word in words if word.startswith("/") and not files.locate(word)})
        database.put_fact(_OUTSIDE, (state, paths))
    return list(paths)


def _stamps(context: Context, paths: list[str]) -> Iterator[str]:
    for path in paths:
        yield str(context.files.entry(path))
        for folder, _, names in sorted(os.walk(context.files.on_disk(path))):
            for name in (".", *sorted(names)):
                with suppress(OSError):
                    yield f"{name} {os.stat(f'{folder}/{name}').st_ctime_ns}"
