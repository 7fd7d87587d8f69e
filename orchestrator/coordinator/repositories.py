"""Git object stores: one for each line of history, shared by every workspace that builds it."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.coordinator.git_folder import GitFolder, remove_if_ours
from orchestrator.errors import ClusterError, UsageError
from orchestrator.store.digests import DIGEST
from orchestrator.store.git import NO_USER_CONFIG, GitError, git, lines
from orchestrator.wire.git_rules import OBJECT_ID, check
from orchestrator.wire.history import Repository, tips
from orchestrator.wire.pack import PackHeader

MAX_PACKS = 32


@dataclass
class _Store:
    folder: Path
    present: set[str] = field(default_factory=set)
    writing: threading.Lock = field(default_factory=threading.Lock)


class ObjectStores:
    """A store admits no pack that leaves a hole, so whatever it holds, it holds with its history."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._stores: dict[str, _Store] = {}

    def known(self, store: str, ids: Sequence[str]) -> list[str]:
        """Those of `ids` that the store has."""
        state = self._store(store)
        try:
            os.utime(state.folder)  # The collector goes by this time.
        except FileNotFoundError:
            state.present = set()
            return []
        present = state.present
        if unsure := [name for name in ids if name not in present]:
            if not all(map(OBJECT_ID.fullmatch, unsure)):
                raise UsageError("a git object id is malformed", "Send full ids in lower-case hexadecimal.")
            answers = _bare(state.folder, "cat-file", "--batch-check=%(objectname)", stdin=lines(unsure))
            present.update(set(answers.splitlines()).intersection(unsure))
        return [name for name in ids if name in present]

    def receive(self, store: str, pack: Path) -> None:
        """Add what the client's `write_pack` wrote: all of it or nothing."""
        state = self._store(store)
        with state.writing, tempfile.TemporaryDirectory(prefix="incoming-", dir=self._folder) as scratch:
            incoming = Path(scratch, "store")
            try:
                self._quarantine(store, pack, incoming)
            except GitError as error:
                raise UsageError(
                    f"the uploaded git history is damaged or incomplete: {error.reason}",
                    "Run `git fsck` in the checkout, then submit again.",
                ) from error
            if not state.folder.is_dir():
                incoming.rename(state.folder)
                return
            packs = state.folder / "objects/pack"
            # git sees a pack once its index is there.
            for file in sorted((incoming / "objects/pack").iterdir(), key=lambda file: file.suffix == ".idx"):
                file.replace(packs / file.name)
            if len(list(packs.glob("*.idx"))) > MAX_PACKS:
                with contextlib.suppress(GitError):  # many packs are slower, but right
                    _bare(
                        state.folder, "repack", "-d", "-n", "-q", "--geometric=2", "--no-write-bitmap-index"
                    )

    def check_out(self, repositories: Sequence[Repository], src: Path, stores_seen_at: str) -> None:
        """Make each `.git` under `src` anew, around working files that are in place and stay untouched.

        Afterwards the repositories work where this object's folder is seen as `stores_seen_at`.
        """
        src = Path(os.path.realpath(src))
        for repository in repositories:
            self._check(repository, src)
        paths = {repository.path for repository in repositories}
        if "" not in paths:
            remove_if_ours(src)
        # Innermost first: a superproject looks at the HEAD of each submodule.
        for repository in sorted(repositories, key=lambda repository: repository.path, reverse=True):
            objects = f"{repository.store}/objects"
            try:
                folder = GitFolder(repository, src / repository.path)
                folder.create(self._folder / objects, f"{stores_seen_at}/{objects}")
            except (GitError, OSError) as error:
                reason = error.reason if isinstance(error, GitError) else error
                raise UsageError(
                    f"cannot recreate the git repository {repository.path or '.'!r}: {reason}",
                    "Check that `git status` works in the checkout, then submit with --clean.",
                ) from error
            for submodule in folder.submodules:
                if os.path.join(repository.path, submodule) not in paths:
                    remove_if_ours(src / repository.path / submodule)

    def _store(self, name: str) -> _Store:
        if not DIGEST.fullmatch(name):
            raise UsageError(f"{name[:200]!r} does not name a git object store", "Name it by a digest.")
        return self._stores.setdefault(name, _Store(self._folder / name))

    def _quarantine(self, store: str, pack: Path, incoming: Path) -> None:
        """Make `incoming` a store with only this pack, and prove that with `store` it has no hole."""
        existing = self._folder / store
        with pack.open("rb") as file:
            header = PackHeader.read(file)
            start = file.tell()
        if set(self.known(store, header.bases)) != set(header.bases):
            raise ClusterError(
                "the coordinator lacks git history that this upload builds on", "Submit again."
            )
        algorithm = "sha256" if len(header.tips[0]) == 64 else "sha1"
        options = ("-q", "--bare", "--template=", f"--object-format={algorithm}")
        git(incoming.parent, "init", *options, incoming.name, env=NO_USER_CONFIG)
        shallow = existing / "shallow"
        if existing.is_dir():
            (incoming / "objects/info/alternates").write_text(f"../../../{store}/objects\n")
            if set(shallow.read_text().split() if shallow.exists() else ()) != set(header.shallow):
                raise UsageError(
                    "the uploaded git history is cut off elsewhere than its store", "Submit again."
                )
        if header.shallow:
            (incoming / "shallow").write_text(lines(header.shallow))
        with pack.open("rb", buffering=0) as raw:
            raw.seek(start)
            git(incoming, "--git-dir=.", "index-pack", "--stdin", "--fix-thin", stdin=raw, env=NO_USER_CONFIG)
        revisions = lines([*header.tips, *(f"^{name}" for name in header.bases)])
        missing = "--missing=allow-any" if header.partial else "--missing=error"
        _bare(incoming, "rev-list", "--objects", "--quiet", missing, "--stdin", stdin=revisions)

    def _check(self, repository: Repository, src: Path) -> None:
        check(repository)
        top = src / repository.path
        if not os.path.isdir(top) or os.path.realpath(top) != str(top):
            raise UsageError(
                f"the git repository {repository.path!r} is not a folder of the uploaded tree",
                "Submit again.",
            )
        wanted = tips(repository)
        if self.known(repository.store, wanted) != wanted:
            raise ClusterError(
                f"the coordinator lacks the git history of {repository.path or '.'!r}", "Submit again."
            )


def _bare(folder: Path, *arguments: str, stdin: str = "") -> str:
    return git(folder, "--git-dir=.", *arguments, stdin=stdin, env=NO_USER_CONFIG)
