"""Reads and writes wheels. The same files always give the same bytes."""

import base64
import csv
import hashlib
import io
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from email.parser import BytesHeaderParser
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from blake3 import blake3

from orchestrator.errors import OrchError
from orchestrator.package import links, zipping
from orchestrator.store.blobs import BadBlobError, BlobStore, Incoming
from orchestrator.store.digests import CHUNK
from orchestrator.store.tree import FOLDER, Entry, Kind, is_plain

MAX_BYTES = 64 << 30  # unpacked
_LONGEST_LINK = 4096


def metadata_folder(files: Mapping[str, Entry]) -> str:
    folders = {name.removesuffix("/WHEEL") for name in files if name.endswith(".dist-info/WHEEL")}
    found = [folder for folder in folders if "/" not in folder and f"{folder}/METADATA" in files]
    if len(found) != 1:
        raise ValueError("it needs one .dist-info folder with WHEEL and METADATA")
    return found[0]


def requirements(blobs: BlobStore, files: Mapping[str, Entry]) -> list[str]:
    headers = BytesHeaderParser().parsebytes(blobs.get(files[f"{metadata_folder(files)}/METADATA"].content))
    return [str(each) for each in headers.get_all("Requires-Dist", [])]


def unpack(blobs: BlobStore, name: str, wheel: Entry) -> dict[str, Entry]:
    files = {}
    try:
        with zipfile.ZipFile(blobs.verified_path(wheel.content)) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES >> 30} GiB")
            for member in members:
                if not is_plain(member.filename):
                    raise ValueError(f"{member.filename!r} is not a plain path")
                if stat.S_ISLNK(mode := member.external_attr >> 16) and member.file_size < _LONGEST_LINK:
                    files[member.filename] = Entry(Kind.SYMLINK, archive.read(member).decode())
                else:
                    digest = _store(blobs, archive, member)
                    files[member.filename] = Entry(Kind.of_file(mode), digest, member.file_size)
            folders = [member.filename[:-1] for member in archive.infolist() if member.is_dir()]
            held = archive.namelist() if folders else []
            holders = {str(each) for path in held for each in PurePosixPath(path).parents}
            files.update((path, FOLDER) for path in folders if is_plain(path) and path not in holders)
        files = links.without_links(files)  # pip would install each as a file that holds its target's name.
        metadata_folder(files)
    except (zipfile.BadZipFile, zlib.error, ValueError, NotImplementedError) as error:
        raise OrchError(f"{name} is not a valid wheel: {error}", "Mend the step that writes it.") from None
    return files


def pack(blobs: BlobStore, files: Mapping[str, Entry], last: Entry | None = None) -> Entry:
    """It writes RECORD, and puts the metadata last, as the specification asks.

    `last` is a wheel that it has packed before, from which it copies the members that are the same.
    """
    folder = metadata_folder(files)
    record = f"{folder}/RECORD"
    names = sorted(files.keys() - {record}, key=lambda name: (name.startswith(f"{folder}/"), name))
    sums = {name: blobs.derived(_sums, files[name].content) for name in names if files[name] != FOLDER}
    text = io.StringIO()
    rows = [(name, each.sha256, each.size) for name, each in sums.items()]
    csv.writer(text, lineterminator="\n").writerows([*rows, (record, "", "")])
    data = text.getvalue().encode()
    files = {**files, record: Entry(Kind.FILE, blobs.put(data), len(data))}
    sums[record] = blobs.derived(_sums, files[record].content)
    with tempfile.TemporaryDirectory(dir=blobs.incoming) as scratch, ExitStack() as stack:
        known = _compressed_in(blobs, last, stack) if last else {}

        def member(name: str) -> tuple[zipfile.ZipInfo, zipping.Pieces]:
            if (entry := files[name]) == FOLDER:
                return _member(f"{name}/", entry, _Sums("", 0, 0)), [bytes]
            if copy := known.get(sums[name].sha256):
                return _member(name, entry, sums[name]), copy()
            pieces = zipping.deflated(blobs.verified_path(entry.content), sums[name].size)
            return _member(name, entry, sums[name]), pieces

        zipping.write(path := Path(scratch, "wheel"), map(member, [*names, record]))
        return blobs.put_file(path, path.stat())


class _Sums(NamedTuple):
    sha256: str  # as RECORD has it
    crc: int
    size: int


def _sums(path: Path) -> _Sums:
    hasher, crc = hashlib.sha256(), 0
    with open(path, "rb") as file:
        while chunk := file.read(CHUNK):
            hasher.update(chunk)
            crc = zlib.crc32(chunk, crc)
    return _Sums(
        f"sha256={base64.urlsafe_b64encode(hasher.digest()).decode().rstrip('=')}", crc, path.stat().st_size
    )


def _compressed_in(
    blobs: BlobStore, wheel: Entry, stack: ExitStack
) -> dict[str, Callable[[], zipping.Pieces]]:
    """By each member's SHA-256."""
    try:
        file = stack.enter_context(blobs.verified_path(wheel.content).open("rb"))
    except BadBlobError:
        return {}
    archive = zipfile.ZipFile(file)
    rows = csv.reader(io.StringIO(archive.read(archive.infolist()[-1]).decode()))
    return {
        sha256: partial(zipping.copied, file, archive.getinfo(name)) for name, sha256, _ in rows if sha256
    }


def _member(name: str, entry: Entry, sums: _Sums) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.compress_type = zipfile.ZIP_STORED if entry == FOLDER else zipfile.ZIP_DEFLATED
    member.file_size, member.CRC = sums.size, sums.crc
    kind = stat.S_IFDIR if entry == FOLDER else stat.S_IFREG
    member.external_attr = (kind | (0o644 if entry.kind is Kind.FILE else 0o755)) << 16
    return member


def _store(blobs: BlobStore, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    """The store has most of them already, since they were files of the workspace."""
    hasher = blake3()
    with archive.open(member) as source:
        while chunk := source.read(CHUNK):
            hasher.update(chunk)
    if blobs.find_missing([hasher.hexdigest()]):
        incoming = Incoming(blobs.incoming)
        try:
            with archive.open(member) as source:
                shutil.copyfileobj(source, incoming, CHUNK)
            blobs.keep(incoming.finish(), incoming.path)
        finally:
            incoming.discard()
    return hasher.hexdigest()
