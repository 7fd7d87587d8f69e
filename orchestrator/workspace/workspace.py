"""A workspace on disk, in three layers: the upload, what configure wrote, and what each step wrote."""

import asyncio
import copy
import itertools
import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from orchestrator.compilers.lexical import Scanner
from orchestrator.sandbox.files import DigestCache
from orchestrator.sandbox.fixed_root import RESTING
from orchestrator.sandbox.sandbox import FOLDERS
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.blobs import BlobStore
from orchestrator.store.folders import empty_folder, remove, walk
from orchestrator.store.tree import FOLDER, Entry, Kind, Tree
from orchestrator.wire.jobs import FileState
from orchestrator.workspace.database import WorkspaceDatabase, scope_of
from orchestrator.workspace.git_answers import GitAnswers
from orchestrator.workspace.index import CONFIGURE, UPLOAD, Reader
from orchestrator.workspace.lock import WorkspaceLock
from orchestrator.workspace.observer import Observer
from orchestrator.workspace.supply import Supply

INDEXED = ("src", "build")
FRESH_TREE = "fresh tree"  # the fact with the last run of configure, or of the project's own command
RESUMABLE = "resumable"  # the fact with what that command has relied on, apart from its call of ninja
_MOST_SUPPLIES = 256


class Workspace:
    """Paths are relative to `root`, and start with src/ or build/. One thread uses it at a time."""

    def __init__(
        self,
        folder: Path,
        blobs: BlobStore,
        digests: DigestCache | None = None,
        scanner: Scanner | None = None,
        root: Path | None = None,
    ) -> None:
        """Workspaces may share `digests` and `scanner`. `root` is where its files lie while it is in use."""
        self.digests = DigestCache() if digests is None else digests
        self.name = folder.name
        self.folder = folder
        self.root = root or folder / RESTING
        self.disk = str(self.root)  # where the files that the index describes are read
        self.branches: dict[str, Workspace] = {}  # by name
        self.scratch = folder / "scratch"
        self.blobs = blobs
        for name in FOLDERS:
            (self.root / name).mkdir(parents=True, exist_ok=True)
        empty_folder(self.scratch)
        self.database = WorkspaceDatabase(folder / "ledger.sqlite")
        self.index = self.database.load_index()
        for name in INDEXED:
            self.index.put(name, FOLDER, 0, UPLOAD)
        # Its last save before it was opened, and all that has changed since.
        self.opening: tuple[int, Reader] | None = (self.database.fact("saved", 0), Reader(self.index))
        self.observer = Observer(self.index, scanner or Scanner())
        self.outside: dict[
            str, FileState
        ] = {}  # files from elsewhere, by their names in the workers' mirrors
        self.lock = WorkspaceLock()
        self._writing_out = asyncio.Lock()
        self.git_answers = GitAnswers(self.database)
        self.supplies: dict[str, Supply] = {}  # by worker
        self.manifests: dict[str, object] = {}  # by folder: the last one parsed, so that it stays in memory
        self.created: int = self.database.fact("created", time.time_ns())
        self.database.put_fact("created", self.created)
        self.tree: str = self.database.fact("tree", "")
        tree = Tree.decode(blobs.get(self.tree)) if self.tree else Tree()
        self.content = tree.digest  # Unlike `tree`, it does not depend on the files' times.
        self.uploaded, self.times = _under_src(tree)
        self._children: dict[str, list[str]] = {}
        self.configured: dict[str, Entry | None] = {
            path: row and Entry(Kind(row[0]), *row[1:])
            for path, row in self.database.fact("configured", {}).items()
        }

    def branch(self, disk: str) -> "Workspace":
        """A copy for reading alone, with an index and mirrors of its own. Names recur, and so do mirrors."""
        branch, names = copy.copy(self), (f"{self.name}/{number}" for number in itertools.count())
        branch.name, branch.disk = next(name for name in names if name not in self.branches), disk
        branch.index = self.index.copy()
        branch.observer = Observer(branch.index, self.observer.scanner)
        branch.lock, branch.supplies, branch.outside = WorkspaceLock(), {}, {}
        self.branches[branch.name] = branch
        return branch

    def leave(self) -> None:
        """For a branch that is no longer needed."""
        del self.branches[self.name]

    def supply_of(self, worker: str) -> Supply:
        """Workers come and go under new names. One that was forgotten starts its mirror anew."""
        self.supplies[worker] = supply = self.supplies.pop(worker, None) or Supply(self.index, self.outside)
        if len(self.supplies) > _MOST_SUPPLIES:
            del self.supplies[next(iter(self.supplies))]
        return supply

    def save(self) -> None:
        assert self.name not in self.branches, "a branch is only read"
        self.database.put_fact("saved", time.time_ns())
        self.git_answers.save()
        self.database.save(self.index)

    def apply_upload(self, digest: str, tree: Tree) -> None:
        """Apply the difference from the previous upload, so that generated and patched files stay."""
        if digest == self.tree:
            return
        previous, previous_times = self.uploaded, self.times
        self.uploaded, self.times = entries, times = _under_src(tree)
        if previous.keys() != entries.keys():
            self._children = {}
        for path in sorted(previous.keys() - entries.keys(), reverse=True):
            self.configured.pop(path, None)
            self.revert(path)
        for path, entry in entries.items():
            if previous.get(path) != entry:
                self.configured.pop(path, None)
                self.write(path, entry, UPLOAD)
            elif (
                times.get(path) != previous_times.get(path)
                and entry.is_file
                and path not in self.index.owners
            ):
                os.utime(f"{self.root}/{path}", ns=(0, mtime := self.fresh_mtime(path, UPLOAD)))
                self.index.put(path, entry, mtime, UPLOAD)
        self.tree, self.content = digest, tree.digest
        self.database.put_fact("tree", digest)
        self.database.put_fact("configured", self.configured)
        self.save()

    def uploaded_children(self, folder: str) -> Sequence[str]:
        if not self._children:
            children = defaultdict(list)
            for path in self.uploaded:
                children[path.rpartition("/")[0]].append(path)
            self._children = children
        return self._children.get(folder, ())

    def fresh_mtime(self, path: str, owner: str) -> int:
        """For a file that is written now. The user's keep their times, unless the client's clock is ahead."""
        now = time.time_ns()
        return max(1, min(now, self.times.get(path, now))) if owner == UPLOAD else now

    def base(self, path: str) -> Entry | None:
        """What a path holds in a freshly configured workspace."""
        return self.configured[path] if path in self.configured else self.uploaded.get(path)

    def revert(self, path: str) -> None:
        """Undo what steps did to a path. A folder stays if it holds other files, or another step made it."""
        owner = CONFIGURE if path in self.configured else UPLOAD
        if entry := self.base(path):
            self.write(path, entry, owner)
        elif self.index.is_empty(path):
            self.delete(path, owner)
            parent = path.rpartition("/")[0]
            is_wanted = self.base(parent) or self.index.writer(parent) in self.database.records
            if parent not in INDEXED and parent in self.index.entries and not is_wanted:
                self.revert(parent)

    def forget_steps(self, steps: Iterable[str]) -> None:
        """Steps have left the graph, or have another command: their files go too."""
        if gone := set(steps):
            records = self.database.records
            if scopes := {scope for name in gone & records.keys() for scope in records[name].scopes}:
                gone.update(name for name in records if scope_of(name) in scopes)
            for record in filter(None, map(self.database.records.get, gone)):
                for clone in record.clones:
                    self.delete(clone, UPLOAD)
            for path in sorted(
                (path for path, owner in self.index.owners.items() if owner in gone), reverse=True
            ):
                self.revert(path)
            for step in gone:
                self.database.drop_record(step)
            self.save()

    def write(self, path: str, entry: Entry, owner: str, mtime: int = 0, private: bool = False) -> None:
        """Put a copy of a stored file in the workspace."""
        mtime = mtime or self.fresh_mtime(path, owner)
        if entry.kind is Kind.FOLDER:
            self.make_folder(path, owner)
        else:
            self.move_in(self.blobs.copy_out(entry, mtime), path, entry, mtime, owner, private)

    def put_unwritten(self, path: str, entry: Entry, mtime: int, owner: str, private: bool) -> None:
        """Like `write`, but only the index has the file until `write_out`."""
        self.make_folder(path.rpartition("/")[0], owner)
        if path in self.index.entries:
            self.delete(path, owner)
        self.index.put(path, entry, mtime, owner, private)
        self.index.unwritten.add(path)

    async def write_out(self) -> None:
        """Before a command runs, since it could read any file."""
        index = self.index
        async with self._writing_out:
            while due := {path: (index.entries[path], index.mtimes[path]) for path in index.unwritten}:
                files = await in_thread(self.blobs.copy_all_out, list(due.values()))
                for (path, state), file in zip(due.items(), files, strict=True):
                    if path in index.unwritten and state == (index.entries[path], index.mtimes[path]):
                        os.replace(file, f"{self.root}/{path}")
                        index.unwritten.remove(path)
                        index.unsaved.add(path)
                    else:
                        os.unlink(file)

    def drop_lost(self) -> bool:
        """Whether the store has lost one of the unwritten files. Its step then runs again."""
        contents = {path: self.index.entries[path].content for path in self.index.unwritten}
        self.blobs.drop_damaged(contents.values())
        missing = set(self.blobs.find_missing(contents.values()))
        for path in (path for path, content in contents.items() if content in missing):
            self.index.drop(path)
            self.configured.pop(path, None)
        if missing:
            self.database.put_fact(FRESH_TREE, None)
            self.database.put_fact(RESUMABLE, None)
        return bool(missing)

    def move_in(
        self, file: str | Path, path: str, entry: Entry, mtime: int, owner: str, private: bool
    ) -> None:
        self.make_folder(path.rpartition("/")[0], owner)
        if self.index.entries.get(path) == FOLDER:
            self.delete(path, owner)
        os.replace(file, f"{self.root}/{path}")
        self.index.put(path, entry, mtime, owner, private)

    def make_folder(self, path: str, owner: str) -> None:
        """Whatever is in the way is replaced, so that no write ever passes through a symlink."""
        if self.index.entries.get(path) == FOLDER:
            return
        parent, _, name = path.rpartition("/")
        if not parent or name in ("", ".", ".."):
            raise ValueError(f"{path!r} is not a plain path under src/ or build/")
        self.make_folder(parent, owner)
        if path in self.index.entries:
            self.delete(path, owner)
        os.makedirs(f"{self.root}/{path}", exist_ok=True)
        self.index.put(path, FOLDER, 0, owner)

    def delete(self, path: str, owner: str) -> None:
        """The owner is remembered where there is something to bring back."""
        if self.index.entries.get(path.rpartition("/")[0]) == FOLDER:
            remove(f"{self.root}/{path}")
        for gone in (path, *self.index.below(path)):
            self.index.drop(gone, owner if gone in self.uploaded or gone in self.configured else UPLOAD)

    def replace_unindexed(self, folder: Path, files: Mapping[str, bytes]) -> None:
        """Make a folder beside src/ and build/ hold these programs, whatever a command has left there."""
        found = dict(walk(folder)) if folder.is_dir() and not folder.is_symlink() else {}
        plain = {name for name, status in found.items() if stat.S_ISREG(status.st_mode)}
        if plain != files.keys() or any((folder / name).read_bytes() != files[name] for name in plain):
            empty_folder(folder)
            for name, text in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(text)
                (folder / name).chmod(0o755)

    def restock(self, paths: Iterable[str]) -> None:
        """Put back into the store those of these files whose blobs were lost."""
        for path in paths:
            entry = self.index.entries.get(path)
            is_on_disk = entry and entry.is_file and path not in self.index.unwritten
            if entry and is_on_disk and self.blobs.find_missing([entry.content]):
                self.blobs.put_file(file := f"{self.disk}/{path}", os.lstat(file))


def _under_src(tree: Tree) -> tuple[dict[str, Entry], dict[str, int]]:
    entries = {f"src/{path}": entry for path, entry in tree.entries.items()}
    return entries, {f"src/{path}": mtime for path, mtime in tree.times.items()}
