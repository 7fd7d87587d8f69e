"""What a networked coordinator and a worker both need of their machine."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.config import caps
from orchestrator.host import programs, resources
from orchestrator.launch import sandboxes
from orchestrator.launch.embedded.home import Home
from orchestrator.sandbox.sandbox import Sandbox


def sandbox(
    home: Home, scratch: Path, unconfined: bool, key: Path | None = None, sockets: Sequence[Path] = ()
) -> Sandbox:
    names = ("strace", "bwrap") if caps.wants_sandbox() else ("strace",)
    paths = programs.find(dict.fromkeys(names, ""), os.environ.get("PATH", ""))
    secrets = (*home.hidden, *([os.path.realpath(key)] if key else []))
    hidden = (*secrets, *map(os.path.realpath, sockets))
    found, notice = sandboxes.choose(hidden, str(paths.get("bwrap", "")), scratch)
    found = replace(sandboxes.keeping_secrets(found, secrets, unconfined), hardware=resources.hardware())
    if notice:
        print(f"warning: {notice}", file=sys.stderr, flush=True)
    return found.with_tracer(str(paths["strace"]), scratch)


def memory(text: str | None) -> int:
    usable, warning = caps.memory("--memory", text or "", resources.memory())
    if warning:
        print(f"warning: {warning}", file=sys.stderr, flush=True)
    return usable
