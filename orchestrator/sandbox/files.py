"""What a command would find at an absolute path: in the workspace, or on the machine around it."""

import errno
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from pathlib import Path
from typing import NamedTuple

from orchestrator.sandbox.host_view import within
from orchestrator.store.digests import digest_file
from orchestrator.store.tree import FOLDER, MAX_SYMLINKS, Entry, Kind

_SYMLINK = Kind.SYMLINK  # An enum is slow to give its members.
# An edit within one tick of the file system's clock leaves the same ctime.
_SETTLED_NANOSECONDS = 2_000_000_000
_REMEMBERED = 100_000


class DigestCache(dict[str, tuple[tuple[int, ...], Entry]]):
    """Spares later builds or jobs the hashing of this machine's files. Each entry has its file's stamp."""


class Status(NamedTuple):
    """What can be learned of a path without opening it."""

    kind: Kind | None = None  # of what it leads to
    size: int = 0
    link: str = ""  # its target, if it is a symlink


@dataclass
class Seen:
    """Answers about paths that no index describes."""

    entries: dict[str, Entry | None] = field(default_factory=dict)
    statuses: dict[str, Status] = field(default_factory=dict)
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Files:
    """Files outside the workspace are looked at once, so an instance serves one build or one job."""

    def __init__(
        self,
        root: str,
        folder: Path,
        entries: Mapping[str, Entry] | None,
        mounted: Mapping[str, Path],
        hidden: Sequence[str] = (),
        digests: DigestCache | None = None,
    ) -> None:
        """`entries` describes `folder`, which commands see at `root`. With None, the disk is asked.

        `mounted` has the folders that commands see at other paths. No symlink leads into `hidden`.
        """
        self.root = root
        self.created = time.time_ns()
        self._prefix = f"{root}/"
        self._folder = folder
        self._entries = entries
        self._mounted = mounted
        self._mount_points = tuple(f"{point}/" for point in mounted)
        self._unindexed = tuple(f"{root}/{name}/" for name in ("python", "toolchain", "bin", "home"))
        self._veiled = hidden
        self._hidden = tuple(f"{folder}/" for folder in (*hidden, "/proc", "/sys", "/dev"))
        self._own = [str(path) for path in (folder, *mounted.values())]
        self._digests = DigestCache() if digests is None else digests
        self._seen = Seen()
        self._outside = self._seen.entries
        self._listings: dict[str, set[str] | None] = {}
        self.forgettings = 0

    def with_entries(self, entries: Mapping[str, Entry]) -> "Files":
        return Files(self.root, self._folder, entries, self._mounted, self._veiled, self._digests)

    def entry(self, path: str) -> Entry | None:
        """Symlinks are followed."""
        if self._entries is not None and path.startswith(self._prefix):
            found = self._entries.get(path[len(self._prefix) :])
            if found and found.kind is not _SYMLINK:
                return found
            path = self.resolve(path)
            if relative := self.relative(path):
                return self._entries.get(relative)
        if path not in self._outside:
            self._outside[path] = self.entry_on_disk(path)
        return self._outside[path]

    def status(self, path: str) -> Status:
        """For a path outside the index."""
        if not (status := self._seen.statuses.get(path)):
            status = self._seen.statuses[path] = self._status_on_disk(path)
        return status

    def names(self, folder: str) -> tuple[str, ...]:
        """For a folder outside the index. Python's bytecode comes and goes, and is left out."""
        if (names := self._seen.names.get(folder)) is None:
            names = self._seen.names[folder] = self._names_on_disk(folder)
        return names

    def is_seen(self, path: str) -> bool:
        return path in self._outside

    def digest(self, path: str) -> str:
        """Empty unless it is a regular file."""
        entry = self.entry(path)
        return entry.content if entry else ""

    def digests(self, paths: Sequence[str]) -> list[str]:
        """`digest` of each. A compile reads hundreds, so the usual ones cost no call."""
        found = map((self._entries or {}).get, map(str.removeprefix, paths, repeat(self._prefix)))
        return [
            entry.content if entry and entry.kind is not _SYMLINK else self.digest(path)
            for path, indexed, outside in zip(paths, found, map(self._outside.get, paths), strict=True)
            for entry in [indexed or outside]
        ]

    def places(self, paths: Sequence[str]) -> list[str]:
        """`locate` of each."""
        names, entries = list(map(str.removeprefix, paths, repeat(self._prefix))), self._entries or {}
        return [
            "" if name == path else name if entry and entry.kind is not _SYMLINK else self.locate(path)
            for path, name, entry in zip(paths, names, map(entries.get, names), strict=True)
        ]

    def names_in(self, folders: Sequence[str]) -> set[str] | None:
        """What lies right in any of them. None if that is not known."""
        found = set[str]()
        for folder in folders:
            if folder not in self._listings:
                self._listings[folder] = self._listing(folder)
            if (listing := self._listings[folder]) is None:
                return None
            found |= listing
        return found

    def files_in(self, folders: Sequence[str], names: Collection[str]) -> list[str]:
        """The paths of those names that are files there. Most are not, and one listing shows that."""
        starts, paths = [name.partition("/")[0] for name in names], []
        for folder in folders:
            listing = self.names_in([folder])
            possible = names if listing is None else compress(names, map(listing.__contains__, starts))
            paths += [f"{folder}/{name}" for name in possible]
        return list(compress(paths, self.digests(paths)))

    def read(self, path: str) -> bytes:
        file = self.on_disk(self.resolve(path))
        if self._is_hidden(file):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        return Path(file).read_bytes()

    def relative(self, path: str) -> str:
        """A resolved path's name within the workspace; empty if it is outside."""
        inside = path.startswith(self._prefix) and not f"{path}/".startswith(self._unindexed)
        return path[len(self._prefix) :] if inside else ""

    def locate(self, path: str) -> str:
        return self.relative(self.resolve(path))

    def resolve(self, path: str) -> str:
        """Follow `..` and symlinks as far as the path stays in the workspace."""
        if self._entries is None or not path.startswith(self._prefix):
            return path
        found = self._entries.get(place := path[len(self._prefix) :])
        if found and found.kind is not _SYMLINK:
            return path
        folder, _, name = place.rpartition("/")
        if not found and name not in ("", ".", "..") and self._entries.get(folder) == FOLDER:
            return path  # as most of a search's candidates
        pending = place.split("/")[::-1]
        reached = self.root
        links = 0
        while pending and links < MAX_SYMLINKS:
            name = pending.pop()
            if name == "..":
                reached = reached.rpartition("/")[0]
            elif name not in ("", "."):
                found = self._entries.get(self.relative(f"{reached}/{name}"))
                if found and found.kind is _SYMLINK:
                    links += 1
                    pending += found.content.split("/")[::-1]
                    reached = "" if found.content.startswith("/") else reached
                else:
                    reached = f"{reached}/{name}"
                    if not self.relative(reached) and not self._prefix.startswith(f"{reached}/"):
                        return "/".join([reached, *pending[::-1]])
        return reached if links < MAX_SYMLINKS else f"{reached}/\0"

    def changed_outside(self, path: str, since: int) -> bool:
        """Whether a file outside the workspace has changed since a time, in nanoseconds."""
        try:
            return not self.locate(path) and os.stat(self.on_disk(self.resolve(path))).st_ctime_ns >= since
        except OSError:
            return False

    def forget_outside(self) -> None:
        self._seen = Seen()
        self._outside = self._seen.entries
        self._listings.clear()
        self.forgettings += 1

    def look_again(self, folders: Iterable[str]) -> None:
        """A command may have written in these folders, which no index describes."""
        starts, seen = tuple(f"{folder}/" for folder in folders), self._seen
        asked: list[tuple[Mapping[str, object], Callable[[str], object]]] = [
            (seen.entries, self.entry_on_disk),
            (seen.statuses, self._status_on_disk),
            (seen.names, self._names_on_disk),
        ]
        if starts and any(
            f"{path}/".startswith(starts) and look(path) != answer
            for answers, look in asked
            for path, answer in list(answers.items())
        ):
            self.forget_outside()

    def seen_outside(self) -> Seen | None:
        """Every answer about the machine so far; None if some are forgotten."""
        return None if self.forgettings else self._seen

    def agrees_with(self, seen: Seen) -> bool:
        return (
            all(self.entry(path) == entry for path, entry in seen.entries.items())
            and all(self.status(path) == status for path, status in seen.statuses.items())
            and all(self.names(path) == names for path, names in seen.names.items())
        )

    def on_disk(self, path: str) -> str:
        if path.startswith(self._mount_points) or f"{path}/" in self._mount_points:
            point = max((point for point in self._mounted if within(path, [point])), key=len)
            return f"{self._mounted[point]}{path[len(point) :]}"
        return f"{self._folder}/{path[len(self._prefix) :]}" if path.startswith(self._prefix) else path

    def _listing(self, folder: str) -> set[str] | None:
        """With the ways to what is mounted below it. None in the workspace, or if the disk does not say."""
        start = os.path.join(os.path.normpath(folder), "")
        if self.locate(folder) or start == self._prefix:
            return None
        below = (path[len(start) :] for path in (self.root, *self._mounted) if path.startswith(start))
        grafted = {path.partition("/")[0] for path in below}
        try:
            return {"", ".", "..", *grafted, *os.listdir(self.on_disk(self.resolve(folder)))}
        except FileNotFoundError:
            return {"", ".", "..", *grafted} if grafted else set()
        except OSError:
            return None

    def _status_on_disk(self, path: str) -> Status:
        file, link = self.on_disk(path), ""
        try:
            status = os.lstat(file)
            if stat.S_ISLNK(status.st_mode):
                link = os.readlink(file)
                status = os.stat(file)
        except (OSError, ValueError):
            return Status(link=link)
        if self._is_hidden(file if link else os.path.normpath(file), is_real=not link):
            return Status()
        if stat.S_ISREG(status.st_mode):
            return Status(Kind.of_file(status.st_mode), status.st_size, link)
        return Status(Kind.FOLDER if stat.S_ISDIR(status.st_mode) else None, 0, link)

    def _names_on_disk(self, folder: str) -> tuple[str, ...]:
        try:
            names = () if self._is_hidden(file := self.on_disk(folder)) else os.listdir(file)
        except (OSError, ValueError):
            return ()
        return tuple(sorted(name for name in names if name != "__pycache__"))

    def entry_on_disk(self, path: str) -> Entry | None:
        file = self.on_disk(path)
        if "\0" in file or not os.access(file, os.F_OK):  # Most are missing, and an exception is slow.
            return None
        try:
            status = os.stat(file)
            signature = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if (known := self._digests.get(file)) and known[0] == signature:
                return known[1]
            if self._is_hidden(file):
                return None
            is_settled = time.time_ns() - status.st_ctime_ns >= _SETTLED_NANOSECONDS
            if not stat.S_ISREG(status.st_mode):
                return FOLDER if stat.S_ISDIR(status.st_mode) else None
            entry = Entry(Kind.of_file(status.st_mode), digest_file(file), status.st_size)
        except (OSError, ValueError):
            return None
        if is_settled:
            if len(self._digests) >= _REMEMBERED:
                self._digests.clear()
            self._digests[file] = (signature, entry)
        return entry

    def _is_hidden(self, file: str, is_real: bool = False) -> bool:
        """Orch reads files on a build's behalf, so it must not see more than the build does."""
        real = file if is_real else os.path.realpath(file)
        return f"{real}/".startswith(self._hidden) and not within(real, self._own)
