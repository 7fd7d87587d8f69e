"""Writes a zip file on all cores. Its bytes do not depend on how many there are, or on what it copies."""

import os
import struct
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

FORMAT = f"orch zip 1 {zlib.ZLIB_RUNTIME_VERSION}"
_PIECE = 1 << 20
_WINDOW = 32 << 10  # as far as deflate looks back
_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and of the extra field.

Pieces = Iterable[Callable[[], bytes]]  # Each gives the next part of a member's compressed data.


def deflated(file: Path, size: int) -> Pieces:
    return (partial(_deflate, file, start, start + _PIECE >= size) for start in range(0, size or 1, _PIECE))


def copied(archive: IO[bytes], member: zipfile.ZipInfo) -> Pieces:
    lengths = _HEADER.unpack(os.pread(archive.fileno(), _HEADER.size, member.header_offset))
    first = member.header_offset + _HEADER.size + sum(lengths)
    end = first + member.compress_size
    return (
        partial(os.pread, archive.fileno(), min(_PIECE, end - start), start)
        for start in range(first, end, _PIECE)
    )


def write(path: Path, members: Iterable[tuple[zipfile.ZipInfo, Pieces]]) -> None:
    """Each member has its size and CRC. zipfile takes no data that is already compressed."""
    with open(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        for member, data in _in_order(members):
            is_large = member.file_size * 1.05 > zipfile.ZIP64_LIMIT
            if not archive.filelist or archive.filelist[-1] is not member:
                member.header_offset, member.compress_size = file.tell(), 0
                file.write(member.FileHeader(is_large))
                archive.filelist.append(member)
            member.compress_size += file.write(data)
            file.flush()
            os.pwrite(file.fileno(), member.FileHeader(is_large), member.header_offset)
        archive.start_dir = file.tell()


def _in_order(members: Iterable[tuple[zipfile.ZipInfo, Pieces]]) -> Iterator[tuple[zipfile.ZipInfo, bytes]]:
    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores) as pool:
        started = ((member, pool.submit(piece)) for member, pieces in members for piece in pieces)
        pending = deque(each for _, each in zip(range(4 * cores), started, strict=False))
        while pending:
            member, future = pending.popleft()
            pending.extend(filter(None, [next(started, None)]))
            yield member, future.result()


def _deflate(file: Path, start: int, is_last: bool) -> bytes:
    with open(file, "rb") as source:
        source.seek(max(0, start - _WINDOW))
        compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=source.read(min(start, _WINDOW)))
        data = compressor.compress(source.read(_PIECE))
    return data + compressor.flush(zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH)
