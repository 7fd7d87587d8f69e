"""The bubblewrap sandbox, in which every command sees the same paths."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.sandbox import host_view, process, volatile
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.process import Launch
from orchestrator.store.folders import remove
from orchestrator.wire.messages import Environment

ROOT = "/orch"
PYTHON = f"{ROOT}/python"
TOOLCHAIN = f"{ROOT}/toolchain"
# The folders of a workspace or a view. The last two are only mount points, as is python unless it is private.
FOLDERS = ("src", "build", "home", "python", "toolchain", "git")
UNBLOCK = (
    "Allow user namespaces (Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0; "
    "Docker: --security-opt for each of seccomp, apparmor and systempaths=unconfined, "
    "with ORCH_HOME on a volume)."
)

_NOBODY = 65534
# The kernel ends a PID namespace with its first process, and shields that one from its own signals. So a
# shell stays first, and the command is its child.
_FIRST_PROCESS = ("/bin/sh", "-c", '"$@"; exit', "orch")


def prefixes(environment: Environment) -> dict[str, Path]:
    """This machine's folders that commands see at fixed paths."""
    named = {PYTHON: environment.python, TOOLCHAIN: environment.toolchain}
    return {path: Path(folder) for path, folder in named.items() if folder}


@dataclass(frozen=True)
class Sandbox:
    bwrap: str  # empty where user namespaces are blocked: commands then run at the workspace's real path
    hidden: tuple[str, ...]  # Orch's own state, which a mount such as ~/.local would otherwise show
    volatile: bool = False  # Its overlays are mounted by `volatile`.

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
        shipped: Mapping[str, Path] | None = None,
        devices: Sequence[Path] = (),
        temporary: Path | None = None,
        stock: bool = False,
    ) -> Launch:
        """With `overlay`, writes to the workspace land in `overlay/upper`. `shared` adds writable mounts.

        `host_view.options` tells of the last two.
        """
        variables = {"HOME": f"{self.root_of(workspace)}/home", **environment.variables}
        if not self.bwrap:
            variables["GIT_CEILING_DIRECTORIES"] = str(workspace.parent)  # ORCH_HOME may lie in a repository.
            return Launch(process.under_reaper(argv), variables, folder)
        options = [self.bwrap, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1"]
        read_only = {**prefixes(environment), **(shipped or {})}
        grafts = {path: source for path, source in read_only.items() if not within(path, [ROOT])}
        options += [
            "--die-with-parent",
            *host_view.options(environment.mounts, grafts, self.hidden, temporary, stock),
        ]
        # Root in a namespace cannot chown, which makes tar and cp -a fail.
        user, group = (os.geteuid(), os.getegid()) if os.geteuid() else (_NOBODY, _NOBODY)
        options += ["--uid", str(user), "--gid", str(group)]
        if overlay and self.volatile:
            options = [*volatile.mounting(workspace, overlay), *options, "--bind", f"{overlay}/upper", ROOT]
        elif overlay:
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
        for path in sorted(read_only.keys() - grafts.keys()):
            options += ["--ro-bind", str(read_only[path]), path]
        for device in devices:
            options += ["--dev-bind", str(device), str(device)]
        for inside, outside in (shared or {}).items():
            options += ["--ro-bind" if inside.startswith(ROOT) else "--bind", str(outside), inside]
        return Launch([*options, "--chdir", folder, *_FIRST_PROCESS, *argv], variables, in_namespace=True)

    def tuned(self, scratch: Path) -> "Sandbox":
        """With volatile overlays, unless util-linux is missing or may not make namespaces."""
        faster = replace(self, volatile=True)
        with suppress(OSError):
            if self.bwrap and not faster.problem(scratch):
                return faster
        return self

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
