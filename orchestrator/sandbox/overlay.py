"""The private layer of one attempt, and what the attempt left in it."""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.store.folders import remove, walk

OPAQUE = "user.overlay.opaque"


@dataclass(frozen=True)
class Written:
    path: str
    status: os.stat_result | None  # None: it was deleted
    replaces: bool = False  # a folder that hides whatever was there before


def create(parent: Path) -> Path:
    """A folder with `upper` and `work` for the overlay, and `scratch` for files that Orch asks for."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    for name in ("upper", "work", "scratch"):
        (folder / name).mkdir()
    return folder


@contextmanager
def temporary(parent: Path) -> Iterator[Path]:
    folder = create(parent)
    try:
        yield folder
    finally:
        remove(folder)


def hide(upper: Path, paths: Iterable[str]) -> None:
    """An overlay takes a device of number 0 for a deleted file."""
    covered = "\0"
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not path.startswith(covered):
            (upper / path).parent.mkdir(parents=True, exist_ok=True)
            os.mknod(upper / path, stat.S_IFCHR)
            covered = f"{path}/"


def read(overlay: Path) -> Iterator[Written]:
    """Each folder comes before its content. Sockets and pipes are left out."""
    upper = overlay / "upper"
    for path, status in walk(upper):
        if stat.S_ISCHR(status.st_mode):
            yield Written(path, None)
        elif stat.S_ISDIR(status.st_mode):
            yield Written(path, status, OPAQUE in os.listxattr(f"{upper}/{path}"))
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield Written(path, status)
