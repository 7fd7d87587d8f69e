"""Probes each compiler once, and again only when one of its programs changes."""

import asyncio
import os
import posixpath
from collections.abc import Sequence

from orchestrator.compilers.compile_line import LAUNCHERS
from orchestrator.compilers.toolchain import Prober, Toolchain, find_program
from orchestrator.sandbox import overlay, process
from orchestrator.sandbox.process import Finished
from orchestrator.sandbox.threads import in_thread
from orchestrator.workspace.execution_root import ExecutionRoot

_PROBE_SECONDS = 120
_REMEMBERED = 256

Probed = dict[tuple[object, ...], Toolchain]  # by all builds


class Toolchains:
    def __init__(self, root: ExecutionRoot, probed: Probed) -> None:
        self._probed = probed
        self._root = root
        self._path = root.environment.variables.get("PATH", "")
        self._lock = asyncio.Lock()
        self._valid: dict[tuple[object, ...], Toolchain] = {}
        self._programs: dict[tuple[str, str], str] = {}

    def program(self, name: str, folder: str) -> str:
        """A program's path. A compiler that is a symlink to ccache gives way to the next one on PATH."""
        if (name, folder) not in self._programs:
            files = self._root.files
            places = [
                (name, self._path),
                *((posixpath.basename(name), entry) for entry in self._path.split(":")),
            ]
            found = ""
            for word, path in places:
                found = find_program(word, folder, path, files)
                if word == name and not found:
                    return ""
                if found and os.path.basename(os.path.realpath(found)) not in LAUNCHERS:
                    break
            self._programs[name, folder] = found
        return self._programs[name, folder]

    async def of(self, driver: str, language: str, flags: Sequence[str]) -> Toolchain:
        question = (driver, language, *flags)
        if question not in self._valid:
            async with self._lock:
                if question not in self._valid:
                    self._valid[question] = await self._probe(driver, language, flags)
        return self._valid[question]

    async def _probe(self, driver: str, language: str, flags: Sequence[str]) -> Toolchain:
        root = self._root
        key = (driver, language, *flags, root.path, *root.environment.variables.items())
        known = self._probed.get(key)
        if known and all(root.files.digest(path) == digest for path, digest in known.tools.items()):
            return known
        if root.files.locate(driver):
            await root.workspace.write_out()
        prober = Prober(self._run, root.files, root.build_folder, self._path)
        toolchain = await in_thread(prober.compiler, driver, language, flags)
        if len(self._probed) >= _REMEMBERED:
            self._probed.clear()
        if toolchain.family:
            self._probed[key] = toolchain
        return toolchain

    def _run(self, argv: Sequence[str]) -> Finished:
        with overlay.temporary(self._root.workspace.scratch) as layer:
            return process.run(self._root.launch(argv, layer, {"LC_ALL": "C"}), timeout=_PROBE_SECONDS)
