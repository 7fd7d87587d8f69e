"""A snapshot of the user's working tree. Nothing here writes in it."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.checkout.hashing import DigestCache
from orchestrator.checkout.listing import EXCLUDE_IT, Listing
from orchestrator.errors import UsageError
from orchestrator.store.tree import FOLDER, Entry, Kind, Tree, is_header


@dataclass(frozen=True)
class Snapshot:
    tree: Tree
    repositories: tuple[str, ...]  # relative paths of git working trees, "" first if the root is in one
    outside: tuple[str, ...]  # what the symlinks that leave the checkout point to, where it exists


def snapshot(
    root: Path, *, include: Sequence[str], exclude: Sequence[str], skip: Sequence[Path], cache: Path
) -> Snapshot:
    """List and hash what a build of `root` needs. `cache` is a file that spares the next call the hashing."""
    root = Path(os.path.realpath(root))
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder", "Name the folder of the project.")
    listing = Listing(root, include, exclude, skip)
    _require_utf8([*listing.files, *listing.symlinks, *listing.folders])
    entries = dict.fromkeys(listing.folders, FOLDER)
    digests = DigestCache(cache)
    seconds: dict[str, int] = {}
    outside: set[str] = set()
    base = f"{root}/"

    for path in listing.files:
        try:
            digest, status = digests.digest(path, base + path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise UsageError(f"cannot read {path!r}: {error.strerror}", EXCLUDE_IT) from error
        kind = Kind.EXECUTABLE if status.st_mode & stat.S_IXUSR else Kind.FILE
        entries[path] = Entry(kind, digest, status.st_size)
        if is_header(path, entries[path]):
            seconds[path] = status.st_mtime_ns // 1_000_000_000
    digests.save()

    for path in listing.symlinks:
        try:
            target = _portable_target(root, path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise UsageError(f"cannot read {path!r}: {error.strerror}", EXCLUDE_IT) from error
        _require_utf8([f"{path} -> {target}"])
        entries[path] = Entry(Kind.SYMLINK, target)
        if os.path.isabs(target) and os.path.exists(target):
            outside.add(target)
    tree = Tree(entries, _ages(entries, seconds))
    return Snapshot(tree, tuple(listing.repositories), tuple(sorted(outside)))


def _require_utf8(names: Iterable[str]) -> None:
    for name in names:
        try:
            name.encode()
        except UnicodeEncodeError:
            raise UsageError(
                f"the name {os.fsencode(name)!r} is not UTF-8",
                "Rename it, or add it to `exclude` in orch.toml.",
            ) from None


def _portable_target(root: Path, path: str) -> str:
    """A target that means the same wherever the tree lies: relative inside it, absolute outside."""
    link = root / path
    target = os.readlink(link)
    parts = Path(target).parts
    ups = parts.count("..")
    # A later `..` may follow a symlink, so only the leading ones can be counted.
    if not os.path.isabs(target) and ups <= path.count("/") and ".." not in parts[ups:]:
        return target
    folder, name = os.path.split(link.parent / target)
    next_hop = os.path.normpath(os.path.join(os.path.realpath(folder), name))
    final = os.path.realpath(next_hop)
    for candidate in (next_hop, final):
        if Path(candidate).is_relative_to(root):
            return os.path.relpath(candidate, link.parent)
    return final


def _ages(entries: dict[str, Entry], seconds: dict[str, int]) -> dict[str, int]:
    twins: defaultdict[str, list[str]] = defaultdict(list)
    for path in seconds:
        twins[entries[path].content].append(path)
    ages: dict[str, int] = {}
    for paths in twins.values():
        if len(paths) > 1:
            ranks = {second: rank for rank, second in enumerate(sorted({seconds[path] for path in paths}))}
            ages.update((path, rank) for path in paths if (rank := ranks[seconds[path]]))
    return ages
