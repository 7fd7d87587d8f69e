"""The file of `orch cache export`.

A line names its format. One Zstandard stream follows, and then the BLAKE3 digest of all before it. The stream
has lines of JSON: each group of reads, each action, and each blob with its bytes after the line.
"""

import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import zstandard
from blake3 import blake3

from orchestrator.errors import UsageError
from orchestrator.store.actions import StoredAction
from orchestrator.store.blobs import BadBlobError, BlobStore, Incoming
from orchestrator.store.digests import CHUNK
from orchestrator.store.read_sets import PathGroup, ReadSet

_NAME, _FORMAT = b"orch cache ", b"1\n"
_DIGEST_BYTES = 32
_LONGEST_LINE = 256 << 20
_WINDOW_LOG = 27  # Objects, and the libraries that hold them, repeat one another from afar.
_EXPORT_AGAIN = "Export it again, or build without it. Nothing was imported."
_TYPES = (str, str, str, str, str, float, float, int)

Actions = Iterable[tuple[StoredAction, ReadSet]]


def write(actions: Actions, blobs: BlobStore) -> tuple[str, int]:
    """It becomes a blob. Returns its digest and its size."""
    file, groups, written = Incoming(blobs.incoming), dict[str, int](), set[str]()
    settings = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=_WINDOW_LOG, enable_ldm=True, threads=-1
    )
    compressor = zstandard.ZstdCompressor(compression_params=settings).compressobj()

    def add(*row: object) -> None:
        file.write(compressor.compress(json.dumps(row).encode() + b"\n"))

    try:
        file.write(_NAME + _FORMAT)
        for action, reads in actions:
            for group in (group for group in reads.groups if group.digest not in groups):
                groups[group.digest] = len(groups)
                add("group", group.paths)
            add("action", action, [groups[group.digest] for group in reads.groups], *reads.unused)
            for digest in (entry.content for entry in action.files if entry.content not in written):
                written.add(digest)
                with blobs.path(digest).open("rb") as blob:
                    add("blob", digest, blobs.path(digest).stat().st_size)
                    while chunk := blob.read(CHUNK):
                        file.write(compressor.compress(chunk))
        add("end")
        file.write(compressor.flush())
        file.write(file.digest_so_far())
        blobs.keep(digest := file.finish(), file.path)
    finally:
        file.discard()
    return digest, file.size


def is_one_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return _NAME.startswith(file.read(len(_NAME)))


def verify(path: Path) -> None:
    with path.open("rb") as file:
        start, hasher = file.read(len(_NAME + _FORMAT)), blake3()
        if not start.startswith(_NAME):
            raise UsageError("that is not a file of `orch cache export`", "Name the file that it wrote.")
        hasher.update(start)
        left = path.stat().st_size - len(start) - _DIGEST_BYTES
        while left > 0 and (chunk := file.read(min(left, CHUNK))):
            hasher.update(chunk)
            left -= len(chunk)
        if file.read() != hasher.digest():
            raise UsageError("the cache file is damaged or cut short", _EXPORT_AGAIN)
    if start != _NAME + _FORMAT:
        raise UsageError(
            "the cache file is from a newer Orch", "Upgrade this one, or build without the file."
        )


def read(path: Path, blobs: BlobStore, cap: int) -> list[tuple[StoredAction, ReadSet]]:
    """Stores its blobs, which are garbage until its actions are adopted. It may unpack to `cap` bytes."""
    verify(path)
    try:
        with path.open("rb") as file:
            file.seek(len(_NAME + _FORMAT))
            stream = zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG).stream_reader(file)
            return list(_actions(io.BufferedReader(_Capped(stream.read, cap)), blobs))
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        BadBlobError,
        zstandard.ZstdError,
    ):
        raise UsageError("the cache file does not hold what Orch writes", _EXPORT_AGAIN) from None


class _Capped(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes], cap: int) -> None:
        self._read, self._left = read, cap

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._read(len(buffer))
        buffer[: len(data)], self._left = data, self._left - len(data)
        if self._left < 0:
            raise UsageError(
                "the cache file unpacks to more than the cluster may keep",
                "Raise ORCH_DISK, or export with a smaller --size.",
            )
        return len(data)


def _actions(stream: io.BufferedReader, blobs: BlobStore) -> Iterator[tuple[StoredAction, ReadSet]]:
    groups: list[PathGroup] = []
    while True:
        match json.loads(stream.readline(_LONGEST_LINE)):
            case ["group", [*paths]]:
                groups.append(PathGroup(map(sys.intern, paths)))
            case ["action", [*row], [*numbers], *unused] if tuple(map(type, row)) == _TYPES:
                action = StoredAction(*row)
                blobs.find_missing(entry.content for entry in action.files)  # which checks their names
                yield action, ReadSet((groups[number] for number in numbers), unused)
            case ["blob", str(digest), int(size)]:
                _take_blob(stream, digest, size, blobs)
            case ["end"]:
                return
            case _:
                raise ValueError


def _take_blob(stream: io.BufferedReader, digest: str, size: int, blobs: BlobStore) -> None:
    file = Incoming(blobs.incoming)
    try:
        while file.size < size and (chunk := stream.read(min(size - file.size, CHUNK))):
            file.write(chunk)
        if file.finish() != digest:
            raise ValueError
        blobs.keep(digest, file.path)
    finally:
        file.discard()
