"""clang's configuration files, which hold options and may include more."""

import posixpath
import re
import shlex
from collections.abc import Callable

_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_MOST_FILES = 64


def expand(path: str, read: Callable[[str], str | None], files: list[str]) -> list[str]:
    """The options of a file. It adds to `files` each one that they come from, or should have."""
    files.append(path)
    folder, options = posixpath.dirname(path), list[str]()
    text = _COMMENT.sub("", read(path) or "").replace("\\\n", "").replace("<CFGDIR>", folder)
    try:
        words = shlex.split(text)
    except ValueError:  # clang takes an open quote to the end.
        words = text.split()
    for word in words:
        included = re.fullmatch(r"(?:@|--config=)(.+)", word)
        if included and len(files) < _MOST_FILES:
            options += expand(posixpath.normpath(posixpath.join(folder, included[1])), read, files)
        else:
            options.append(word)
    return options
