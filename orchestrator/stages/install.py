"""Runs the project's install rules into a scratch folder."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from orchestrator.execute.threads import in_thread, run_process
from orchestrator.stages.configure import cache_entries
from orchestrator.stages.context import Context
from orchestrator.stages.single import Task, once
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import walk
from orchestrator.store.tree import FOLDER, Entries, as_entries

_SCRIPT = "cmake_install.cmake"
_COPIED = re.compile(rb'^ *file\(INSTALL .*? FILES((?:\s+"[^"\n]*")+)', re.MULTILINE)
_OUTSIDE = "installed from outside"


async def run(context: Context) -> Entries:
    async def install(task: Task) -> Entries:
        argv = [context.environment.cmake, "--install", context.build_folder]
        stated = cache_entries(context, context.build_folder).get("CMAKE_INSTALL_PREFIX", "")
        prefix, folder = posixpath.normpath(stated).strip("/"), task.layer / "scratch"
        task.check(
            await run_process(context.launch(argv, task.layer, {"DESTDIR": context.scratch_of(task.layer)})),
            shlex.join(argv),
            "the project's install rules failed",
            "If a built file is missing, try --clean. "
            "To skip the rules, name targets with --target, or set `artifacts` in orch.toml.",
        )
        put = context.workspace.blobs.put_file
        stored = await in_thread(lambda: {path: put(folder / path, status) for path, status in walk(folder)})
        return {path.removeprefix(f"{prefix}/"): entry for path, entry in stored.items() if entry != FOLDER}

    key = digest_text(context.state(), *await in_thread(list, _stamps(context, _outside(context))))
    return as_entries(await once(context, "package", "install", key, install))


def _outside(context: Context) -> list[str]:
    """What the rules copy from outside the workspace. Only configure writes them."""
    files, ledger = context.files, context.workspace.ledger
    scripts = {f"{context.root}/{path}" for path in context.workspace.configured if path.endswith(_SCRIPT)}
    state = digest_text(*sorted(map(files.digest, scripts)))
    last_state, paths = ledger.fact(_OUTSIDE, ("", []))
    if state != last_state:
        texts = (files.read(script) for script in scripts if files.digest(script))
        words = os.fsdecode(b"".join(names for text in texts for names in _COPIED.findall(text))).split('"')
        paths = sorted({word for word in words if word.startswith("/") and not files.locate(word)})
        ledger.put_fact(_OUTSIDE, (state, paths))
    return list(paths)


def _stamps(context: Context, paths: list[str]) -> Iterator[str]:
    for path in paths:
        yield str(context.files.entry(path))
        for folder, _, names in sorted(os.walk(context.files.on_disk(path))):
            for name in (".", *sorted(names)):
                with suppress(OSError):
                    yield f"{name} {os.stat(f'{folder}/{name}').st_ctime_ns}"
