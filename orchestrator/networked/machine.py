"""What a networked coordinator and a worker both need of their machine."""

import os
from pathlib import Path

from orchestrator.embedded.home import Home
from orchestrator.errors import ClusterError
from orchestrator.execute.sandbox import UNBLOCK, Sandbox
from orchestrator.host import programs


def sandbox(home: Home, scratch: Path, *secret: Path) -> Sandbox:
    """Without one, a build could read the tokens and other builds' files, so there is no fallback."""
    bwrap = programs.find({"bwrap": ""}, os.environ.get("PATH", ""))["bwrap"]
    found = Sandbox(str(bwrap), (*home.hidden, *map(os.path.realpath, secret)))
    if problem := found.problem(scratch):
        raise ClusterError(f"the sandbox does not work here: {problem}", UNBLOCK)
    return found
