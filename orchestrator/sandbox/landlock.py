"""Without user namespaces, Landlock keeps a build's commands from Orch's tokens and keys."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.sandbox import host_view, process, reaper
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.process import Launch
from orchestrator.sandbox.sandbox import ROOT, Mounts, NoSandbox, prefixes
from orchestrator.wire.messages import Environment

_LEAST_VERSION = 2  # The first forbids every rename between folders.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


def is_available() -> bool:
    return reaper.landlock_version() >= _LEAST_VERSION


@dataclass(frozen=True)
class Landlocked(NoSandbox):
    """A command may read what a sandbox would show it, and write its tree and temporary files.

    The kernel also keeps it from the memory and variables of every process but its own.
    """

    secrets: tuple[str, ...] = ()

    def launch(
        self, argv: Sequence[str], environment: Environment, workspace: Path, folder: str, mounts: Mounts
    ) -> Launch:
        launch = super().launch(argv, environment, workspace, folder, mounts)
        shown = [*host_view.SYSTEM, "/proc", "/etc/resolv.conf", *environment.mounts, *mounts.shipped]
        read = [*self._without_secrets(shown), *prefixes(environment).values()]
        written: list[str | Path] = [*self._without_secrets(host_view.TEMPORARY), *mounts.devices]
        written += (f"/dev/{name}" for name in _DEVICES)
        written += (item for item in workspace.iterdir() if item.is_dir() and not item.is_symlink())
        for inside, outside in mounts.shared.items():
            is_read_only = inside.startswith(f"{ROOT}/")
            (read if is_read_only else written).append(outside.parent if outside.is_socket() else outside)
        variables = dict(launch.variables)
        if any(within(secret, ["/tmp"]) for secret in self.secrets):  # No new file can be made there.
            variables.setdefault("TMPDIR", "/var/tmp")
        rules = [*(f"r{path}" for path in read), *(f"w{path}" for path in written)]
        return replace(launch, argv=process.under_reaper(argv, rules), variables=variables)

    def _without_secrets(self, paths: Iterable[str]) -> Iterator[str]:
        """A rule covers all below it, so a folder with a secret is given as its other entries."""
        for path in map(os.path.realpath, paths):
            if within(path, self.secrets):
                continue
            if any(within(secret, [path]) for secret in self.secrets):
                with suppress(PermissionError), os.scandir(path) as items:
                    yield from self._without_secrets(item.path for item in items if not item.is_symlink())
            else:
                yield path
