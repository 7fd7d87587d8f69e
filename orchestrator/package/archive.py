"""Writes a .tar.gz. The same files always give the same bytes."""

import gzip
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import Entry, Kind

_TIME = 315_619_200  # a day into 1980: tar warns of the time 0


def pack(blobs: BlobStore, top: str, files: Mapping[str, Entry]) -> Entry:
    with tempfile.TemporaryDirectory(dir=blobs.incoming) as scratch:
        path = Path(scratch, "archive")
        with (
            gzip.GzipFile(path, "wb", 6, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w") as archive,
        ):
            for name, entry in sorted(files.items()):
                member = tarfile.TarInfo(f"{top}/{name}")
                member.mtime, member.mode = _TIME, 0o644 if entry.kind is Kind.FILE else 0o755
                if not entry.is_file:
                    member.type = tarfile.SYMTYPE if entry.kind is Kind.SYMLINK else tarfile.DIRTYPE
                    member.linkname = entry.content
                    archive.addfile(member)
                else:
                    member.size = entry.size
                    with blobs.verified_path(entry.content).open("rb") as source:
                        archive.addfile(member, source)
        return blobs.put_file(path, path.stat())
