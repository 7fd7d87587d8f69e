"""sccache's store, as the coordinator measures it and keeps it under its cap."""

import contextlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol

import redis

from orchestrator.coordinator.redis_link import RedisLink
from orchestrator.wire import entries
from orchestrator.wire.caches import Holding

_DEFAULT_CAP = 20 << 30
_AT_ONCE = 1000


class Listed(NamedTuple):
    idle_seconds: float
    key: str
    size: int


class _Backend(Protocol):
    def listing(self) -> Iterator[Listed]: ...
    def delete(self, *keys: str) -> None: ...


class SccacheStore:
    """Its methods block, and raise ClusterError if the store fails."""

    def __init__(self, url: str, cap: int | None, gateway: Path, is_on: bool) -> None:
        """Workers speak only Redis's protocol. For S3 it is served at `gateway`, so they need no keys."""
        self.is_on = is_on  # If not, its entries are only kept.
        self.cap = cap or _DEFAULT_CAP
        self._backend: _Backend
        if url.startswith("s3:"):
            from orchestrator.coordinator.bucket import Bucket

            self._backend = bucket = Bucket(url)
            entries.serve(gateway, bucket)
            self.kind, self.link = "S3", RedisLink("cache", f"redis+socket://{gateway}")
            self.check = bucket.ping
        else:
            self.kind, self.link = "Redis", RedisLink("cache", url)
            self._backend = server = _Redis(self.link)
            self.check = server.ping

    def holding(self) -> Holding:
        sizes = [entry.size for entry in self._backend.listing()]
        return Holding(len(sizes), sum(sizes))

    def trim(self, cap: int) -> Holding:
        """Returns what it removed, the longest idle first."""
        listed = sorted(self._backend.listing())
        excess, gone = sum(entry.size for entry in listed) - cap, []
        while excess > 0:
            gone.append(listed.pop())
            excess -= gone[-1].size
        for start in range(0, len(gone), _AT_ONCE):
            self._backend.delete(*(entry.key for entry in gone[start : start + _AT_ONCE]))
        return Holding(len(gone), sum(entry.size for entry in gone))


class _Redis:
    def __init__(self, link: RedisLink) -> None:
        self._link = link
        self._client = link.client()

    def ping(self) -> None:
        with self._calling():
            self._client.ping()

    def listing(self) -> Iterator[Listed]:
        """Neither command counts as a use of the key. Under an LFU policy Redis keeps no idle times."""
        with self._calling():
            keys = self._client.scan_iter(f"{entries.PREFIX}*", _AT_ONCE)
            while page := list(islice(keys, _AT_ONCE)):
                pipeline = self._client.pipeline(transaction=False)
                for key in page:
                    pipeline.object("idletime", key)
                    pipeline.memory_usage(key)
                answers = [each if isinstance(each, int) else 0 for each in pipeline.execute(False)]
                yield from map(
                    Listed, answers[::2], (key.decode(errors="replace") for key in page), answers[1::2]
                )

    def delete(self, *keys: str) -> None:
        with self._calling():
            self._client.unlink(*keys)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise self._link.failure(error) from None
