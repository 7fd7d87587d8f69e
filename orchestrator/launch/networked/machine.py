"""What a networked coordinator and a worker both need of their machine."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from orchestrator.config import caps
from orchestrator.errors import ClusterError
from orchestrator.host import programs, resources
from orchestrator.launch.embedded.home import Home
from orchestrator.sandbox.bubblewrap import Bubblewrap


def sandbox(home: Home, scratch: Path, *secret: Path) -> Bubblewrap:
    """Without one, a build could read the tokens and other builds' files, so there is no fallback."""
    paths = programs.find({"bwrap": "", "strace": ""}, os.environ.get("PATH", ""))
    found = Bubblewrap((*home.hidden, *map(os.path.realpath, secret)), program=str(paths["bwrap"]))
    if problem := found.problem(scratch):
        raise ClusterError(f"the sandbox does not work here: {problem.cause}", problem.remedy)
    found = replace(found, hardware=resources.hardware())
    return found.tuned(scratch).with_tracer(str(paths["strace"]), scratch)


def memory(text: str | None) -> int:
    usable, warning = caps.memory("--memory", text or "", resources.memory())
    if warning:
        print(f"warning: {warning}", file=sys.stderr, flush=True)
    return usable
