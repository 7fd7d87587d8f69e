"""Describing the checkout's git repositories, and packing the history that the coordinator lacks."""

import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from orchestrator.checkout.discovery import enclosing_top, git_folder
from orchestrator.checkout.hashing import write_cache
from orchestrator.errors import UsageError
from orchestrator.store.digests import digest_text
from orchestrator.store.git import filtered, git, lines
from orchestrator.wire.git_rules import OBJECT_ID, REF_FOLDERS, harmless_setting, is_path, is_ref_name
from orchestrator.wire.history import SYMLINK_MODE, Repository, tips
from orchestrator.wire.pack import PackHeader

__all__ = ["describe", "tips", "write_pack"]

Known = Callable[[Sequence[str]], Collection[str]]

FIRST_QUESTION = 256
LARGEST_QUESTION = 16_384  # ids in one call of `known`: about 1 MB
_ABSENT = "000000"


def describe(root: Path, paths: Sequence[str], cache: Path) -> list[Repository]:
    """The repositories at `paths`, as a snapshot lists them. Each costs three git processes."""
    root = Path(os.path.realpath(root))
    with ThreadPoolExecutor(max_workers=8) as pool:
        return list(pool.map(lambda path: _describe(root, path, cache), paths))


def _describe(root: Path, path: str, cache: Path) -> Repository:
    top = enclosing_top(root / path)
    folder = git_folder(top) if top else None
    if top is None or folder is None:
        raise UsageError(f"{root / path} is no longer in a git repository", "Submit again.")
    prefix = "/".join((root / path).relative_to(top).parts)
    status = _status(top)
    config = _config(top)
    settings = {key: safe for key in config if (safe := harmless_setting(key, config[key])) is not None}
    if promisor := config.get("extensions.partialclone"):
        settings[f"remote.{promisor}.promisor"] = "true"
    refs, aliases = _refs(top)
    shallow = tuple(sorted(_read(folder / "shallow").split()))
    first = _first_commit(top, folder, status.head, shallow, cache) if status.head else ""
    # A partial clone leaves holes in its store, so it cannot share one with full clones.
    kind = (settings.get("extensions.objectformat", "sha1"), "partial" if _is_partial(settings) else "full")
    edited = [name for name, mode in status.modified.items() if mode == SYMLINK_MODE]
    if status.modified and any(key.startswith("filter.") for key in config):
        edited += filtered(partial(git, top), status.modified)

    def below(names: Collection[str]) -> dict[str, str]:
        start = f"{prefix}/" if prefix else ""
        return {
            name[len(start) :]: name for name in sorted(names) if name.startswith(start) and is_path(name)
        }

    return Repository(
        path=path,
        store=digest_text(first, *kind, *shallow),
        head=status.head,
        branch=status.branch,
        refs=refs,
        shallow=shallow,
        prefix=prefix,
        settings=settings,
        staged=tuple(below(status.staged)),
        deleted=tuple(below(status.deleted)),
        dirty=bool(status.staged or status.deleted or status.modified),
        index={short: status.index[name] for short, name in below(status.index).items()},
        aliases=aliases,
        edited=tuple(below(edited)),
    )


@dataclass
class _Status:
    head: str = ""
    branch: str = ""
    staged: set[str] = field(default_factory=set)
    index: dict[str, str] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)
    modified: dict[str, str] = field(default_factory=dict)  # to the mode in the index


def _status(top: Path) -> _Status:
    status = _Status()
    options = ("--branch", "--no-ahead-behind", "--no-renames", "-uno", "--ignore-submodules=dirty")
    for row in git(top, "status", "--porcelain=v2", "-z", *options).split("\0"):
        if row.startswith("# branch.oid ") and row != "# branch.oid (initial)":
            status.head = row.split(" ")[2]
        elif row.startswith("# branch.head ") and row != "# branch.head (detached)":
            status.branch = "refs/heads/" + row.split(" ")[2]
        elif row.startswith("1 "):
            _, state, _, _, mode, _, _, blob, name = row.split(" ", 8)
            in_index, in_tree = state[0], state[1]
            if in_index != "." or in_tree == "A":
                status.staged.add(name)
                if in_tree == "A" or mode != _ABSENT:
                    status.index[name] = "" if in_tree == "A" else f"{mode} {blob} 0"
            if in_tree == "D":
                status.deleted.add(name)
            elif in_tree != ".":
                status.modified[name] = mode
        elif row.startswith("u "):
            *cells, name = row.split(" ", 10)
            stages = [stage for stage in (1, 2, 3) if cells[2 + stage] != _ABSENT]
            status.staged.add(name)
            status.index[name] = ",".join(f"{cells[2 + n]} {cells[6 + n]} {n}" for n in stages)
    return status


