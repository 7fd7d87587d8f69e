"""Makes a relative path that leads out of the checkout absolute, since a build has the checkout elsewhere."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from orchestrator.config.text import printable, quoted
from orchestrator.errors import UsageError

# These count from the install tree or the build folder.
_FOR_WRITING = re.compile(r"INSTALL|RPATH|OUTPUT|DEST|STAGING", re.IGNORECASE)
_UPWARD = re.compile(r"""(?:^|(?<=[;:\s])|(?<=-[ILB]))(?:\./)?\.\./[^\s;:,"']+""")


def resolved(values: Mapping[str, str], checkout: Path, source: Path) -> tuple[dict[str, str], list[str]]:
    """Also a note for each value that changed. A path counts from the source folder or the current one."""
    changed = {
        name: _UPWARD.sub(lambda found: _absolute(found[0], checkout, source), value)
        for name, value in values.items()
        if not _FOR_WRITING.search(name)
    }
    notes = [
        f"{printable(name)} leads out of the checkout, so Orch passes that path as an absolute one."
        for name, value in changed.items()
        if value != values[name]
    ]
    return {**values, **changed}, notes


def _absolute(path: str, checkout: Path, source: Path) -> str:
    places = sorted({os.path.normpath(os.path.join(start, path)) for start in (source, os.getcwd())})
    existing = list(filter(os.path.exists, places))
    if not existing or any(Path(each).is_relative_to(checkout) for each in existing):
        return path
    if len(existing) > 1:
        raise UsageError(f"{quoted(path)} could mean {' or '.join(existing)}", "Give the absolute path.")
    return existing[0]
