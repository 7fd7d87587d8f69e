"""Toolchains and Pythons from conda-forge, each solved once and then locked."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import ClusterError, UsageError
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import cache_folder

_FORMAT = 1


def install(
    key: str, specs: tuple[str, ...], locks: Path, tell: Callable[[str], None], seen_at: str = ""
) -> Path:
    """The prefix. `key` names the setting in orch.toml. The lock outlasts the cache that holds the files."""
    from orchestrator.host import conda

    wanted, cache = conda.Environment(key, tuple(sorted(specs)), seen_at=seen_at), cache_folder()
    lock = locks / f"{key}-{digest_text(*wanted.specs)[:16]}.json"
    try:
        if lock.exists():
            wanted = replace(wanted, locked=tuple(json.loads(lock.read_bytes())["packages"]))
    except (ValueError, KeyError, TypeError):
        raise ClusterError(f"the lock {lock} is damaged", "Delete it to solve again.") from None
    if not wanted.prefix(cache / "pinned").exists():
        tell(f"Installing {', '.join(specs)} from {conda.CHANNEL}, once.")
    try:
        prefix = conda.provide([wanted], cache / "pinned", cache / "downloads")[key]
    except ClusterError as error:
        if not conda.is_unsolvable(error):
            raise ClusterError(error.cause, "Check the coordinator's network and free disk space.") from None
        remedy = f"Delete {lock} to solve again." if wanted.locked else f"Correct `{key}` in orch.toml."
        raise UsageError(error.cause, remedy) from None
    if not wanted.locked:
        locks.mkdir(exist_ok=True)
        lock.write_text(
            json.dumps({"format": _FORMAT, "specs": specs, "packages": conda.packages(prefix)}, indent=1)
        )
    return prefix
