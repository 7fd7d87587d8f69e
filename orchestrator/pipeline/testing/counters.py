"""Gathers the counters of coverage and of profiles, which all of a build's tests add to."""

from pathlib import Path

from orchestrator.action.reads import is_counters
from orchestrator.engine.engine import Engine
from orchestrator.pipeline import local_files, runtime_files
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.folders import walk
from orchestrator.store.tree import Entries

PART = "counters"


class Counters:
    def __init__(self, engine: Engine, folder: Path) -> None:
        self._engine = engine
        self._folder = folder
        seen_at = engine.root.sandbox.seen_at("/run/orch-counters", folder)
        self.mounted = {seen_at: folder}
        self.variables = {
            "GCOV_PREFIX": seen_at,
            "GCOV_PREFIX_STRIP": str(engine.root.path.count("/")),
            "LLVM_PROFILE_FILE": f"{seen_at}/profile/%m.profraw",
        }

    async def offer(self) -> None:
        files = await in_thread(self._stored)
        notes = await in_thread(runtime_files.coverage_notes, self._engine)
        local_files.offer(self._engine, PART, files | notes)

    def _stored(self) -> Entries:
        put = self._engine.root.workspace.blobs.put_file
        return {
            name: put(self._folder / name, status) for name, status in walk(self._folder) if is_counters(name)
        }
