"""Runs one test: on the coordinator, in the sandbox of its group, or on a worker."""

import posixpath
import signal

from orchestrator.action.model import Action, Result, Status
from orchestrator.engine.engine import Engine
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.shared_sandbox import Ended, SharedSandbox
from orchestrator.ninja import shell
from orchestrator.pipeline import runtime_files
from orchestrator.pipeline.testing.ctest import Case
from orchestrator.sandbox.process import LEFT_OUT
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import Start
from orchestrator.store.tree import Entries
from orchestrator.workspace.file_view import FileView


class Runs:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._root = engine.root
        self._untraceable: set[str] = set()  # programs
        self._libraries: dict[str, list[str]] = {}  # by program

    async def here(self, case: Case, sandbox: SharedSandbox) -> Ended:
        """One that the tracer was in the way of, as it is of LeakSanitizer, runs again without."""
        action = self._action(case, sandbox.variables)
        ended = await sandbox.run(action, case.timeout, case.argv[0] not in self._untraceable)
        if ended.trace and (await in_thread(ended.trace.so_far)).uses_ptrace:
            self._untraceable.add(case.argv[0])
            return await sandbox.run(action, case.timeout, is_traced=False)
        return ended

    async def on_worker(self, case: Case, start: Start, on_device: bool, given: Entries) -> Result:
        root, variables = self._root, self._root.environment.variables
        words = (piece for word in (*case.argv, *case.listed("ENVIRONMENT")) for piece in shell.pieces(word))
        named = [posixpath.normpath(posixpath.join(case.folder, each)) for each in (*words, *case.argv)]
        for program in [path for path in named if root.files.locate(path) and root.files.digest(path)]:
            if program not in self._libraries:
                self._libraries[program] = await in_thread(runtime_files.libraries_of, root, program)
            named += self._libraries[program]
        options = RunOptions(
            worker=start.worker.partition("/")[0],
            slots=start.slots,
            memory=start.memory,
            timeout=case.timeout,
            given=given,
            named=[*named, *case.listed("REQUIRED_FILES")],
            view=FileView(root),
            on_device=on_device,
        )
        result = await self._engine.executor.run(self._action(case, variables), options)
        if result.succeeded and case.reads_output and LEFT_OUT in result.output:
            return Result(Status.NEEDS_MODE, reason="its output is too long to send whole")
        if result.exit_status == -signal.SIGILL and not on_device:
            return Result(Status.NEEDS_MODE, reason="it may have been built for another processor")
        return result

    def _action(self, case: Case, variables: dict[str, str]) -> Action:
        own = case.variables(variables | {"CTEST_INTERACTIVE_DEBUG_MODE": "1"})
        return Action(argv=case.argv, folder=case.folder, label=case.name, stage="test", variables=own)
