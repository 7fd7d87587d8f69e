"""Tells from a trace whether its command has relied on, or left, something that no stored result holds."""

import os
from collections.abc import Iterable, Sequence

from orchestrator.action.model import Unshared
from orchestrator.action.reads import start_of, written_in_git
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.host_view import TEMPORARY, within
from orchestrator.sandbox.tracer import Trace

_GO_NOTE = b"\x04\0\0\0Go\0\0"  # Go asks the kernel for the time, and not the C library.
_NEEDS_NO_CLOCK = "/ldconfig"


def why_unshared(trace: Trace, files: Files, keeps_writes: bool, has_shifted_clock: bool) -> Unshared | None:
    if trace.wanted_network:
        return Unshared.NETWORK
    if keeps_writes and (written_in_git(trace) or writes_outside(trace, files)):
        return Unshared.OUTSIDE
    if has_shifted_clock and any(
        (trace.without_library[path] and not path.removesuffix(".real").endswith(_NEEDS_NO_CLOCK))
        or _GO_NOTE in start_of(files, path, 4096)
        for path in trace.programs
    ):
        return Unshared.OWN_CLOCK
    return None


def writes_outside(trace: Trace, files: Files) -> bool:
    """In the workspace's folders that no index describes."""
    return any(
        path.startswith(f"{files.root}/") and not files.locate(path) and "/__pycache__" not in path
        for path in trace.written
    )


def left_on_the_machine(trace: Trace, files: Files, own: Sequence[str]) -> bool:
    """For a command with no sandbox. `own` are Orch's folders."""
    passing = [files.root, *own, "/dev", "/proc"]
    paths = (path for path in trace.written if not within(os.path.normpath(path), passing))
    return any(
        os.path.lexists(path) or not (path in trace.created or within(path, TEMPORARY))
        for path in paths
        if "/__pycache__" not in path
    )


def edits_repositories(trace: Trace, files: Files, places: Iterable[str]) -> bool:
    own = tuple(f"{files.root}/{top}/.git/" for top in places)
    return any(f"{files.resolve(path)}/".startswith(own) for path in written_in_git(trace))
