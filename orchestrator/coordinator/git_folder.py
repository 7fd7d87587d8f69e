"""A workspace's `.git`, made from the client's description so that git answers as in the checkout."""

import os
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from orchestrator.store.folders import remove
from orchestrator.store.git import NO_USER_CONFIG, GitError, filtered, git, lines
from orchestrator.wire.history import SUBMODULE_MODE, SYMLINK_MODE, Repository

# Staged when the checkout is dirty only in files that were not sent, for the sake of `describe --dirty`.
UNSENT_CHANGES = ".changes-outside-the-upload"

_MARKER = "made-by-orch"
_SETTINGS = {
    "core.bare": "false",
    # The sandbox and its overlays show other owners, inodes and ctimes than the index has recorded.
    "core.trustctime": "false",
    "core.checkstat": "minimal",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "user.name": "Orch",
    "user.email": "orch@localhost",
}


def remove_if_ours(top: Path) -> None:
    """Remove a `.git` that an earlier upload brought, but not one that the build cloned."""
    if os.path.realpath(top) == str(top) and os.path.exists(top / ".git" / _MARKER):
        remove(top / ".git")


class GitFolder:
    def __init__(self, repository: Repository, top: Path) -> None:
        self.submodules: list[str] = []  # those in the index, once created
        self._repository = repository
        self._top = top
        self._folder = top / ".git"

    def create(self, objects: Path, objects_seen_at: str) -> None:
        repository = self._repository
        self._start_afresh()
        # Without remotes, git reports an object that a partial clone lacks and does not try to fetch it.
        self._configure({k: v for k, v in repository.settings.items() if not k.startswith("remote.")})
        self._write("HEAD", f"ref: {repository.branch}\n" if repository.branch else f"{repository.head}\n")
        self._write("logs/HEAD", "")  # build scripts depend on this file to notice a new commit
        if repository.shallow:
            self._write("shallow", lines(repository.shallow))
        if objects.is_dir():
            self._write("objects/info/alternates", f"{objects}\n")
        self._write_refs(repository.refs)
        if repository.prefix and repository.head:
            self._write_refs(repository.refs | self._narrow_to_prefix())
        self._read_head()
        self._stage()
        self._hide_false_changes()
        self._configure(repository.settings)
        if objects.is_dir():
            self._write("objects/info/alternates", f"{objects_seen_at}\n")

    def _start_afresh(self) -> None:
        with tempfile.TemporaryDirectory(prefix=".git-", dir=self._top) as scratch:
            fresh = Path(scratch, "new")
            for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info"):
                (fresh / name).mkdir(parents=True)
            (fresh / _MARKER).touch()
            # The old index spares git hashing every file. `modules` holds submodules that the build cloned.
            for name in ("index", "modules"):
                old = self._folder / name
                if os.path.realpath(old) == str(old) and os.path.exists(old):
                    old.rename(fresh / name)
            remove(self._folder)
            fresh.rename(self._folder)

    def _configure(self, settings: Mapping[str, str]) -> None:
        version = "1" if "extensions.objectformat" in settings else "0"
        rows = []
        for key, value in {"core.repositoryformatversion": version, **settings, **_SETTINGS}.items():
            section, _, rest = key.partition(".")
            subsection, _, name = rest.rpartition(".")
            heading = f"{section} {_quoted(subsection)}" if subsection else section
            rows.append(f"[{heading}]\n\t{name} = {_quoted(value)}")
        self._write("config", lines(rows))

    def _write_refs(self, refs: Mapping[str, str]) -> None:
        repository = self._repository
        self._write("packed-refs", lines([f"{refs[name]} {name}" for name in sorted(refs)]))
        for name, target in repository.aliases.items():
            self._write(name, f"ref: {target}\n")
        if repository.branch and repository.head:
            self._write(repository.branch, f"{repository.head}\n")  # some scripts read it as a file

    def _narrow_to_prefix(self) -> dict[str, str]:
        """Refs that replace the commits' root trees by the uploaded subfolder. Commits keep their ids."""
        prefix = self._repository.prefix
        head = self._git("rev-parse", "HEAD^{tree}").strip()
        roots = list(dict.fromkeys([head, *self._git("log", "--format=%T", "--all").split()]))
        questions = lines([f"{root}:{prefix}" for root in roots])
        answers = self._git("cat-file", "--batch-check=%(objecttype) %(objectname)", stdin=questions)
        subtrees = {
            root: answer.removeprefix("tree ")
            for root, answer in zip(roots, answers.split("\n"), strict=False)
            if answer.startswith("tree ")
        }
        subtrees[roots[0]] = self._with_gitmodules(subtrees.get(roots[0]))
        targets = set(subtrees.values())  # a project that moved into a subfolder has a tree that is both
        return {f"refs/replace/{root}": tree for root, tree in subtrees.items() if root not in targets}

    def _with_gitmodules(self, subtree: str | None) -> str:
        """`subtree`, with a .gitmodules for the submodules in it. git reads that from HEAD if it must."""
        rows = self._git("ls-tree", "-z", subtree).split("\0")[:-1] if subtree else []
        start = f"{self._repository.prefix}/"
        listed = self._git("config", "-z", "--blob=HEAD:.gitmodules", "--list", ok=(0, 128))
        text = []
        for row in listed.split("\0")[:-1]:
            key, _, value = row.partition("\n")
            module, _, name = key.removeprefix("submodule.").rpartition(".")
            if name != "path" or value.startswith(start):
                value = value.removeprefix(start) if name == "path" else value
                text.append(f"[submodule {_quoted(module)}]\n\t{name} = {_quoted(value)}")
        if any("\tpath = " in row for row in text) and not any(row.endswith("\t.gitmodules") for row in rows):
            rows.append(f"100644 blob {self._blob(lines(text))}\t.gitmodules")
        return self._git("mktree", "-z", "--missing", stdin=lines(rows, "\0")).strip()

    def _read_head(self) -> None:
        arguments = ("read-tree", "--reset", "HEAD") if self._repository.head else ("read-tree", "--empty")
        try:
            self._git(*arguments)
        except GitError:  # the build left the old index unusable
            remove(self._folder / "index")
            self._git(*arguments)
        rows = self._git("ls-files", "-z", "-t", "--stage").split("\0")
        self.submodules = [row.partition("\t")[2] for row in rows if row.startswith(SUBMODULE_MODE, 2)]
        self._update("--no-skip-worktree", [row.partition("\t")[2] for row in rows if row.startswith("S")])

    def _stage(self) -> None:
        repository = self._repository
        self._update("--force-remove", repository.staged)
        index = repository.index
        rows = [f"{entry}\t{path}" for path in index if index[path] for entry in index[path].split(",")]
        if rows:
            self._git("update-index", "-z", "--index-info", stdin=lines(rows, "\0"))
        if intended := [path for path in index if not index[path] and os.path.lexists(self._top / path)]:
            options = ("--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
            self._git("--literal-pathspecs", "add", *options, stdin=lines(intended, "\0"))

    def _hide_false_changes(self) -> None:
        """Hide what only the upload changed: files withheld, symlinks rewritten, filters left behind."""
        repository = self._repository
        self._git("update-index", "-q", "--unmerged", "--refresh", ok=(0, 1))
        cells = self._git("diff-files", "-z", "--raw", "--ignore-submodules=dirty").split("\0")
        changes = dict(zip(cells[1::2], cells[::2], strict=False))
        conflicts = [path for path, entries in repository.index.items() if not entries.endswith(" 0")]
        real = {*repository.deleted, *repository.edited, *conflicts}
        suspects = {path: change for path, change in changes.items() if path not in real}
        false = {
            path
            for path, change in suspects.items()
            if change.endswith("D") or change.startswith(f":{SYMLINK_MODE} {SYMLINK_MODE}")
        }
        if rest := suspects.keys() - false:
            false.update(filtered(self._git, rest))
        if repository.dirty and not repository.staged and changes.keys() == false:
            self._git("update-index", "--add", "--cacheinfo", f"100644,{self._blob('')},{UNSENT_CHANGES}")
            false.add(UNSENT_CHANGES)
        self._update("--skip-worktree", false)

    def _update(self, option: str, paths: Collection[str]) -> None:
        if paths:
            self._git("update-index", option, "-z", "--stdin", stdin=lines(paths, "\0"))

    def _blob(self, text: str) -> str:
        return self._git("hash-object", "-w", "--stdin", stdin=text).strip()

    def _git(self, *arguments: str, stdin: str = "", ok: Collection[int] = (0,)) -> str:
        return git(self._top, "--git-dir=.git", *arguments, stdin=stdin, ok=ok, env=NO_USER_CONFIG)

    def _write(self, name: str, text: str) -> None:
        file = self._folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.fsencode(text))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
