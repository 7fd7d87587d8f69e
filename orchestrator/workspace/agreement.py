"""Compares what two runs of a command have left, as far as a later step could care."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from orchestrator.store.blobs import BadBlobError, BlobStore
from orchestrator.workspace.effects import FOUND_FOLDER, Effects, Left

# The tools' own logs and caches, which hold times and random names.
_PASSING = re.compile(
    r"/CMakeFiles/(CMakeConfigureLog\.yaml|CMake(Output|Error)\.log)$"
    r"|/CMakeFiles/\d[^/]*/(CompilerId\w+/|CMakeDetermineCompilerABI)|/\.cmake/api/v1/reply/index-"
    r"|/(\.ninja_log|\.ninja_deps|config\.log)$|/meson-logs/|/__pycache__/[^/]+\.pyc$"
)


def difference(blobs: BlobStore, one: Effects, other: Effects, optional: Iterable[str] = ()) -> str:
    """A path at which they differ, or none. The first may lack the `optional` ones. Safe in a thread."""
    paths = sorted(one.files.keys() | other.files.keys() - set(optional))
    return next(
        (
            path
            for path in paths
            if not _agree(blobs, path, one.files.get(path), other.files.get(path))
            and not _PASSING.search(path)
        ),
        "",
    )


def _agree(blobs: BlobStore, path: str, one: Left | None, other: Left | None) -> bool:
    if not (one and other):  # These depend on what it found.
        return (one or other) in (Left(None), FOUND_FOLDER)
    if one[:2] == other[:2]:
        return True
    if not (
        path.endswith(".whl") and one.entry and other.entry and one.entry.is_file and other.entry.is_file
    ):
        return False
    try:  # Orch packs a wheel again, without its members' times.
        return blobs.derived(_members, one.entry.content) == blobs.derived(_members, other.entry.content)
    except (BadBlobError, zipfile.BadZipFile):
        return False


def _members(wheel: Path) -> int:
    """RECORD has the others' SHA-256, but in the order of a listing."""
    with zipfile.ZipFile(wheel) as archive:
        return hash(
            frozenset(
                (each.filename, each.external_attr, frozenset(archive.read(each).splitlines()))
                if each.filename.endswith(".dist-info/RECORD")
                else (each.filename, each.external_attr, each.CRC, each.file_size)
                for each in archive.infolist()
            )
        )
