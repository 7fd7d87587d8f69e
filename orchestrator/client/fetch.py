"""Brings a build's artifacts into the output folder. Each is verified, and appears whole or not at all."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from orchestrator.checkout.hashing import SETTLED_NS
from orchestrator.client.api import Api
from orchestrator.errors import ClusterError, UsageError
from orchestrator.store.digests import digest_file
from orchestrator.store.tree import Kind, is_plain
from orchestrator.wire.messages import Artifact, Build

# Lists what Orch put here, so that the next fetch removes only that. A folder with it is not uploaded.
_MARKER = ".orch-artifacts.json"
_FORMAT = 1
_LARGE = 64 << 20
_LABEL = "user.orch.content"
_OTHER_FOLDER = "Choose another folder with --out."


def check_destination(out: Path, checkout: Path) -> None:
    if checkout.is_relative_to(out) or (
        os.path.exists(out / "CMakeLists.txt") and not (out / _MARKER).exists()
    ):
        raise UsageError(f"the output folder {out} holds the project's sources", _OTHER_FOLDER)
    inside = out.is_relative_to(checkout) and not out.is_relative_to(checkout / "dist")
    if inside and out.is_dir() and not (out / _MARKER).exists() and any(out.iterdir()):
        raise UsageError(f"the output folder {out} is in the checkout, and holds other files", _OTHER_FOLDER)
    existing = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UsageError(
            f"cannot put the artifacts in {out}: {existing} is not a writable folder", _OTHER_FOLDER
        )


def fetch(api: Api, build: Build, out: Path) -> list[Artifact]:
    artifacts = api.artifacts(build.id)
    files = {artifact.path: artifact for artifact in artifacts}
    for name, blob in (
        ("compile_commands.json", build.compile_commands),
        ("orch-manifest.json", build.manifest),
    ):
        if blob:
            files.setdefault(name, Artifact(name, Kind.FILE, blob, 0, ""))
    _deliver(api, build, files, out, replaces=True)
    return artifacts


def fetch_paths(api: Api, build: Build, globs: Sequence[str], out: Path) -> list[Artifact]:
    """They join what the folder holds, until the next artifacts come."""
    found = api.files(build.id, globs)
    _deliver(api, build, {file.path: file for file in found}, out, replaces=False)
    return found


def _deliver(api: Api, build: Build, files: Mapping[str, Artifact], out: Path, replaces: bool) -> None:
    for name in files:
        if not is_plain(name) or any(str(parent) in files for parent in PurePosixPath(name).parents):
            raise ClusterError(f"the coordinator named an artifact {name!r}, which is not a plain path")
    try:
        _write(api, list(files.values()), out, replaces)
    except OSError as error:
        raise UsageError(
            f"cannot write {error.filename2 or error.filename or out}: {error.strerror}",
            f"Mend that, or choose another folder: orch fetch {build.id} --out DIR",
        ) from error


def prepare(out: Path, checkout: Path) -> None:
    """Makes it an output folder, though no artifact has come yet."""
    check_destination(out, checkout)
    _create(out)
    if not (out / _MARKER).exists():
        (out / _MARKER).write_text(_listing(set()), "utf-8")


def _create(out: Path) -> None:
    if not out.exists():
        out.mkdir(parents=True, exist_ok=True)
        (out / ".gitignore").write_text("*\n", "utf-8")  # so that `git status` stays as it was


def _write(api: Api, files: Sequence[Artifact], out: Path, replaces: bool) -> None:
    _create(out)
    previous, names = _listed(out), {file.path for file in files}
    names |= set() if replaces else previous
    with tempfile.TemporaryDirectory(dir=out, prefix=".orch-") as folder:
        scratch = Path(folder)
        _list(out, scratch, previous | names)
        outdated = [file for file in files if not _is_in_place(file, out)]
        last_user = {file.content: file for file in outdated if file.kind != Kind.SYMLINK}
        api.download(list(last_user), scratch, lambda digest, file: os.replace(file, scratch / digest))
        for name in sorted(previous - names, reverse=True):
            _remove(out, name)
        for file in outdated:
            fresh = scratch / "next"
            if file.kind == Kind.SYMLINK:
                fresh.symlink_to(file.content)
            else:
                (os.rename if last_user[file.content] is file else shutil.copy)(scratch / file.content, fresh)
                mode = fresh.stat().st_mode & 0o666
                fresh.chmod(mode | (mode & 0o444) >> 2 if file.kind == Kind.EXECUTABLE else mode)
                if file.size >= _LARGE:
                    _label(fresh, file.content)
            (out / file.path).parent.mkdir(parents=True, exist_ok=True)
            fresh.replace(out / file.path)
        _list(out, scratch, names)


def _is_in_place(file: Artifact, out: Path) -> bool:
    path = out / file.path
    if path.parent.resolve() != path.parent:  # below a symlink that is about to go
        return False
    if path.is_symlink():
        return file.kind == Kind.SYMLINK and os.readlink(path) == file.content
    executable = path.is_file() and bool(path.stat().st_mode & 0o100)
    is_alike = path.is_file() and executable == (file.kind == Kind.EXECUTABLE)
    return is_alike and (_has_label(path, file.content) or digest_file(path) == file.content)


def _label(path: Path, digest: str) -> None:
    """Spares the next fetch the hashing. The time is set back, so that no write can leave it the same."""
    os.utime(path, ns=(earlier := time.time_ns() - SETTLED_NS, earlier))
    with suppress(OSError):
        os.setxattr(path, _LABEL, _stamp(path, digest))


def _has_label(path: Path, digest: str) -> bool:
    with suppress(OSError):
        return os.getxattr(path, _LABEL) == _stamp(path, digest)
    return False


def _stamp(path: Path, digest: str) -> bytes:
    status = path.stat()
    return f"{digest} {status.st_size} {status.st_mtime_ns}".encode()


def _listed(out: Path) -> set[str]:
    try:
        return set(filter(is_plain, json.loads((out / _MARKER).read_bytes())["files"]))
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _list(out: Path, scratch: Path, names: set[str]) -> None:
    (scratch / _MARKER).write_text(_listing(names), "utf-8")
    (scratch / _MARKER).replace(out / _MARKER)


def _listing(names: set[str]) -> str:
    return json.dumps({"format": _FORMAT, "files": sorted(names)})


def _remove(out: Path, name: str) -> None:
    """Also the folders that this leaves empty."""
    with suppress(OSError):
        if (out / name).parent.resolve() == (out / name).parent:
            (out / name).unlink()
            for parent in PurePosixPath(name).parents[:-1]:
                (out / parent).rmdir()
