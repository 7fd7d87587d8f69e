"""Sends a working tree and its git history: only the blobs and commits that the coordinator lacks."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

from orchestrator.checkout.hashing import write_cache
from orchestrator.checkout.history import describe, write_pack
from orchestrator.checkout.snapshot import Snapshot
from orchestrator.client.api import Api
from orchestrator.client.link import StaleUploadError
from orchestrator.client.ticker import Ticker
from orchestrator.store.digests import DIGEST, digest_bytes, digest_file
from orchestrator.wire.messages import Source

_SENT = "sent"


@dataclass(frozen=True)
class _Counted:
    """A call that is tried again goes through the files again."""

    files: dict[str, Path]
    ticker: Ticker

    def __iter__(self) -> Iterator[tuple[str, Path]]:
        for number, item in enumerate(self.files.items(), 1):
            self.ticker.doing = f"Uploading file {number:,} of {len(self.files):,}"
            yield item


def send(api: Api, checkout: Path, found: Snapshot, state: Path, ticker: Ticker, thorough: bool) -> Source:
    """Unless `thorough`, a tree that the coordinator knows is taken to be complete."""
    ticker.doing = "Hashing the checkout"
    with ThreadPoolExecutor() as pool:  # git looks at every file too.
        described = pool.submit(describe, checkout, found.repositories, state / "history")
        tree, repositories = found.digest(), described.result()
    with tempfile.TemporaryDirectory(dir=state) as scratch:
        files: dict[str, Path] = {}
        ticker.doing = "Packing git's history"
        for number, repository in enumerate(repositories):
            pack = Path(scratch, str(number))
            if write_pack(checkout, repository, partial(api.find_history, repository.store), pack):
                repositories[number] = replace(repository, pack=digest_file(pack))
                files[repositories[number].pack] = pack
        names: dict[str, str] = {}
        ticker.doing = "Uploading"
        if thorough or api.find_missing([tree]):
            tree = digest_bytes(found.encoded)
            names = found.contents()
            known = set() if thorough else _sent_before(api, state / _SENT)
            unknown = list(filterfalse(known.__contains__, names))
            files.update((digest, checkout / names[digest]) for digest in api.find_missing(unknown))
            files[tree] = Path(scratch, "tree")  # last, so that it stands for all the others
            files[tree].write_bytes(found.encoded)
        try:
            if files:
                api.upload(_Counted(files, ticker))
        except OSError as error:
            raise StaleUploadError(f"cannot read {error.filename}: {error.strerror}") from error
    if names:
        write_cache(state / _SENT, " ".join([tree, *names]).encode())
    return Source(tree, tuple(repositories), found.has_untracked, found.untracked)


def _sent_before(api: Api, record: Path) -> set[str]:
    """The files of the last tree that was sent, if the coordinator has that."""
    with suppress(OSError):
        tree, *contents = record.read_text("ascii", "replace").split(" ")
        if DIGEST.fullmatch(tree) and not api.find_missing([tree]):
            return set(contents)
    return set()
