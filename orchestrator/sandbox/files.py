"""What a command would find at an absolute path: in the workspace, or on the machine around it."""

import errno
import os
import stat
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import compress, repeat
from pathlib import Path

from orchestrator.sandbox.host_view import within
from orchestrator.store.digests import digest_file
from orchestrator.store.tree import FOLDER, MAX_SYMLINKS, Entry, Kind

_SYMLINK = Kind.SYMLINK  # An enum is slow to give its members.
# An edit within one tick of the file system's clock leaves the same ctime.
_SETTLED_NANOSECONDS = 2_000_000_000
_REMEMBERED = 100_000
_settled: dict[tuple[str, tuple[str, ...]], tuple[tuple[int, ...], Entry]] = {}  # files, with their stamps


class Files:
    """Files outside the workspace are looked at once, so an instance serves one build or one job."""

    def __init__(
        self,
        root: str,
        folder: Path,
        entries: Mapping[str, Entry] | None,
        mounted: Mapping[str, Path],
        hidden: Sequence[str] = (),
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
        self._hidden = (*hidden, "/proc", "/sys", "/dev")
        self._own = [str(path) for path in (folder, *mounted.values())]
        self._outside: dict[str, Entry | None] = {}
        self._listings: dict[str, set[str] | None] = {}
        self.forgettings = 0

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
            file = self.on_disk(path)
            exists = "\0" not in file and os.access(file, os.F_OK)  # Most do not, and an exception is slow.
            self._outside[path] = self._entry_on_disk(file) if exists else None
        return self._outside[path]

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
        """What lies right in any of them. None unless the disk alone says."""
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
        starts, paths = list(map(_first_part, names)), []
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
        found = self._entries.get(path[len(self._prefix) :])
        if found and found.kind is not _SYMLINK:
            return path
        pending = path[len(self._prefix) :].split("/")[::-1]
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
        self._outside.clear()
        self._listings.clear()
        self.forgettings += 1

    def forget_if_seen(self, folders: Iterable[str]) -> None:
        """A command may have written in these folders of the workspace, which no index describes."""
        starts = tuple(f"{self._prefix}{folder}/" for folder in folders)
        if starts and any(f"{path}/".startswith(starts) for path in list(self._outside)):
            self.forget_outside()

    def seen_outside(self) -> dict[str, Entry | None] | None:
        """Every answer about the machine so far; None if some are forgotten."""
        return None if self.forgettings else dict(self._outside)

    def on_disk(self, path: str) -> str:
        if path.startswith(self._mount_points) or f"{path}/" in self._mount_points:
            point = max((point for point in self._mounted if within(path, [point])), key=len)
            return f"{self._mounted[point]}{path[len(point) :]}"
        return f"{self._folder}/{path[len(self._prefix) :]}" if path.startswith(self._prefix) else path

    def _listing(self, folder: str) -> set[str] | None:
        """None unless the disk alone says what is there."""
        related = (self.root, *self._mounted)
        if self.locate(folder) or any(within(path, [os.path.normpath(folder)]) for path in related):
            return None
        try:
            return {"", ".", "..", *os.listdir(self.on_disk(self.resolve(folder)))}
        except FileNotFoundError:
            return set()
        except OSError:
            return None

    def _entry_on_disk(self, file: str) -> Entry | None:
        try:
            status = os.stat(file)
            signature = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if (known := _settled.get((file, self._hidden))) and known[0] == signature:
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
            if len(_settled) >= _REMEMBERED:
                _settled.clear()
            _settled[file, self._hidden] = (signature, entry)
        return entry

    def _is_hidden(self, file: str) -> bool:
        """Orch reads files on a build's behalf, so it must not see more than the build does."""
        real = os.path.realpath(file)
        return within(real, self._hidden) and not within(real, self._own)


@lru_cache(maxsize=1 << 16)
def _first_part(name: str) -> str:
    return name.partition("/")[0]
