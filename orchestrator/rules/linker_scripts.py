"""The files that linker scripts `INCLUDE`, which GNU ld leaves out of its list of what it read."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from orchestrator.sandbox.files import Files

_INCLUDE = re.compile(rb'\bINCLUDE\s+(?:"([^"\n]+)"|([^\s;"]+))')
_LIBRARY = re.compile(r"\.(a|lib|dll|obj|so[.\d]*)$")
_BINARY = (b"\x7fELF", b"!<arch>", b"!<thin>")
_MOST_BYTES = 16 << 20
_MOST_AS_A_LIBRARY = 4096  # A script under such a name, as libc.so is, has a few lines.


def included(files: Files, reads: Iterable[str], folders: Sequence[str]) -> list[str]:
    """Every place where the linker could find one, whether or not a file is there."""
    found: dict[str, None] = {}
    pending = [path for path in reads if not path.endswith(".o")]
    for script in pending:
        for name in _names(files, script):
            places = [posixpath.join(folder, name) for folder in folders]
            pending += (place for place in places if place not in found)
            found.update(dict.fromkeys(places))
    return list(found)


def _names(files: Files, path: str) -> list[str]:
    most = _MOST_AS_A_LIBRARY if _LIBRARY.search(path) else _MOST_BYTES
    if (entry := files.entry(path)) and 0 < entry.size < most:
        with suppress(OSError):
            if not (text := files.read(path)).startswith(_BINARY):
                return [os.fsdecode(quoted or bare) for quoted, bare in _INCLUDE.findall(text)]
    return []
