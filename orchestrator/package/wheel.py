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
from collections.abc import Mapping
from email.parser import BytesHeaderParser
from pathlib import Path, PurePosixPath

from orchestrator.errors import OrchError
from orchestrator.package import links
from orchestrator.store.blobs import BlobStore, Incoming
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
            holders = {str(each) for path in archive.namelist() for each in PurePosixPath(path).parents}
            folders = (member.filename[:-1] for member in archive.infolist() if member.is_dir())
            files.update((path, FOLDER) for path in folders if is_plain(path) and path not in holders)
        files = links.without_links(files)  # pip would install each as a file that holds its target's name.
        metadata_folder(files)
    except (zipfile.BadZipFile, zlib.error, ValueError, NotImplementedError) as error:
        raise OrchError(f"{name} is not a valid wheel: {error}", "Mend the step that writes it.") from None
    return files


def pack(blobs: BlobStore, files: Mapping[str, Entry]) -> Entry:
    """It writes RECORD, and puts the metadata last, as the specification asks."""
    folder = metadata_folder(files)
    record, rows = f"{folder}/RECORD", []
    with tempfile.TemporaryDirectory(dir=blobs.incoming) as scratch:
        path = Path(scratch, "wheel")
        with zipfile.ZipFile(path, "w") as archive:
            for name in sorted(
                files.keys() - {record}, key=lambda name: (name.startswith(f"{folder}/"), name)
            ):
                if (entry := files[name]) == FOLDER:
                    member = zipfile.ZipInfo(f"{name}/")
                    member.external_attr = (stat.S_IFDIR | 0o755) << 16
                    archive.writestr(member, b"")
                    continue
                hasher = hashlib.sha256()
                member = _member(name, entry.kind, entry.size)
                with (
                    blobs.verified_path(entry.content).open("rb") as source,
                    archive.open(member, "w") as target,
                ):
                    while chunk := source.read(CHUNK):
                        hasher.update(chunk)
                        target.write(chunk)
                digest = base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("=")
                rows.append((name, f"sha256={digest}", str(entry.size)))
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows([*rows, (record, "", "")])
            archive.writestr(_member(record, Kind.FILE, 0), text.getvalue())
        return blobs.put_file(path, path.stat())


def _member(name: str, kind: Kind, size: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, size
    member.external_attr = (stat.S_IFREG | (0o755 if kind is Kind.EXECUTABLE else 0o644)) << 16
    return member


def _store(blobs: BlobStore, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    incoming = Incoming(blobs.incoming)
    try:
        with archive.open(member) as source:
            shutil.copyfileobj(source, incoming, CHUNK)
        blobs.keep(digest := incoming.finish(), incoming.path)
    finally:
        incoming.discard()
    return digest
