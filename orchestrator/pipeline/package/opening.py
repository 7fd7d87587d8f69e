"""Unpacks a wheel, and judges it by the build that it came from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.engine import unscheduled
from orchestrator.engine.engine import Engine
from orchestrator.errors import OrchError
from orchestrator.package import elf, tags, wheel
from orchestrator.pipeline.package.run_paths import relocated
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.actions import ActionResult
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING
from orchestrator.store.tree import Entries, Entry


@dataclass(frozen=True)
class Opened:
    """A wheel, with all that the state of its build decides about it."""

    name: str
    made: Entry
    files: Entries  # with the run paths that they are delivered with
    is_relocated: bool
    prebuilt: list[str]


async def open_wheel(engine: Engine, name: str, made: Entry, is_alone: bool) -> Opened:
    """No cache may skip this: the same bytes can be sound in one build, and downloaded in the next."""
    if not tags.of_wheel(name):
        raise OrchError(f"{name} is not named as a wheel is", "Name it NAME-VERSION-PYTHON-ABI-PLATFORM.whl.")
    unpacked = await _unpack(engine, name, made)
    binaries = await in_thread(elf.survey, engine.root.workspace.blobs, unpacked)
    if is_alone:
        unscheduled.refuse_if_fetched(engine.root, engine.recorder, name, unpacked, binaries)
    unscheduled.warn_of_foreign(engine.root, engine.recorder, name, unpacked, binaries)
    files = await relocated(engine.root, f"wheel {label_of(name)}", unpacked)
    return Opened(name, made, files, files != unpacked, prebuilt_of(engine, files, binaries))


async def _unpack(engine: Engine, name: str, made: Entry) -> Entries:
    """The cache remembers the members of the project's last wheel."""
    actions, request, blobs = engine.caches.actions, engine.root.request, engine.root.workspace.blobs
    key = digest_text("unpacked", request.config, label_of(name))
    last = None if request.no_cache else actions.get(key)
    if last and last.printed == made.content:
        contents = [entry.content for entry in last.outputs.values() if entry.is_file]
        if not await in_thread(blobs.find_missing, contents):
            return dict(last.outputs)
    files = await in_thread(wheel.unpack, blobs, name, made)
    actions.put(key, key, actions.put_read_set(NOTHING), ActionResult(files, made.content, 0))
    return files


def label_of(wheel: str) -> str:
    """Without the version, which may change with every commit."""
    return re.sub(r"-[^-/]*(-[^/]*)$", r"\1", wheel)


def prebuilt_of(engine: Engine, files: Entries, paths: Iterable[str]) -> list[str]:
    """Those that came with the checkout."""
    uploaded = {entry.content for entry in engine.root.workspace.uploaded.values()}
    return sorted(path for path in paths if files[path].content in uploaded)