def _config(top: Path) -> dict[str, str]:
    config: dict[str, str] = {}
    for row in git(top, "config", "--list", "-z").split("\0")[:-1]:
        key, has_value, value = row.partition("\n")
        # The last value of a setting wins, but a remote is fetched from its first URL.
        if key not in config or not key.startswith("remote."):
            config[key] = value if has_value else "true"
    return config


def _refs(top: Path) -> tuple[dict[str, str], dict[str, str]]:
    refs, aliases = {}, {}
    listed = git(top, "for-each-ref", "--format=%(refname) %(objectname) %(symref)", *REF_FOLDERS)
    for row in listed.split("\n")[:-1]:
        name, value, target = row.split(" ")
        if is_ref_name(name) and target:
            aliases[name] = target
        elif is_ref_name(name):
            refs[name] = value
    return refs, aliases


def _first_commit(top: Path, folder: Path, head: str, shallow: Sequence[str], cache: Path) -> str:
    """Finding it walks the whole history. A stale answer is harmless: it only picks the store."""
    identity = [os.path.realpath(folder), *shallow]
    with contextlib.suppress(OSError):  # this folder rarely changes, unless the clone is a new one
        identity.append(str((folder / "objects/info").stat().st_mtime_ns))
    file = cache / f"first-commit-{digest_text(*identity)}"
    commit = _read(file)
    if not OBJECT_ID.fullmatch(commit):
        commit = git(top, "--no-replace-objects", "rev-list", "--max-parents=0", "--first-parent", head, "--")
        commit = commit.strip()
        write_cache(file, commit.encode())
    return commit


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _is_partial(settings: dict[str, str]) -> bool:
    return any(key.endswith(".promisor") and value != "false" for key, value in settings.items())


def write_pack(root: Path, repository: Repository, known: Known, out: Path) -> bool:
    """Write what the store lacks to `out`. False, with nothing written, if it lacks nothing.

    `known` says which of the given objects the store has, with their history.
    """
    top = root / repository.path
    wanted = tips(repository)
    bases = _ask(known, wanted)
    missing = [name for name in wanted if name not in bases]
    partial = _is_partial(repository.settings)
    holes = _holes(top, repository.head, known) if partial and repository.head else []
    if not missing and not holes:
        return False
    if missing:
        bases = _find_bases(top, missing, bases, known)
    request = _range(missing, bases)
    if partial:
        request = lines(holes) + _walk(top, request, "--objects", "--missing=allow-any")
    options = () if partial else ("--revs", "--thin")
    with out.open("wb") as file:
        PackHeader((*missing, *holes), tuple(sorted(bases)), repository.shallow, partial).write(file)
        file.flush()
        git(
            top, "pack-objects", "-q", "--stdout", "--delta-base-offset", *options, stdin=request, stdout=file
        )
    return True


def _holes(top: Path, head: str, known: Known) -> list[str]:
    """The trees and blobs of HEAD that the store lacks: a partial clone gets them later than the commit."""
    options = ("--objects", "--no-walk", "--no-object-names", "--missing=allow-any")
    objects = _walk(top, lines([head]), *options).split()
    present = _ask(known, objects)
    return [name for name in objects if name not in present]


def _find_bases(top: Path, missing: list[str], bases: set[str], known: Known) -> set[str]:
    """Ask about ancestors, newest first and in growing batches, until none is left in doubt."""
    asked = set(missing)
    size = FIRST_QUESTION
    doubtful = _walk(top, _range(missing, bases)).split()
    while batch := [name for name in doubtful if name not in asked][:size]:
        asked.update(batch)
        size *= 4
        if found := _ask(known, batch):
            bases = bases | found
            doubtful = _walk(top, _range(missing, bases)).split()
    return bases


def _ask(known: Known, ids: Sequence[str]) -> set[str]:
    starts = range(0, len(ids), LARGEST_QUESTION)
    return {name for start in starts for name in known(ids[start : start + LARGEST_QUESTION])}


def _range(missing: Sequence[str], bases: Collection[str]) -> str:
    return lines([*missing, *(f"^{name}" for name in sorted(bases))])


def _walk(top: Path, revisions: str, *options: str) -> str:
    return git(top, "--no-replace-objects", "rev-list", *options, "--stdin", stdin=revisions)
