"""A snapshot of the user's working tree. Nothing here writes in it."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, filterfalse
from pathlib import Path

from orchestrator.checkout.hashing import DigestCache, Stamps, Survey, write_cache
from orchestrator.checkout.listing import EXCLUDE_IT, Listing
from orchestrator.errors import UsageError
from orchestrator.store.digests import digest_bytes, digest_text
from orchestrator.store.tree import (
    FOLDER,
    FORMAT,
    Entry,
    Kind,
    digest_in,
    encode_row,
    join_rows,
)


class Snapshot:
    """What a build of a folder needs. If no file has changed, the tree's digest is known without the tree."""

    def __init__(self, root: Path, listing: Listing, survey: Survey, cache: Path) -> None:
        self._root = root
        self._listing = listing
        self._survey = survey
        self._cache = cache
        self._links = _links(root, listing.symlinks)
        self.paths = listing.files
        self.repositories = tuple(listing.repositories)  # working trees; "" first if the root is in one
        self.has_untracked = listing.has_untracked
        self.untracked = listing.untracked() if self.has_untracked and "" in self.repositories else ()
        targets = {entry.content for entry in self._links.values()}
        self.outside = tuple(sorted(each for each in targets if os.path.isabs(each) and os.path.exists(each)))

    def __contains__(self, path: object) -> bool:
        return path in self._listing.folders or path in self._links or path in self._listing.files

    def first_untracked(self, paths: Iterable[str]) -> str:
        """They need not be sent."""
        return next(filterfalse(self._listing.tracks, paths), "") if "" in self.repositories else ""

    def digest(self) -> str:
        """Of `encoded`, unless a file changes meanwhile."""
        listing, file = self._listing, self._cache.with_suffix(".tree")
        stamps = self._stamps.digest()
        state = stamps and digest_text(stamps, repr((FORMAT, sorted(listing.folders), self._links)))
        with suppress(OSError):
            if state and (last := file.read_text("ascii", "replace")).startswith(state) and len(last) == 128:
                return last[64:]
        digest = digest_bytes(self.encoded)
        write_cache(file, (state + digest).encode())
        return digest

    @cached_property
    def encoded(self) -> bytes:
        rows, times = self._files
        others = dict.fromkeys(self._listing.folders, FOLDER) | self._links
        return join_rows(rows | {path: encode_row(path, entry) for path, entry in others.items()}, times)

    def contents(self) -> dict[str, str]:
        """A file's path for each digest."""
        rows, _ = self._files
        return dict(zip(map(digest_in, rows.values()), rows, strict=True))

    @cached_property
    def _stamps(self) -> Stamps:
        return self._survey.of(self._listing.files)

    @cached_property
    def _files(self) -> tuple[dict[str, bytes], dict[str, int]]:
        """Their rows and their mtimes."""
        digests, paths = DigestCache(self._cache), self._listing.files
        rows = digests.unchanged(paths, self._stamps)
        for path in filterfalse(rows.__contains__, paths):
            try:
                rows[path] = digests.row(path, f"{self._root}/{path}")
            except FileNotFoundError:
                continue
            except OSError as error:
                raise UsageError(f"cannot read {path!r}: {error.strerror}", EXCLUDE_IT) from error
        digests.save()
        return rows, digests.times()


def snapshot(
    root: Path, *, include: Sequence[str], exclude: Sequence[str], skip: Sequence[Path], cache: Path
) -> Snapshot:
    """`cache` is a file that spares the next call the hashing."""
    root = Path(os.path.realpath(root))
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder", "Name the folder of the project.")
    survey = Survey(root, cache.with_suffix(".names"))
    listing = Listing(root, include, exclude, skip)
    _require_utf8(filterfalse(str.isascii, chain(listing.files, listing.symlinks, listing.folders)))
    return Snapshot(root, listing, survey, cache)


def _links(root: Path, paths: Iterable[str]) -> dict[str, Entry]:
    links = {}
    for path in paths:
        try:
            target = _portable_target(root, path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise UsageError(f"cannot read {path!r}: {error.strerror}", EXCLUDE_IT) from error
        _require_utf8([f"{path} -> {target}"])
        links[path] = Entry(Kind.SYMLINK, target)
    return links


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
