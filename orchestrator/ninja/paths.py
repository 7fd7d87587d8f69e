"""Paths as Ninja spells them."""

import posixpath
import re

_SHELL_SAFE = re.compile(r"[A-Za-z0-9_+./-]*")


def canonical(path: str) -> str:
    """Drop `.`, `x/..` and repeated or trailing slashes, by text alone."""
    if path.startswith("/"):
        # Unlike POSIX, Ninja gives `//` no meaning and keeps the `..` of `/..`.
        rest = posixpath.normpath(path.lstrip("/"))
        return "/" if rest == "." else "/" + rest
    return posixpath.normpath(path) if path else path


def quoted(path: str) -> str:
    """One shell word, in the very characters that Ninja writes (shlex.quote differs)."""
    return path if _SHELL_SAFE.fullmatch(path) else "'" + path.replace("'", "'\\''") + "'"
