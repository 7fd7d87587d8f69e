"""What builds start from: uploaded trees, git history, and commits that the coordinator fetches itself."""

import json
import os
import re
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from urllib.parse import unquote

from orchestrator.checkout.history import describe, write_pack
from orchestrator.checkout.snapshot import snapshot
from orchestrator.coordinator.clone import clone
from orchestrator.coordinator.repositories import ObjectStores
from orchestrator.errors import UsageError
from orchestrator.sandbox.host_view import within
from orchestrator.store.blobs import BadBlobError, BlobStore
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import remove
from orchestrator.store.tree import Tree
from orchestrator.wire.history import Repository
from orchestrator.wire.messages import Source
from orchestrator.workspace.workspace import Workspace

_TREES_KEPT = 4


class Sources:
    """Every method blocks, and is safe in a thread."""

    def __init__(self, folder: Path, blobs: BlobStore, hidden: Sequence[str]) -> None:
        self._hidden = hidden
        self.git_folder = folder / "git"
        self.history = ObjectStores(self.git_folder)
        self._complete: OrderedDict[str, Tree] = OrderedDict()  # least recently used first
        self._reordering = threading.Lock()
        self._clones = folder / "clones"
        self._blobs = blobs
        self._importing = threading.Lock()

    def admit(self, source: Source) -> None:
        """Raises BadBlobError unless everything that the build needs has arrived."""
        self.tree(source.tree)
        for repository in source.repositories:
            self.history.known(repository.store, ())  # which keeps it from the collector
            if repository.pack:
                self.history.receive(repository.store, self._blobs.verified_path(repository.pack))

    def tree(self, digest: str) -> Tree:
        """Raises BadBlobError unless the store has its files. Those of the last tree count as there."""
        complete = self._complete  # If it is forgotten meanwhile, so is what follows from it.
        with self._reordering:
            known = dict(complete)
        if (tree := known.get(digest)) is None:
            last = next(reversed(known.values()), Tree())
            tree = Tree.decode(self._blobs.get(digest), like=last)
            contents = (entry.content for entry in tree.new_since(last).values() if entry.is_file)
            if missing := self._blobs.find_missing(contents):
                raise BadBlobError(missing[0])
        with self._reordering:
            complete[digest] = tree
            complete.move_to_end(digest)
            if len(complete) > _TREES_KEPT:
                complete.popitem(last=False)
        return tree

    def forget_trees(self) -> None:
        """The next submit then asks the store for every file."""
        self._complete = OrderedDict()

    def fetch_commit(self, url: str, ref: str) -> Source:
        if within(os.path.realpath(unquote(re.sub(r"^file://[^/]*", "", url))), self._hidden):
            raise UsageError("that repository lies in Orch's own state", "Name the project's repository.")
        folder = self._clones / digest_text(url)[:32]
        work = folder / "work"
        with self._importing:
            folder.mkdir(parents=True, exist_ok=True)
            folder.touch()  # The collector goes by this time.
            clone(url, ref, work)
            found = snapshot(work, include=(), exclude=(), skip=(), cache=folder / "digests")
            paths = found.contents()
            for digest in self._blobs.find_missing(paths):
                self._blobs.put_file(work / paths[digest], os.lstat(work / paths[digest]))
            repositories = describe(work, found.repositories, folder / "history")
            for repository in repositories:
                self._copy_history(work, repository)
        return Source(self._blobs.put(found.encoded), tuple(repositories))

    def check_out(
        self, workspace: Workspace, repositories: Sequence[Repository], seen_at: str, force: bool
    ) -> None:
        """Unless forced, repositories that the user has not changed keep what scripts did to them."""
        state = digest_text(
            seen_at, json.dumps([asdict(replace(repository, pack="")) for repository in repositories])
        )
        last_state, last_paths = workspace.database.fact("git", ("", []))
        if force or state != last_state:
            lists = (
                workspace.uploaded.get(os.path.join("src", each.path, ".gitmodules")) for each in repositories
            )
            listed = {
                each.path: entry.content for each, entry in zip(repositories, lists, strict=True) if entry
            }
            last_listed = workspace.database.fact("submodules", {})
            for path in last_paths:
                folder = workspace.root.resolve() / "src" / path / ".git"
                # The submodules that scripts have cloned stay, while they would come from the same places.
                keeps_modules = (
                    path in listed and listed[path] == last_listed.get(path) and folder == folder.resolve()
                )
                remove(folder / "index" if keeps_modules and folder.is_dir() else folder)
            workspace.database.put_fact("submodules", listed)
            self.history.check_out(repositories, workspace.root / "src", seen_at)
            workspace.git_answers.is_edited = False
            workspace.database.put_fact("git", (state, [repository.path for repository in repositories]))

    def _copy_history(self, work: Path, repository: Repository) -> None:
        with tempfile.NamedTemporaryFile(dir=self._blobs.incoming) as pack:
            if write_pack(
                work, repository, lambda ids: self.history.known(repository.store, ids), Path(pack.name)
            ):
                self.history.receive(repository.store, Path(pack.name))
