"""Which of a checkout's files are sent."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, filterfalse
from pathlib import Path
from typing import NamedTuple

from orchestrator.checkout.discovery import enclosing_top, git_folder
from orchestrator.errors import UsageError
from orchestrator.store.git import GitError, git, lines
from orchestrator.store.tree import MAX_ENTRIES

EXCLUDE_IT = "Add it to `exclude` in orch.toml."
# A folder that holds one of these is a build tree, an environment or an earlier output folder.
_MARKERS = frozenset({"CMakeCache.txt", "pyvenv.cfg", "conda-meta", ".orch-artifacts.json"})
_MOST_NAMED = 10_000


class _Globs:
    def __init__(self, setting: str, patterns: Sequence[str]) -> None:
        self._matches = _matcher(setting, patterns) if patterns else None
        self.is_empty = not patterns
        self.has_exceptions = any(pattern.startswith("!") for pattern in patterns)
        self._stems = [_stem(pattern) for pattern in patterns if not pattern.startswith("!")]

    def match(self, path: str) -> bool:
        """A folder's path ends in a slash."""
        return self._matches is not None and self._matches(path)

    def may_match_below(self, folder: str) -> bool:
        return any(folder.startswith(stem) or stem.startswith(folder) for stem in self._stems)


def _matcher(setting: str, patterns: Sequence[str]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec  # Most submits have no pattern, and need not wait for it.

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except (ValueError, re.error) as error:
        raise UsageError(
            f"`{setting}` has a bad pattern: {error}", "Write it as a line of .gitignore."
        ) from error


def _stem(pattern: str) -> str:
    """The text that every match begins with. A pattern with no inner slash matches at any depth."""
    if "/" not in pattern.rstrip().rstrip("/"):
        return ""
    return re.split(r"[*?\[\\]", pattern.rstrip().lstrip("/"), maxsplit=1)[0]


class _Folder(NamedTuple):
    path: str  # ends in a slash, but for the root, which is ""
    repository: str | None  # the path of the working tree whose ignore rules hold here
    shut: bool  # only tracked and included files leave it


class Listing:
    """Walks the checkout once. A folder is sent if it is empty or if something in it is."""

    def __init__(
        self, root: Path, include: Sequence[str], exclude: Sequence[str], skip: Sequence[Path]
    ) -> None:
        self.files: list[str] = []
        self.symlinks: list[str] = []
        self.folders: set[str] = set()
        self.repositories: list[str] = []

        self._root = root
        self._include = _Globs("include", include)
        self._exclude = _Globs("exclude", exclude)
        resolved = [Path(os.path.realpath(path)) for path in skip]
        self._skip = {f"{path.relative_to(root)}/" for path in resolved if root in path.parents}
        self._above_skip = _folders_of(self._skip)
        self._tracked: set[str] = set()
        self._untracked: set[str] = set()  # and not ignored
        self._clones: list[str] = []
        self._holds_tracked: set[str] = set()
        self._holds_untracked: set[str] = set()
        self._built_in_source = os.path.exists(root / "CMakeCache.txt")
        self._pending = [_Folder("", "" if self._open_root() else None, shut=False)]
        # git lists no folders. One that holds no listed file may be ignored, or hold an empty folder.
        self._doubtful: defaultdict[str, list[str]] = defaultdict(list)
        self._walk()

    @property
    def has_untracked(self) -> bool:
        is_all_tracked = self._tracked.issuperset(self.files) and self._tracked.issuperset(self.symlinks)
        return bool(self._clones) or not is_all_tracked

    def tracks(self, path: str) -> bool:
        return path in self._tracked

    def untracked(self) -> tuple[str, ...]:
        """The topmost paths that hold nothing tracked. A clone that is no submodule is one."""
        tops = set(self._clones)
        for path in filterfalse(self._tracked.__contains__, chain(self.files, self.symlinks)):
            while (folder := path.rpartition("/")[0]) and f"{folder}/" not in self._holds_tracked:
                path = folder
            tops.add(path)
        return tuple(sorted(tops)) if len(tops) <= _MOST_NAMED else ()

    def _open_root(self) -> bool:
        top = enclosing_top(self._root)
        if top is None:
            return False
        try:
            self._ask_git("")
        except GitError as error:
            if top == self._root or "not a git repository" not in error.reason:
                raise
        if top != self._root and not self._tracked:
            return False
        self.repositories.append("")
        return True

    def _ask_git(self, top: str) -> None:
        def ask(*flags: str) -> list[str]:
            names = git(self._root / top, "ls-files", "-z", *flags).split("\0")[:-1]
            return [top + name for name in names] if top else names

        with ThreadPoolExecutor() as pool:  # git walks the tree while its index is taken in.
            others = pool.submit(ask, "--others", "--exclude-standard")
            self._tracked.update(tracked := ask("--cached"))
            self._holds_tracked |= _folders_of(tracked)
            untracked = others.result()
        self._untracked.update(untracked)
        self._holds_untracked |= _folders_of(untracked)

    def _walk(self) -> None:
        while self._pending or self._doubtful:
            if not self._pending:
                self._settle(*self._doubtful.popitem())
                continue
            folder = self._pending.pop()
            self._visit(folder)
            if len(self.files) + len(self.symlinks) + len(self.folders) > MAX_ENTRIES:
                raise UsageError(
                    f"the checkout has more than {MAX_ENTRIES:,} entries; "
                    f"the count ran over in {folder.path or './'!r}",
                    "Add what the build does not need to `exclude` in orch.toml.",
                )
        self.repositories = sorted(path for path in self.repositories if not path or path in self.folders)

    def _settle(self, top: str, folders: list[str]) -> None:
        names = {f"./{path[len(top) : -1]}": path for path in folders}  # "./" disarms pathspec magic
        arguments = ("check-ignore", "--no-index", "-z", "--stdin")
        ignored = set(git(self._root / top, *arguments, stdin=lines(names, "\0"), ok=(0, 1)).split("\0"))
        for name, path in names.items():
            self._queue(_Folder(path, top, shut=name in ignored))

    def _queue(self, folder: _Folder) -> None:
        if not folder.shut or self._is_tracked(folder.path) or self._include.may_match_below(folder.path):
            self._pending.append(folder)

    def _is_tracked(self, folder: str) -> bool:
        return folder in self._holds_tracked or folder[:-1] in self._tracked

    def _visit(self, folder: _Folder) -> None:
        try:
            with os.scandir(f"{self._root}/{folder.path}") as scan:
                children = {child.name: child for child in scan}
        except FileNotFoundError:
            return
        except OSError as error:
            if self._wants_folder(folder):
                raise UsageError(f"cannot read {folder.path!r}: {error.strerror}", EXCLUDE_IT) from error
            return
        if children.pop(".git", None) and folder.path and git_folder(self._root / folder.path):
            self.repositories.append(folder.path[:-1])
            if not folder.shut or folder.path[:-1] in self._tracked:
                if folder.repository is not None and folder.path[:-1] not in self._tracked:
                    self._clones.append(folder.path[:-1])
                self._ask_git(folder.path)
                folder = _Folder(folder.path, folder.path, shut=False)
        if folder.path and not _MARKERS.isdisjoint(children):
            folder = folder._replace(shut=True)

        empty, sends = True, False
        sure = self._tracked if self._exclude.is_empty else ()  # most files, at the least cost
        for name, child in children.items():
            path = folder.path + name
            if child.is_file(follow_symlinks=False):
                group = self.files
            elif child.is_symlink():
                group = self.symlinks
            else:
                if child.is_dir():
                    empty = False
                    self._enter(folder, name)
                continue
            empty = False
            if path in sure or self._wants_file(folder, path):
                group.append(path)
                sends = True
        if sends or (empty and folder.path not in self._above_skip and self._wants_folder(folder)):
            path = folder.path[:-1]
            while path and path not in self.folders:
                self.folders.add(path)
                path = path.rpartition("/")[0]

    def _enter(self, parent: _Folder, name: str) -> None:
        path = f"{parent.path}{name}/"
        if self._exclude.match(path) and not self._exclude.has_exceptions:
            return
        leftover = name == "CMakeFiles" and (self._built_in_source or not parent.path)
        if parent.shut or leftover or name == "__pycache__" or path in self._skip:
            self._queue(_Folder(path, parent.repository, shut=True))
        elif parent.repository is None or path in self._holds_tracked or path in self._holds_untracked:
            self._queue(_Folder(path, parent.repository, shut=False))
        elif path[:-1] in self._tracked:
            self._queue(_Folder(path, None, shut=False))  # a submodule: the outer rules end here
        else:
            self._doubtful[parent.repository].append(path)

    def _wants_file(self, folder: _Folder, path: str) -> bool:
        if path in self._tracked:
            return not self._exclude.match(path)
        visible = folder.repository is None or path in self._untracked
        wanted = (visible and not folder.shut and path != "CMakeCache.txt") or self._include.match(path)
        return wanted and not self._exclude.match(path)

    def _wants_folder(self, folder: _Folder) -> bool:
        wanted = not folder.shut or self._is_tracked(folder.path) or self._include.match(folder.path)
        return wanted and not self._exclude.match(folder.path)


def _folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder on the way to these paths, with its final slash."""
    found: set[str] = set()
    for folder in {path[: path.rfind("/") + 1] for path in paths}:
        while folder and folder not in found:
            found.add(folder)
            folder = folder[: folder.rfind("/", 0, -1) + 1]
    return found
