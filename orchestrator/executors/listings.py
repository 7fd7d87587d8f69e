"""Lists a folder that a worker gets whole: a pinned toolchain, an interpreter, or an installed package."""

import json
import os
from collections.abc import Callable

from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import FOLDER, Entry

_Row = tuple[str, Entry, int]


def list_installed(blobs: BlobStore, prefix: str, is_wanted: Callable[[str], object] = bool) -> str:
    paths = (
        os.path.join(folder, name) for folder, below, names in os.walk(prefix) for name in (*below, *names)
    )
    found = ((path, os.lstat(path)) for path in paths if is_wanted(os.path.relpath(path, prefix)))
    rows = [
        (os.path.relpath(path, prefix), blobs.put_file(path, status), status.st_mtime_ns)
        for path, status in found
    ]
    return store_listing(blobs, rows)


def store_listing(blobs: BlobStore, rows: list[_Row]) -> str:
    listed = [(name, *entry, 0 if entry == FOLDER else mtime) for name, entry, mtime in sorted(rows)]
    return blobs.put(json.dumps({"format": 1, "files": listed}).encode())
