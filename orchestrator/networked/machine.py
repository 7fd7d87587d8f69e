"""What a networked coordinator and a worker both need of their machine."""

import os
import re
from pathlib import Path

from orchestrator.embedded.home import Home
from orchestrator.errors import ClusterError, UsageError
from orchestrator.execute.sandbox import UNBLOCK, Sandbox
from orchestrator.host import programs


def size(flag: str, text: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?([KMGT])(?:i?B)?", text.strip(), re.IGNORECASE)
    if not found or not float(found[1]):
        raise UsageError(f"{flag} is {text[:40]!r}", "Give a size with its unit, such as 512M or 16G.")
    return int(float(found[1]) * 1024 ** ("KMGT".index(found[2].upper()) + 1))


def sandbox(home: Home, scratch: Path, *secret: Path) -> Sandbox:
    """Without one, a build could read the tokens and other builds' files, so there is no fallback."""
    bwrap = programs.find({"bwrap": ""}, os.environ.get("PATH", ""))["bwrap"]
    found = Sandbox(str(bwrap), (*home.hidden, *map(os.path.realpath, secret)))
    if problem := found.problem(scratch):
        raise ClusterError(f"the sandbox does not work here: {problem}", UNBLOCK)
    return found
