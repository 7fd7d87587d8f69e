"""Python environments that builds share and never change: for packaging tools, and to try a wheel in."""

import asyncio
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.context import Context
from orchestrator.pipeline.pythons import private_python
from orchestrator.sandbox.bubblewrap import FOLDERS
from orchestrator.sandbox.process import Launch
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import empty_folder
from orchestrator.wire.messages import Borrowed

VENV = "home/venv"  # Not /orch/python, or a run path into the build's environment would seem to work.
_locks: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)


@dataclass(frozen=True)
class ToolPython:
    root: Path  # laid out like a workspace, and empty but for the environment
    interpreter: str

    @property
    def prefix(self) -> str:
        return os.path.dirname(os.path.dirname(self.interpreter))

    def launch(
        self, context: Context, arguments: Sequence[str], layer: Path, folder: str = "", **variables: str
    ) -> Launch:
        """Runs its `python` on an overlay of the workspace."""
        seen_at = f"{context.sandbox.root_of(self.root)}/{VENV}"
        variables |= {
            "PATH": f"{seen_at}/bin:{context.environment.variables['PATH']}",
            "VIRTUAL_ENV": seen_at,
        }
        environment = replace(context.environment, mounts=(*context.environment.mounts, self.prefix))
        argv = [f"{seen_at}/bin/python", "-I", *arguments]
        own = replace(context, request=replace(context.request, environment=environment))
        return own.launch(argv, layer, variables, folder=folder, mounted={seen_at: self.root / VENV})


async def provide(
    context: Context, version: str, requires: Sequence[str], borrowed: Borrowed | None = None
) -> ToolPython:
    """With `borrowed`, it imports those frameworks from where they are."""
    interpreter = await asyncio.to_thread(context.interpreter_for, version)
    frameworks = borrowed.frameworks if borrowed else ()
    lent = [repr(borrowed)] if frameworks else []
    key = digest_text("tools", str(bool(context.sandbox.bwrap)), interpreter, *lent, *requires)[:32]
    async with _locks[context.pythons / key]:
        tool = ToolPython(private_python.latest(context.pythons, key), interpreter)
        is_new_to_the_build = key not in context.made.pythons and (tool.root / "ready").exists()
        context.made.pythons.add(key)
        if is_new_to_the_build and await private_python.is_outdated(
            context, interpreter, tool.root, VENV, requires
        ):
            tool = ToolPython(private_python.successor(context.pythons, key), interpreter)
        if not (tool.root / "ready").exists():
            await in_thread(empty_folder, tool.root)
            for name in FOLDERS:
                (tool.root / name).mkdir()
            if requires or frameworks:
                empty = await provide(context, version, ())
                await in_thread(shutil.copytree, empty.root / VENV, tool.root / VENV, symlinks=True)
                if borrowed and frameworks:
                    await private_python.borrow(
                        context, interpreter, tool.root, VENV, borrowed.folders, frameworks
                    )
                if requires:
                    await private_python.install(context, interpreter, tool.root, VENV, requires)
            else:
                await private_python.create(context, interpreter, tool.root, VENV, warm=True)
            (tool.root / "ready").touch()
        tool.root.touch()  # The collector goes by this time.
    return tool
