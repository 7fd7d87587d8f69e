"""sccache's store, as the coordinator measures it and keeps it under its cap."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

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
        """Workers speak only Redis's protocol. `gateway` serves it for S3 and for a Redis Cluster."""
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
            from orchestrator.coordinator.redis_entries import RedisEntries

            self._backend = server = RedisEntries(link := RedisLink("cache", url))
            entries.serve(gateway, server)
            link.for_a_cluster = RedisLink("cache", f"redis+socket://{gateway}")
            self.kind, self.link, self.check = "Redis", link, server.ping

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
