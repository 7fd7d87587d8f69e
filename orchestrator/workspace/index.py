"""What a workspace holds, who wrote it, and a numbered journal of its changes."""

import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entry, Kind

UPLOAD = ""
CONFIGURE = "<configure>"
_FOR_LINKERS = re.compile(r"\.(o|obj|dwo|ddi|gcno|a|lib|dll|so[.\d]*)$")


def basename(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def is_private(path: str) -> bool:
    """Whether a step's file is for linkers alone, so that no search for a header counts it."""
    return bool(_FOR_LINKERS.search(path))


class Index:
    """Only the coordinator writes a workspace, so this answers every question with no call to the disk."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.mtimes: dict[str, int] = {}
        # The step that last wrote a path, or that deleted it if it has no entry. The upload's are absent.
        self.owners: dict[str, str] = {}
        self.private: set[str] = set()  # objects, libraries and programs that steps wrote
        self.symlinks: set[str] = set()
        self.unwritten: set[str] = set()  # from the cache, and only in the store until a command runs
        self.names: Counter[str] = Counter()
        self.epoch = secrets.token_hex(8)
        self.position = 0
        self.unsaved: set[str] = set()
        self._digest = (-1, "")
        self._children: dict[str, set[str]] = defaultdict(set)
        self._journal: dict[str, int] = {}  # each path's last change, oldest first

    def copy(self) -> "Index":
        """With no owners, and a journal of its own."""
        copy = Index()
        copy.entries, copy.mtimes, copy.names = dict(self.entries), dict(self.mtimes), self.names.copy()
        copy.private, copy.symlinks = set(self.private), set(self.symlinks)
        copy._children.update((folder, set(paths)) for folder, paths in self._children.items())
        return copy

    def put(self, path: str, entry: Entry, mtime: int, owner: str, private: bool = False) -> None:
        self.drop(path, owner)
        self.entries[path] = entry
        self.mtimes[path] = mtime
        parent, _, name = path.rpartition("/")
        self._children[parent].add(path)
        self.names[name] += 1
        if private:
            self.private.add(path)
        if entry.kind is Kind.SYMLINK:
            self.symlinks.add(path)

    def drop(self, path: str, owner: str = UPLOAD) -> None:
        if self.entries.pop(path, None):
            del self.mtimes[path]
            parent, _, name = path.rpartition("/")
            self._children[parent].discard(path)
            self.names[name] -= 1
            self.private.discard(path)
            self.symlinks.discard(path)
            self.unwritten.discard(path)
        if owner:
            self.owners[path] = owner
        else:
            self.owners.pop(path, None)
        self._record(path)

    def publish(self, path: str) -> None:
        """A compile names this private file, so it counts like any other."""
        if path in self.private:
            self.private.remove(path)
            self._record(path)

    def is_public_symlink(self, path: str) -> bool:
        """A library's other names come and go all through a build, and lead to no header."""
        return path in self.symlinks and not is_private(path)

    def writer(self, path: str) -> str:
        """The step that owns a path; empty if the upload or configure does."""
        owner = self.owners.get(path, UPLOAD)
        return "" if owner == CONFIGURE else owner

    def digest(self) -> str:
        """Of every entry."""
        if self._digest[0] != self.position:
            self._digest = (self.position, digest_text(*map(str, sorted(self.entries.items()))))
        return self._digest[1]

    def below(self, folder: str) -> list[str]:
        """Everything under a folder, each path before its own content."""
        found = sorted(self._children.get(folder, ()))
        for path in found:
            found += sorted(self._children.get(path, ()))
        return found

    def children(self, folder: str) -> Collection[str]:
        return self._children.get(folder, ())

    def is_empty(self, folder: str) -> bool:
        return not self._children.get(folder)

    def changed_after(self, path: str, position: int) -> bool:
        return self._journal.get(path, 0) > position

    def changes_after(self, position: int) -> Iterator[str]:
        """Newest first."""
        for path in reversed(self._journal):
            if self._journal[path] <= position:
                return
            yield path

    def _record(self, path: str) -> None:
        self.position += 1
        self._journal.pop(path, None)
        self._journal[path] = self.position
        self.unsaved.add(path)


class Reader:
    """Follows an index's journal."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._position = index.position
        self._links = {path: index.entries[path].content for path in index.symlinks}

    def news(self) -> list[str] | None:
        """The paths that have changed since the last call. None if any path may now lead elsewhere."""
        index, is_rerouted = self._index, False
        changed, self._position = list(index.changes_after(self._position)), index.position
        for path in changed:
            before = self._links.pop(path, None)
            if path in index.symlinks:
                self._links[path] = index.entries[path].content
            # A library's other names appear all through a build, and nothing lies behind them.
            is_rerouted |= before != self._links.get(path) and not (before is None and is_private(path))
        return None if is_rerouted else changed
