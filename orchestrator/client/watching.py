"""Waits for files of a checkout to be saved."""

import os
from collections.abc import Iterator
from pathlib import Path

import watchfiles

from orchestrator.checkout.discovery import enclosing_top
from orchestrator.launch.embedded.home import Home
from orchestrator.store.git import GitError, git, lines

_QUIET_MS = 100


def saves(checkout: Path) -> Iterator[None]:
    """It yields once when it has begun to watch, and then after each save, also one made in the meantime."""
    checkout = Path(os.path.realpath(checkout))
    ignoring = watchfiles.DefaultFilter(ignore_paths=[f"{checkout}/dist/", *Home().hidden])
    changes = watchfiles.watch(
        checkout,
        watch_filter=ignoring,
        step=_QUIET_MS,
        rust_timeout=_QUIET_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    for number, changed in enumerate(changes):
        paths = {path for _, path in changed} - {f"{checkout}/dist"}
        if not number or paths - _ignored(checkout, paths):
            yield


def _ignored(checkout: Path, paths: set[str]) -> set[str]:
    """Such as the logs of a program that runs meanwhile."""
    if not (paths and enclosing_top(checkout)):
        return set()
    try:
        found = git(checkout, "check-ignore", "-z", "--stdin", stdin=lines(paths, "\0"), ok=(0, 1))
    except GitError:  # One lies in a submodule.
        return set()
    return set(found.split("\0"))
