"""Blobs on the wire: batched, compressed, and verified on arrival."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import zstandard

from orchestrator.errors import UsageError
from orchestrator.store.blobs import BadBlobError, Incoming
from orchestrator.store.tree import MAX_FILE_BYTES
from orchestrator.wire.v1 import orch_pb2, orch_pb2_grpc

BATCH_BYTES = 2 << 20
_BATCH_PIECES = 4096
_DIGESTS_PER_CALL = 20_000


def pack(files: Iterable[tuple[str, Path]]) -> Iterator[orch_pb2.BlobBatch]:
    """Batches that hold each file under the digest that it is paired with."""
    compressor = zstandard.ZstdCompressor(level=1)
    pieces: list[orch_pb2.BlobBatch.Piece] = []
    data = bytearray()
    for digest, path in files:
        with open(path, "rb") as file:
            last = False
            while not last:
                room = BATCH_BYTES - len(data)
                chunk = file.read(room)
                last = len(chunk) < room
                data += chunk
                pieces.append(orch_pb2.BlobBatch.Piece(digest=digest, size=len(chunk), last=last))
                if not last or len(pieces) == _BATCH_PIECES:
                    yield orch_pb2.BlobBatch(pieces=pieces, data=compressor.compress(data))
                    pieces, data = [], bytearray()
    if pieces:
        yield orch_pb2.BlobBatch(pieces=pieces, data=compressor.compress(data))


class Unpacker:
    """Writes batches to temporary files in `folder`, and hands each verified one to `keep`."""

    def __init__(self, folder: Path, keep: Callable[[str, Path], None]) -> None:
        self._folder = folder
        self._keep = keep
        self._incoming: Incoming | None = None

    def feed(self, batch: orch_pb2.BlobBatch) -> None:
        try:
            with zstandard.ZstdDecompressor().stream_reader(batch.data) as reader:
                data = memoryview(reader.read(BATCH_BYTES))
        except zstandard.ZstdError as error:
            raise BadBlobError(batch.pieces[0].digest if batch.pieces else "") from error
        for piece in batch.pieces:
            self._incoming = self._incoming or Incoming(self._folder)
            self._incoming.write(data[: piece.size])
            data = data[piece.size :]
            if self._incoming.size > MAX_FILE_BYTES:
                raise UsageError(
                    f"a file is larger than {MAX_FILE_BYTES >> 30} GiB", "Leave it out of the build."
                )
            if piece.last:
                if self._incoming.finish() != piece.digest:
                    raise BadBlobError(piece.digest)
                self._keep(piece.digest, self._incoming.path)
                self._incoming = None

    def close(self) -> None:
        if self._incoming:
            self._incoming.discard()


def find_missing(stub: orch_pb2_grpc.BlobsStub, digests: Sequence[str]) -> list[str]:
    return [digest for part in _parts(digests) for digest in stub.FindMissing(part).digests]


def upload(stub: orch_pb2_grpc.BlobsStub, files: Iterable[tuple[str, Path]]) -> None:
    unreadable: list[OSError] = []

    def batches() -> Iterator[orch_pb2.BlobBatch]:
        # gRPC would log what an iterator raises, and report only that the call failed.
        try:
            yield from pack(files)
        except OSError as error:
            unreadable.append(error)

    stub.Put(batches())
    if unreadable:
        raise unreadable[0]


def download(
    stub: orch_pb2_grpc.BlobsStub,
    digests: Sequence[str],
    folder: str | os.PathLike[str],
    keep: Callable[[str, Path], None],
) -> None:
    unpacker = Unpacker(Path(folder), keep)
    try:
        for part in _parts(digests):
            for batch in stub.Get(part):
                unpacker.feed(batch)
    finally:
        unpacker.close()


def _parts(digests: Sequence[str]) -> Iterator[orch_pb2.Digests]:
    for start in range(0, len(digests), _DIGESTS_PER_CALL):
        yield orch_pb2.Digests(digests=digests[start : start + _DIGESTS_PER_CALL])
