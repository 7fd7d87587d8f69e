"""The bubblewrap sandbox, in which every command sees the same paths."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orchestrator.execute import process
from orchestrator.execute.process import Launch
from orchestrator.store.folders import remove
from orchestrator.wire.messages import Environment

ROOT = "/orch"
PYTHON = f"{ROOT}/python"
# The folders of a workspace or a view. The last two are only mount points.
FOLDERS = ("src", "build", "home", "python", "git")

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix", "/sys")
_NOBODY = "65534"
# The kernel ends a PID namespace with its first process, and shields that one from its own signals. So a
# shell stays first, and the command is its child.
_FIRST_PROCESS = ("/bin/sh", "-c", '"$@"; exit', "orch")


@dataclass(frozen=True)
class Sandbox:
    bwrap: str  # empty where user namespaces are blocked: commands then run at the workspace's real path
    hidden: str  # Orch's own state, which a mount such as ~/.local would otherwise show

    def root_of(self, workspace: Path) -> str:
        """Where commands see a workspace."""
        return ROOT if self.bwrap else str(workspace)

    def launch(
        self,
        argv: Sequence[str],
        environment: Environment,
        workspace: Path,
        folder: str,
        *,
        overlay: Path | None = None,
        shared: Mapping[str, Path] | None = None,
    ) -> Launch:
        """With `overlay`, writes to the workspace land in `overlay/upper`. `shared` adds writable mounts."""
        variables = {"HOME": f"{self.root_of(workspace)}/home", **environment.variables}
        if not self.bwrap:
            return Launch(process.under_reaper(argv), variables, folder)
        options = [self.bwrap, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1"]
        options += ["--die-with-parent", *_host_options(environment.mounts, self.hidden)]
        if os.geteuid() == 0:  # Root in a namespace cannot chown, which makes tar and cp -a fail.
            options += ["--uid", _NOBODY, "--gid", _NOBODY]
        if overlay:
            options += [
                "--overlay-src",
                str(workspace),
                "--overlay",
                f"{overlay}/upper",
                f"{overlay}/work",
                ROOT,
            ]
        else:
            options += ["--bind", str(workspace), ROOT]
        if environment.python:
            options += ["--ro-bind", environment.python, PYTHON]
        for inside, outside in (shared or {}).items():
            options += ["--ro-bind" if inside.startswith(ROOT) else "--bind", str(outside), inside]
        return Launch([*options, "--chdir", folder, *_FIRST_PROCESS, *argv], variables, in_namespace=True)

    def problem(self, scratch: Path) -> str:
        """Why the sandbox does not work on this machine; empty if it does."""
        folder = Path(tempfile.mkdtemp(dir=scratch))
        try:
            for name in ("lower", "upper", "work"):
                (folder / name).mkdir()
            launch = self.launch(
                ["/bin/sh", "-c", ": > x"], Environment(), folder / "lower", ROOT, overlay=folder
            )
            result = process.run(launch, timeout=20)
            return (result.output.strip() or result.reason) if result.status else ""
        finally:
            remove(folder)


@cache
def _system_options() -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp"]
    for folder in _SYSTEM:
        if os.path.islink(folder):
            options += ["--symlink", os.readlink(folder), folder]
        elif os.path.isdir(folder):
            options += ["--ro-bind", folder, folder]
    resolver = os.path.realpath("/etc/resolv.conf")
    return options if _within(resolver, _SYSTEM) else [*options, "--ro-bind-try", resolver, resolver]


def _host_options(mounts: Sequence[str], hidden: str) -> list[str]:
    options = list(_system_options())
    mounted = list(_SYSTEM)
    for mount in sorted(mounts):
        if not _within(mount, mounted):
            options += ["--ro-bind-try", mount, mount]
            mounted.append(mount)
    return [*options, "--tmpfs", hidden] if _within(hidden, mounted) else options


def _within(path: str, folders: Sequence[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))
