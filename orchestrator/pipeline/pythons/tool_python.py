"""Python environments that builds share and never change: for packaging tools, and to try a wheel in."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.action.model import Action, Writes
from orchestrator.pipeline.pythons import private_python
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.sandbox.sandbox import FOLDERS
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import empty_folder
from orchestrator.wire.messages import Borrowed
from orchestrator.workspace.execution_root import ExecutionRoot

VENV = "home/venv"  # Not /orch/python, or a run path into the build's environment would seem to work.


@dataclass(frozen=True)
class ToolPython:
    root: Path  # laid out like a workspace, and empty but for the environment
    interpreter: str

    @property
    def prefix(self) -> str:
        return os.path.dirname(os.path.dirname(self.interpreter))

    def action(
        self, root: ExecutionRoot, arguments: Sequence[str], folder: str = "", **variables: str
    ) -> Action:
        """Runs its `python` on the workspace, which stays as it is."""
        seen_at = f"{root.sandbox.root_of(self.root)}/{VENV}"
        return Action(
            argv=(f"{seen_at}/bin/python", "-I", *arguments),
            folder=folder or root.build_folder,
            writes=Writes.DISCARD,
            variables={
                **variables,
                "PATH": f"{seen_at}/bin:{root.environment.variables['PATH']}",
                "VIRTUAL_ENV": seen_at,
            },
            environment=replace(root.environment, mounts=(*root.environment.mounts, self.prefix)),
            mounted={seen_at: self.root / VENV},
        )


async def provide(
    pythons: Pythons, version: str, requires: Sequence[str], borrowed: Borrowed | None = None
) -> ToolPython:
    """With `borrowed`, it imports those frameworks from where they are."""
    interpreter = await asyncio.to_thread(pythons.interpreter_for, version)
    frameworks = borrowed.frameworks if borrowed else ()
    lent = [repr(borrowed)] if frameworks else []
    key = digest_text("tools", str(pythons.root.sandbox.has_overlays), interpreter, *lent, *requires)[:32]
    async with pythons.locks[key]:
        tool = ToolPython(private_python.latest(pythons.folder, key), interpreter)
        is_new_to_the_build = key not in pythons.used and (tool.root / "ready").exists()
        pythons.used.add(key)
        if is_new_to_the_build and await private_python.is_outdated(
            pythons, interpreter, tool.root, VENV, requires
        ):
            tool = ToolPython(private_python.successor(pythons.folder, key), interpreter)
        if not (tool.root / "ready").exists():
            await in_thread(empty_folder, tool.root)
            for name in FOLDERS:
                (tool.root / name).mkdir()
            if requires or frameworks:
                empty = await provide(pythons, version, ())
                await in_thread(shutil.copytree, empty.root / VENV, tool.root / VENV, symlinks=True)
                if borrowed and frameworks:
                    await private_python.borrow(
                        pythons, interpreter, tool.root, VENV, borrowed.folders, frameworks
                    )
                if requires:
                    await private_python.install(pythons, interpreter, tool.root, VENV, requires)
            else:
                await private_python.create(pythons, interpreter, tool.root, VENV, warm=True)
            (tool.root / "ready").touch()
        tool.root.touch()  # The collector goes by this time.
    return tool
