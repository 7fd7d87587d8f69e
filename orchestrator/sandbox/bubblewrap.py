"""The bubblewrap sandbox, in which every command sees the same paths."""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.sandbox import host_view, overlay, process, volatile
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.process import Launch
from orchestrator.sandbox.sandbox import ROOT, Mounts, Sandbox, prefixes
from orchestrator.wire.messages import Environment

_UNBLOCK = (
    "Allow user namespaces. In Docker, give --security-opt for each of seccomp, apparmor and "
    "systempaths=unconfined, with ORCH_HOME on a volume. On Ubuntu, have an administrator save this as "
    "/etc/apparmor.d/orch, and run `apparmor_parser -r` on it:\n"
    "abi <abi/4.0>,\n"
    "include <tunables/global>\n"
    'profile orch "{program}" flags=(unconfined) {{\n'
    "  userns,\n"
    "}}"
)
_UNMASK = (
    "Something is mounted over a part of /proc. In Docker, give --security-opt systempaths=unconfined; in "
    "Kubernetes, procMount: Unmasked. With a GPU, turn off NVIDIA's hook disable-device-node-modification."
)
_NOBODY = 65534
# The kernel ends a PID namespace with its first process, and shields that one from its own signals. So a
# shell stays first, and the command is its child.
_FIRST_PROCESS = ("/bin/sh", "-c", '"$@"; exit', "orch")


class Problem(NamedTuple):
    cause: str
    remedy: str


@dataclass(frozen=True)
class Bubblewrap(Sandbox):
    has_overlays = True
    program: str = "bwrap"
    volatile: bool = False  # Its overlays are mounted by `volatile`.

    def seen_at(self, fixed: str, real: Path) -> str:
        return self.root if fixed == ROOT else fixed

    def visible(self, mounts: Sequence[str]) -> tuple[str, ...]:
        folders = (self.root, *host_view.SYSTEM, *mounts, *map(os.path.realpath, mounts))
        return tuple({f"{folder.rstrip('/')}/" for folder in folders})

    def launch(
        self, argv: Sequence[str], environment: Environment, workspace: Path, folder: str, mounts: Mounts
    ) -> Launch:
        # Root in a namespace cannot chown, which makes tar and cp -a fail.
        user, group = (os.geteuid(), os.getegid()) if os.geteuid() else (_NOBODY, _NOBODY)
        options = [self.program, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1"]
        options += ["--die-with-parent", "--uid", str(user), "--gid", str(group)]
        options += ["--unshare-net"] if mounts.offline else []
        options += _temporary_folders(workspace, mounts.temporary)
        root = self.root
        if not (layer := mounts.overlay):
            options += ["--bind", str(workspace), root]
        elif self.volatile:
            options = [*volatile.mounting(workspace, layer), *options, "--bind", f"{layer}/upper", root]
        else:
            options += ["--overlay-src", str(workspace), "--overlay", f"{layer}/upper", f"{layer}/work", root]
        read_only = {**prefixes(environment), **mounts.shipped}
        grafts = {path: source for path, source in read_only.items() if not within(path, [root])}
        options += host_view.options(environment.mounts, grafts, self.hidden, mounts.system_only)
        for path in sorted(read_only.keys() - grafts.keys()):
            options += ["--ro-bind", str(read_only[path]), path]
        for device in mounts.devices:
            options += ["--dev-bind", str(device), str(device)]
        for inside, outside in mounts.shared.items():
            options += ["--ro-bind" if inside.startswith(ROOT) else "--bind", str(outside), inside]
        variables = {"HOME": f"{root}/home", **environment.variables}
        return Launch([*options, "--chdir", folder, *_FIRST_PROCESS, *argv], variables, in_namespace=True)

    def tuned(self, scratch: Path) -> "Bubblewrap":
        """With volatile overlays, unless util-linux is missing or may not make namespaces."""
        faster = replace(self, volatile=True)
        with suppress(OSError):
            if not faster.problem(scratch):
                return faster
        return self

    def problem(self, scratch: Path) -> Problem | None:
        """Why the sandbox does not work on this machine, with its files in that folder."""
        with overlay.temporary(scratch) as layer:
            try:  # An overlay would mount all the same, and then fail to replace a folder.
                os.setxattr(layer, "user.orch", b"")
            except OSError:
                return Problem(
                    "ORCH_HOME's file system has no user attributes, which overlays need",
                    "Put ORCH_HOME on a local disk, such as ext4 or XFS.",
                )
            argv, mounts = ["/bin/sh", "-c", ": > x"], Mounts(overlay=layer)
            finished = process.run(
                self.launch(argv, Environment(), layer / "scratch", ROOT, mounts), timeout=20
            )
        cause = finished.output.strip() or finished.reason
        program = re.sub(r'["*?\[\]{}^\\]', r"\\\g<0>", os.path.realpath(self.program))
        remedy = _UNMASK if "mount proc" in cause else _UNBLOCK.format(program=program)
        return Problem(cause, remedy) if finished.status else None


def _temporary_folders(workspace: Path, parent: Path | None) -> list[str]:
    """Below the workspace they are symlinks, since a file can be renamed only within one mount."""
    words = []
    for place in host_view.TEMPORARY:
        if not parent:
            words += ["--tmpfs", place]
        elif (folder := Path(tempfile.mkdtemp(dir=parent))).is_relative_to(workspace):
            target = f"{ROOT}/{folder.relative_to(workspace)}"
            words += ["--symlink", os.path.relpath(target, os.path.dirname(place)), place]
        else:
            words += ["--bind", str(folder), place]
    return words
