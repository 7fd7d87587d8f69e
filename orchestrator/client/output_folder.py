"""Puts files in an output folder. Each appears whole or not at all.

Orch replaces or removes only a file that it wrote, for this checkout and config, and that is unchanged since.
"""

import fcntl
import os
import secrets
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from orchestrator.checkout.hashing import SETTLED_NS
from orchestrator.client import output_record
from orchestrator.client.output_record import (
    BY_PATH,
    BY_REPORT,
    FOR_EDITORS,
    WHOLE_BUILD,
    Claim,
    Record,
    content_at,
)
from orchestrator.errors import UsageError
from orchestrator.store.digests import digest_bytes
from orchestrator.store.tree import FOLDER, Entry, Kind
from orchestrator.wire.messages import Build

_LARGE = 64 << 20
_INCOMING = ".orch-incoming-"
_IGNORE_ALL = b"*\n"  # so that `git status` stays as it was
_NAMED = 8
_OTHER_FOLDER = "Choose another folder with --out."

Download = Callable[[Sequence[str], Path], None]  # puts each blob in that folder, under its digest


@dataclass(frozen=True)
class Delivery:
    build: Build
    scope: str
    files: Mapping[str, Entry]
    side_files: Mapping[str, Entry]  # These take another name where theirs is not free.
    download: Download
    submitted_here: float = float("inf")  # If set, it gives way to a newer build that has come since.


def check_destination(out: Path, checkout: Path) -> None:
    is_known = (out / output_record.NAME).exists()
    if checkout.is_relative_to(out) or (os.path.exists(out / "CMakeLists.txt") and not is_known):
        raise UsageError(f"the output folder {out} holds the project's sources", _OTHER_FOLDER)
    inside = out.is_relative_to(checkout) and not out.is_relative_to(checkout / "dist")
    if inside and out.is_dir() and not is_known and any(out.iterdir()):
        raise UsageError(f"the output folder {out} is in the checkout, and holds other files", _OTHER_FOLDER)
    existing = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UsageError(
            f"cannot put the artifacts in {out}: {existing} is not a writable folder", _OTHER_FOLDER
        )


def deliver(
    out: Path, delivery: Delivery, last_owner: Callable[[], str], tell: Callable[[str], None]
) -> dict[str, str]:
    """Returns the names that the side files got. If any other file's place is taken, nothing changes."""
    try:
        with working_in(out) as scratch:
            return _Update(out, Record(out, last_owner), delivery, tell).apply(scratch)
    except OSError as error:
        raise UsageError(
            f"cannot write {error.filename2 or error.filename or out}: {error.strerror}",
            f"Mend that, or choose another folder: orch fetch {delivery.build.id} --out DIR",
        ) from error


@contextmanager
def working_in(out: Path) -> Iterator[Path]:
    """Makes it if need be, and keeps other fetches out. Gives a scratch folder in it."""
    if not out.exists():
        out.mkdir(parents=True, exist_ok=True)
        (out / ".gitignore").write_bytes(_IGNORE_ALL)
    with _locked(out), _scratch_in(out) as scratch:
        yield scratch


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _scratch_in(out: Path) -> Iterator[Path]:
    """A shell removes it once this process lets go of a pipe, which it also does if it is killed."""
    for left in out.glob(f"{_INCOMING}*"):  # by a power cut
        shutil.rmtree(left, ignore_errors=True)
    scratch = out / f"{_INCOMING}{secrets.token_hex(4)}"
    argv = ["/bin/sh", "-c", 'read -r _; command -p rm -rf "$0"', str(scratch)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True):
        scratch.mkdir()
        yield scratch


