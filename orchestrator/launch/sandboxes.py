"""Chooses the best sandbox that works on this machine."""

import os
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import ClusterError, UsageError
from orchestrator.launch.embedded.home import Home
from orchestrator.sandbox import landlock
from orchestrator.sandbox.bubblewrap import Bubblewrap
from orchestrator.sandbox.fixed_root import FixedRoot
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.landlock import Landlocked
from orchestrator.sandbox.sandbox import ROOT, NoSandbox, Sandbox
from orchestrator.store.folders import cache_folder

_NOTICE = "No sandbox ({why}): builds take turns, and generators run alone. {remedy}"


def choose(hidden: Sequence[str], bwrap: str, scratch: Path) -> tuple[Sandbox, str]:
    """Also a notice, if it is none. `bwrap` is empty if none is wanted."""
    sandbox = Bubblewrap(tuple(hidden), program=bwrap)
    if not bwrap:
        why, remedy = "ORCH_SANDBOX is off", "Unset it to get it back."
    elif problem := sandbox.problem(scratch):
        why, remedy = (
            textwrap.shorten(problem.cause.splitlines()[0], 160),
            "`orch doctor` says how to get it.",
        )
    else:
        return sandbox.tuned(scratch), ""
    return NoSandbox(tuple(hidden)), _NOTICE.format(why=why, remedy=remedy)


def keeping_secrets(sandbox: Sandbox, secrets: Sequence[str], may_be_unconfined: bool) -> Sandbox:
    """For a coordinator or worker on a network, whose builds must not read its tokens."""
    if sandbox.has_overlays:
        return sandbox
    if landlock.is_available():
        return Landlocked(sandbox.hidden, secrets=tuple(secrets))
    if may_be_unconfined:
        return sandbox
    raise ClusterError(
        "neither the sandbox nor Landlock works here, so any build could read this machine's tokens and keys",
        "Allow user namespaces, as `orch doctor` explains, or Landlock (Linux 5.19). "
        "To accept that risk, give --unconfined.",
    )


def with_root(sandbox: Sandbox, home: Home, state: Path) -> Sandbox:
    """For a coordinator that keeps its workspaces below `state`."""
    if sandbox.has_overlays:
        return sandbox
    named = os.environ.get("ORCH_ROOT", "").strip()
    usual = (Path(ROOT), cache_folder() / "root", home.folder / "root")
    for path in [Path(named).expanduser()] if named else usual:
        root, why = FixedRoot(Path(os.path.realpath(path))), "it is not on the same mount as ORCH_HOME"
        try:
            if within(str(home.folder), [str(root.path)]) or within(str(root.path), home.hidden):
                raise OSError(0, "it overlaps ORCH_HOME")
            root.create()
            if root.is_on_the_mount_of(state):
                return replace(sandbox, root=str(root.path))
        except OSError as error:
            why = str(error.strerror)
    raise UsageError(
        f"builds cannot run at {str(root.path)[:200]}: {why}",
        "Set ORCH_ROOT to an empty folder of your own, on the same mount as ORCH_HOME.",
    )
