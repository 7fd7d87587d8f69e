"""Paths outside the checkout do not travel, so a remote coordinator must have what the client has there."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from orchestrator.checkout.hashing import DigestCache
from orchestrator.errors import UsageError
from orchestrator.sandbox.host_view import within
from orchestrator.store.digests import digest_text
from orchestrator.wire.messages import Environment

MAX_FILES = 500_000
WAY_OUT = "If you mean whatever the cluster has there, list the path in `cluster-paths` in orch.toml."
# The cluster's own programs and libraries are meant, as they are with no option at all.
_OF_THE_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix"),
    *("/proc", "/sys", "/dev", "/run", "/orch"),
)
_NEVER_MOUNTED = ("/", "/home", "/tmp", "/var", "/var/tmp")
_NOT_READ = re.compile(r"INSTALL|RPATH|OUTPUT_DIR|STAGING_PREFIX|^PATH$")
_ABSOLUTE = re.compile(r"""(?:^|[\s;:,="']|-[ILB]|-isystem)(/[^/\s;:,"'][^\s;:,"']*)""")
_SKIPPED = (".git", "__pycache__")


def named(
    environment: Environment, defines: Mapping[str, str], linked: Iterable[str], exempt: Sequence[str]
) -> list[str]:
    """Those that this machine has, among the mounts, the values and the checkout's symlinks."""
    paths = {*environment.mounts, *linked}
    for name, value in (*environment.variables.items(), *defines.items()):
        if not _NOT_READ.search(name):
            paths.update(value.split(";"), _ABSOLUTE.findall(value))
    broad = (*_NEVER_MOUNTED, os.path.expanduser("~"))
    existing = {os.path.normpath(path) for path in paths if os.path.isabs(path) and os.path.exists(path)}
    return sorted(
        path for path in existing if path not in broad and not within(path, (*_OF_THE_SYSTEM, *exempt))
    )


def digest(path: str, caches: Path) -> str:
    """Of a file, or of all names and files below a folder. Empty if there is neither."""
    cache, top, rows = DigestCache(caches / digest_text(path)[:16]), os.path.realpath(path), list[str]()
    pending = [top] if os.path.exists(top) else []
    while pending:
        if len(rows) + len(pending) > MAX_FILES:
            raise UsageError(f"{path} has more than {MAX_FILES:,} files, too many to compare", WAY_OUT)
        name = (each := pending.pop()).removeprefix(top)
        try:
            if os.path.islink(each):
                rows.append(f"{name} -> {os.readlink(each)}")
            elif os.path.isfile(each):
                rows.append(cache.row(name, each).decode())
            elif os.path.isdir(each):
                rows.append(f"{name}/")
                pending += [f"{each}/{below}" for below in os.listdir(each) if below not in _SKIPPED]
        except OSError:
            rows.append(f"{name} cannot be read")
    cache.save()
    return digest_text(*sorted(rows)) if rows else ""


def require_same(digests: Mapping[str, str], hidden: Sequence[str], caches: Path) -> None:
    """On the coordinator."""
    for path, theirs in digests.items():
        is_allowed = os.path.isabs(path) and not within(os.path.realpath(path), hidden)
        if (ours := digest(path, caches) if is_allowed else "") != theirs:
            raise UsageError(
                f"the coordinator's {path} differs from yours" if ours else f"the coordinator has no {path}",
                f"Only the checkout is sent. Move those files into it, or copy them there. {WAY_OUT}",
            )