class _Update:
    def __init__(self, out: Path, record: Record, delivery: Delivery, tell: Callable[[str], None]) -> None:
        self._out = out
        self._record = record
        self._delivery = delivery
        self._tell = tell
        self._owner = output_record.owner_of(delivery.build, out)
        self._mine = record.claims[self._owner]
        self._theirs = {name for key, each in record.claims.items() if key != self._owner for name in each}
        self._contents: dict[str, str] = {}
        self._plain_folders: dict[str, bool] = {}

    def apply(self, scratch: Path) -> dict[str, str]:
        delivery = self._delivery
        side_names = {name: self._side_name(name, entry) for name, entry in delivery.side_files.items()}
        files = {**{side_names[name]: entry for name, entry in delivery.side_files.items()}, **delivery.files}
        due = {name: entry for name, entry in files.items() if not self._is_in_place(name, entry)}
        in_the_way = {each for name, entry in due.items() for each in self._obstacles(name, entry)}
        outdated = self._outdated(files)
        self._refuse_if_taken(in_the_way, outdated)
        delivery.download(list({entry.content: 0 for entry in due.values() if entry.is_file}), scratch)
        self._claim(files, due)
        self._record.save(scratch)
        for name in sorted((in_the_way | outdated) - due.keys(), reverse=True):
            self._remove(name, files)
        last_user = {entry.content: name for name, entry in due.items()}
        for name, entry in due.items():
            self._write(name, entry, scratch, last_user[entry.content] == name)
        self._record.save(scratch)
        return side_names

    def _side_name(self, name: str, entry: Entry) -> str:
        if self._is_in_place(name, entry) or not any(map(self._objection, self._obstacles(name, entry))):
            return name
        stem, _, suffix = name.rpartition(".")
        other = f"{stem}-{self._owner}.{suffix}"
        self._tell(f"{self._out / name} stays, since it {self._objection(name)}. This build's is {other}.")
        return other

    def _content(self, name: str) -> str:
        """Empty also below a symlink."""
        if name not in self._contents:
            path, claim = self._out / name, self._mine.get(name)
            if not self._is_plain_folder(name.rpartition("/")[0]):
                self._contents[name] = ""
            elif claim and claim.stamp and os.path.lexists(path) and claim.stamp == _stamp(path):
                self._contents[name] = claim.contents[0]
            else:
                self._contents[name] = content_at(path)
        return self._contents[name]

    def _is_plain_folder(self, name: str) -> bool:
        if name not in self._plain_folders:
            path = self._out / name
            self._plain_folders[name] = path.is_dir() and path.resolve() == path
        return self._plain_folders[name]

    def _is_in_place(self, name: str, entry: Entry) -> bool:
        if entry == FOLDER:
            return self._is_plain_folder(name)
        if self._content(name) != _content_of(entry):
            return False
        return not entry.is_file or Kind.of_file((self._out / name).stat().st_mode) is entry.kind

    def _obstacles(self, name: str, entry: Entry) -> list[str]:
        """What lies at that place, below it, or where it needs a folder."""
        for parent in map(str, reversed(PurePosixPath(name).parents[:-1])):
            if not self._is_plain_folder(parent):
                return [parent] if os.path.lexists(self._out / parent) else []
        if self._is_plain_folder(name):
            return [name, *(str(path.relative_to(self._out)) for path in (self._out / name).rglob("*"))]
        return [name] if os.path.lexists(self._out / name) else []

    def _objection(self, name: str) -> str:
        """Why it may not be replaced or removed; empty if it may."""
        if name in self._theirs:
            how = "is shared with" if name in self._mine else "came from"
            return f"{how} another checkout or config"
        if self._is_plain_folder(name):
            return "" if name in self._record.folders else "is a folder that Orch did not make"
        if name in self._mine:
            return (
                "" if self._content(name) in self._mine[name].contents else "has changed since it was fetched"
            )
        if name == ".gitignore" and self._content(name) == digest_bytes(_IGNORE_ALL):
            return ""
        return "is a symlink that Orch did not make" if (self._out / name).is_symlink() else "is not Orch's"

    def _outdated(self, files: Mapping[str, Entry]) -> set[str]:
        """What an earlier fetch of the same targets brought, and this one lacks."""
        scope, found = self._delivery.scope, set()
        for name, claim in self._mine.items() if scope not in (BY_PATH, BY_REPORT, FOR_EDITORS) else ():
            if name not in files:
                has_left_the_project = scope == WHOLE_BUILD and scope in claim.scopes
                claim.scopes = [each for each in claim.scopes if each != scope]
                if has_left_the_project or not claim.scopes:
                    found.add(name)
        return found

    def _refuse_if_taken(self, in_the_way: set[str], outdated: set[str]) -> None:
        build, since = self._delivery.build, self._delivery.submitted_here
        elsewhere = f"orch fetch {build.id} --out DIR"
        claims = filter(None, map(self._mine.get, in_the_way | outdated))
        if any(claim.submitted > build.submitted and claim.fetched > since for claim in claims):
            raise UsageError(
                f"a newer build has put its files in {self._out} meanwhile, and they stay",
                f"To get this build's: {elsewhere}",
            )
        if taken := [f"  {name} {why}" for name in sorted(in_the_way) if (why := self._objection(name))]:
            more = [f"  and {len(taken) - _NAMED:,} more"] if len(taken) > _NAMED else []
            cause = f"nothing was fetched, since it would overwrite files in {self._out}"
            is_usual = self._delivery.scope != BY_PATH and self._out == Path(build.out)
            again = f"run `orch fetch {build.id}`" if is_usual else "fetch again"
            raise UsageError(
                "\n".join([cause, *taken[:_NAMED], *more]),
                f"Move or delete them and {again}, or choose another folder with --out.",
            )

    def _claim(self, files: Mapping[str, Entry], due: Mapping[str, Entry]) -> None:
        """Before any is written, so that an interrupted fetch leaves none unaccounted for.

        A file of the user's own that happens to be equal stays the user's.
        """
        delivery, now = self._delivery, time.time()
        for name, entry in files.items():
            if name in due or name in self._mine or name in self._theirs or entry == FOLDER:
                old = self._mine.get(name) or Claim([], [])
                contents = [_content_of(entry), *(old.contents if name in due else ())]
                scopes, stamp = sorted({delivery.scope, *old.scopes}), [] if name in due else old.stamp
                self._mine[name] = Claim(contents, scopes, delivery.build.submitted, now, stamp)
        for name, entry in due.items():
            folders = [*map(str, PurePosixPath(name).parents[:-1]), *([name] if entry == FOLDER else [])]
            self._record.folders.update(each for each in folders if not self._is_plain_folder(each))

    def _remove(self, name: str, files: Mapping[str, Entry]) -> None:
        """Also the folders of Orch's own that this leaves empty."""
        is_file = bool(self._content(name))
        if is_file and (why := self._objection(name)):
            self._tell(f"{self._out / name} is no longer built. It stays, since it {why}.")
        elif is_file:
            (self._out / name).unlink()
        self._mine.pop(name, None)
        for folder in (name, *map(str, PurePosixPath(name).parents[:-1])):
            is_wanted = folder in self._theirs or folder in self._mine or folder in files
            if self._is_plain_folder(folder) and folder in self._record.folders and not is_wanted:
                with suppress(OSError):
                    (self._out / folder).rmdir()

    def _write(self, name: str, entry: Entry, scratch: Path, is_last_user: bool) -> None:
        path, fresh = self._out / name, scratch / "next"
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry == FOLDER:
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
        else:
            if entry.kind is Kind.SYMLINK:
                fresh.symlink_to(entry.content)
            else:
                (os.rename if is_last_user else shutil.copy)(scratch / entry.content, fresh)
                mode = fresh.stat().st_mode & 0o666
                fresh.chmod(mode | (mode & 0o444) >> 2 if entry.kind is Kind.EXECUTABLE else mode)
            if self._is_plain_folder(name):
                path.rmdir()
            if entry.size >= _LARGE:  # The time is set back, so that no write can leave it the same.
                os.utime(fresh, ns=(earlier := time.time_ns() - SETTLED_NS, earlier))
            fresh.replace(path)
        claim = self._mine[name]
        claim.contents, claim.stamp = claim.contents[:1], _stamp(path) if entry.size >= _LARGE else []


def _content_of(entry: Entry) -> str:
    return f"-> {entry.content}" if entry.kind is Kind.SYMLINK else entry.content


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
