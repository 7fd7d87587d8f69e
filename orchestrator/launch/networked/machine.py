"""What a networked coordinator and a worker both need of their machine."""

import os
import sys
from pathlib import Path

from orchestrator.config import caps
from orchestrator.errors import ClusterError
from orchestrator.host import programs, resources
from orchestrator.launch.embedded.home import Home
from orchestrator.sandbox.bubblewrap import UNBLOCK, Sandbox

_UNMASK = (
    "Something is mounted over a part of /proc. In Docker, give --security-opt systempaths=unconfined; in "
    "Kubernetes, procMount: Unmasked. With a GPU, turn off NVIDIA's hook disable-device-node-modification."
)


def sandbox(home: Home, scratch: Path, *secret: Path) -> Sandbox:
    """Without one, a build could read the tokens and other builds' files, so there is no fallback."""
    bwrap = programs.find({"bwrap": ""}, os.environ.get("PATH", ""))["bwrap"]
    found = Sandbox(str(bwrap), (*home.hidden, *map(os.path.realpath, secret)))
    if problem := found.problem(scratch):
        raise ClusterError(
            f"the sandbox does not work here: {problem}", _UNMASK if "mount proc" in problem else UNBLOCK
        )
    return found.tuned(scratch)


def memory(text: str | None) -> int:
    usable, warning = caps.memory("--memory", text or "", resources.memory())
    if warning:
        print(f"warning: {warning}", file=sys.stderr, flush=True)
    return usable
