"""Writes and sends the file of `orch cache export`."""

import os
from collections.abc import Callable
from pathlib import Path

from orchestrator.client.api import Api
from orchestrator.client.cache_api import CacheApi
from orchestrator.errors import UsageError
from orchestrator.store import cache_file
from orchestrator.store.digests import digest_file
from orchestrator.wire.caches import Exported, ExportRequest, Imported


def export(connect: Callable[[], Api], file: Path, request: ExportRequest) -> Exported:
    """The file appears whole. Only an earlier export is written over."""
    if str(file) == "-":
        raise UsageError("a cache cannot go to the standard output", "Name a file.")
    target = Path(os.path.realpath(file))
    try:
        if target.exists() and not (target.is_file() and cache_file.is_one_or_empty(target)):
            raise UsageError(f"{file} exists, and is no cache file", "Name another file, or delete that one.")
        target.parent.mkdir(parents=True, exist_ok=True)
        api = connect()
        exported = CacheApi(api).export_cache(request)
        api.download([exported.blob], target.parent, lambda _, whole: os.replace(whole, target))
    except OSError as error:
        raise UsageError(
            f"cannot write {file}: {error.strerror}", "Name a place that you can write."
        ) from None
    return exported


def import_(connect: Callable[[], Api], file: Path) -> Imported:
    try:
        if file.exists() and not file.is_file():
            raise OSError(0, "it is not a regular file")
        cache_file.verify(file)
        api, digest = connect(), digest_file(file)
        api.upload([(digest, file)])
    except OSError as error:
        raise UsageError(
            f"cannot read {file}: {error.strerror}", "Name a file that `orch cache export` wrote."
        ) from None
    return CacheApi(api).import_cache(digest)
