"""An attempt on the coordinator: a transaction that commits all of its files or none."""

import contextlib
import os
import posixpath
import shlex
import time
from dataclasses import replace
from pathlib import Path

from orchestrator.execute import overlay
from orchestrator.execute.depfile import parse_depfile
from orchestrator.execute.process import Finished
from orchestrator.stages import link_line
from orchestrator.stages.attempts import Dropped, Result
from orchestrator.stages.context import Context, in_thread, run_process
from orchestrator.stages.plan import Plan
from orchestrator.store.folders import remove
from orchestrator.workspace import changes
from orchestrator.workspace.index import is_private

_LINKED = "linked"
_LINK_READS = "link.d"


class LocalAttempt:
    def __init__(self, context: Context, plan: Plan, number: int, timeout: float, direct: bool) -> None:
        """A `direct` attempt writes the workspace itself. Unless it is pure, nothing may run beside it."""
        self._context = context
        self._workspace = context.workspace
        self._plan = plan
        self._variables = {"ORCH_ATTEMPT": str(number)}
        self._timeout = timeout
        self._direct = direct

    async def run(self) -> Result | Dropped:
        layer = overlay.create(self._workspace.scratch)
        try:
            return await (self._run_directly(layer) if self._direct else self._run_on_overlay(layer))
        finally:
            await in_thread(remove, layer)

    async def _run_on_overlay(self, layer: Path) -> Result | Dropped:
        workspace, index = self._workspace, self._workspace.index
        started_at = index.position
        finished = await self._execute(layer, layer / "upper")
        if finished.status:
            if "cross-device link" in finished.output:
                return Dropped("it renames a folder, which an overlay forbids", needs_direct=True)
            return self._failure(finished, layer)
        found = await in_thread(changes.read_overlay, workspace, layer)
        if changes.conflicts(workspace, found, started_at):
            return Dropped("another step wrote one of its files meanwhile")
        overtaken = frozenset(index.changes_after(started_at))
        written, deleted = changes.commit(
            workspace, layer, found, self._plan.name, started_at, self._is_private
        )
        result = Result(finished.output, "", None, written, deleted, overtaken)
        return replace(result, reads=self._reads(layer, found.imported))

    async def _run_directly(self, layer: Path) -> Result:
        workspace = self._workspace
        since = time.time_ns()
        finished = None
        try:
            finished = await self._execute(layer, workspace.root)
        finally:
            found = await in_thread(
                changes.scan, workspace, since, self._outputs() if self._plan.pure else None
            )
            if not finished or finished.status:
                changes.undo(workspace, found.indexed)
        if finished.status:
            return self._failure(finished, layer)
        written, deleted = changes.adopt(workspace, found.indexed, self._plan.name, self._is_private)
        return Result(finished.output, "", self._reads(layer, found.imported), written, deleted)

    async def _execute(self, layer: Path, writable: Path) -> Finished:
        step = self._plan.step
        response_file = writable / self._locate(step.rspfile) if step.rspfile else None
        if response_file:
            response_file.parent.mkdir(parents=True, exist_ok=True)
            response_file.write_bytes(os.fsencode(step.rspfile_content))
        try:
            launch = self._context.launch(self._argv(layer), layer, self._variables, self._direct)
            return await run_process(launch, self._timeout)
        finally:
            if response_file:
                remove(response_file)

    def _argv(self, layer: Path) -> tuple[str, ...]:
        """A link also lists what it read, and leaves a mark before its POST_BUILD commands start."""
        link, toolchain = self._plan.link, self._plan.toolchain
        if not link:
            return self._plan.argv
        scratch = shlex.quote(self._context.scratch_of(layer))
        command = self._plan.step.command
        command = f"{command[: link.end]} && : > {scratch}/{_LINKED}{command[link.end :]}"
        if link.driver and toolchain and toolchain.lists_reads:
            end = link.driver.end
            command = f"{command[:end]} -Xlinker --dependency-file={scratch}/{_LINK_READS}{command[end:]}"
        return ("/bin/sh", "-c", command)

    def _failure(self, finished: Finished, layer: Path) -> Result:
        in_linker = bool(self._plan.link) and not (layer / "scratch" / _LINKED).exists()
        return Result(finished.output, finished.reason, final=in_linker)

    def _reads(self, layer: Path, imported: list[str]) -> tuple[str, ...] | None:
        plan, files = self._plan, self._context.files
        reads = [f"{files.root}/{path}" for path in imported]
        if plan.link:
            with contextlib.suppress(FileNotFoundError):
                names = link_line.read_dependencies(
                    os.fsdecode((layer / "scratch" / _LINK_READS).read_bytes())
                )
                folder = plan.link.driver.folder if plan.link.driver else plan.folder
                # LTO's temporary files are gone by now.
                reads += filter(files.digest, (posixpath.join(folder, name) for name in names))
            reads += plan.link.candidates
        elif plan.step.depfile:
            try:
                names = parse_depfile(os.fsdecode(files.read(posixpath.join(plan.folder, plan.step.depfile))))
            except (OSError, ValueError):
                return None
            reads += (posixpath.join(plan.folder, name) for name in names)
        elif plan.stage == "compile":
            return None
        return tuple(dict.fromkeys(reads))

    def _is_private(self, path: str) -> bool:
        return is_private(path) or (self._plan.stage == "link" and path in self._outputs())

    def _outputs(self) -> list[str]:
        return [path for output in self._plan.outputs if (path := place_of(self._context, output))]

    def _locate(self, path: str) -> str:
        return place_of(self._context, posixpath.join(self._plan.folder, path))


def place_of(context: Context, path: str) -> str:
    """Where in the workspace a write to `path` lands. The last name may be a symlink, and is not followed."""
    folder, _, name = posixpath.normpath(path).rpartition("/")
    inside = context.files.locate(folder)
    return f"{inside}/{name}" if inside.partition("/")[0] in ("src", "build") else ""
