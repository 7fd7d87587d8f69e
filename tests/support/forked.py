"""Runs the real `orch` in a process that is forked from one which has done its imports.

They are most of the cost of a small command, and the tests run a thousand.
"""

import multiprocessing
import os
import sys
import tempfile
import threading
from multiprocessing.connection import wait
from pathlib import Path

from orchestrator.cli.app import PARTS
from orchestrator.cli.main import main
from tests.support.driver import PROGRAM, Driver, Result

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([f"orchestrator.cli.{name}" for name in ("app", "main", *PARTS)])
_REAPING = threading.Lock()  # Starting a process also reaps those of other threads.


def _become_orch(arguments, folder, variables, outputs):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for number, path in enumerate(outputs, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), number)
    sys.argv = [str(PROGRAM), *arguments]
    main()


class ForkedDriver(Driver):
    def run(self, *arguments, cwd=None, **variables):
        if variables:  # Some of them act only when Python starts.
            return super().run(*arguments, cwd=cwd, **variables)
        with tempfile.TemporaryDirectory() as folder:
            outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
            order = (list(map(os.fspath, arguments)), cwd or os.getcwd(), self.variables, outputs)
            process = _FORKS.Process(target=_become_orch, args=order, daemon=True)
            with _REAPING:
                process.start()
            wait([process.sentinel])
            with _REAPING:
                process.join()
            return Result(process.exitcode, *(path.read_text() for path in outputs))
