"""Running git."""

import os
import subprocess
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import IO

from orchestrator.errors import UsageError

# Hooks and `git rebase --exec` export these. They would aim our commands at some other repository.
_SCRUBBED = frozenset(
    f"GIT_{name}"
    for name in (
        *("DIR", "COMMON_DIR", "WORK_TREE", "IMPLICIT_WORK_TREE", "PREFIX", "NAMESPACE", "INDEX_FILE"),
        *("OBJECT_DIRECTORY", "ALTERNATE_OBJECT_DIRECTORIES", "QUARANTINE_PATH", "SHALLOW_FILE"),
        *("GRAFT_FILE", "REPLACE_REF_BASE", "NO_REPLACE_OBJECTS", "CONFIG", "CONFIG_PARAMETERS"),
        *("LITERAL_PATHSPECS", "GLOB_PATHSPECS", "NOGLOB_PATHSPECS", "ICASE_PATHSPECS"),
    )
)
_ALWAYS = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
# Without these, a query in a partial clone fetches what it lacks and writes it into the repository.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}


class GitError(UsageError):
    def __init__(self, folder: Path, reason: str) -> None:
        super().__init__(f"git failed in {folder}: {reason}", "Check that `git status` works there.")
        self.reason = reason


def git(
    folder: Path,
    *arguments: str,
    stdin: str | IO[bytes] = "",
    stdout: IO[bytes] | None = None,
    env: Mapping[str, str] | None = None,
    ok: Collection[int] = (0,),
    online: bool = False,
) -> str:
    """Run git in `folder` and return its output, decoded as file names are."""
    inherited = {name: value for name, value in os.environ.items() if name not in _SCRUBBED}
    try:
        done = subprocess.run(
            ["git", "-C", folder, "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", *arguments],
            input=os.fsencode(stdin) if isinstance(stdin, str) else None,
            stdin=None if isinstance(stdin, str) else stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**inherited, **_ALWAYS, **({} if online else _OFFLINE), **(env or {})},
            start_new_session=online,  # ssh cannot prompt without a terminal
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}", "Install git and put it on PATH.") from error
    if done.returncode not in ok:
        reason = done.stderr.decode(errors="replace").strip()
        raise GitError(folder, reason or f"exit status {done.returncode}")
    return os.fsdecode(done.stdout or b"")


def lines(items: Collection[str], end: str = "\n") -> str:
    """Input for git's `--stdin` options."""
    return "".join(item + end for item in items)


def filtered(run: Callable[..., str], paths: Collection[str]) -> list[str]:
    """Those that pass through a filter, such as LFS's. `run` is `git` for their repository."""
    cells = run("check-attr", "-z", "--stdin", "filter", stdin=lines(paths, "\0")).split("\0")
    return [path for path, value in zip(cells[::3], cells[2::3], strict=False) if value != "unspecified"]
