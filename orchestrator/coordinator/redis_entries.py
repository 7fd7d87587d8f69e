"""sccache's entries on a Redis server, or on all the nodes of a Redis Cluster."""

import contextlib
import time
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import redis
from redis.exceptions import RedisClusterException

from orchestrator.coordinator.redis_link import RedisLink
from orchestrator.coordinator.sccache_store import Listed
from orchestrator.wire.entries import PREFIX

_AT_ONCE = 1000
_SLACK_SECONDS = 2  # Redis's idle times are coarse.


class RedisEntries:
    def __init__(self, link: RedisLink) -> None:
        self._link = link
        # Where MEMORY USAGE is denied: each entry's size, when that was asked, and its last use before.
        self._measured: dict[bytes, tuple[int, float, float]] = {}

    @cached_property
    def _client(self) -> redis.Redis | redis.RedisCluster:
        single = self._link.client()
        try:
            single.execute_command("CLUSTER INFO")  # type: ignore[no-untyped-call]
        except redis.ResponseError:
            return single
        return self._link.cluster_client()

    def ping(self) -> None:
        with self._calling():
            self._client.ping()

    def get(self, key: str) -> bytes | None:
        with self._calling():
            return value if isinstance(value := self._client.get(key), bytes) else None

    def set(self, key: str, value: bytes) -> None:
        with self._calling():
            self._client.set(key, value)

    def delete(self, *keys: str) -> None:
        """One to a command: a cluster refuses keys of several slots, even on one node."""
        with self._calling():
            pipeline = self._client.pipeline(transaction=False)
            for key in keys:
                pipeline.delete(key)
            pipeline.execute()

    def listing(self) -> Iterator[Listed]:
        with self._calling():
            client, before = self._client, self._measured
            self._measured = {}
            if isinstance(client, redis.RedisCluster):
                nodes = list(map(client.get_redis_connection, client.get_primaries()))  # type: ignore[no-untyped-call]
            else:
                nodes = [client]
            for node in nodes:
                keys = node.scan_iter(f"{PREFIX}*", _AT_ONCE)
                while page := list(islice(keys, _AT_ONCE)):
                    yield from self._described(node, page, before)

    def _described(
        self, node: redis.Redis, keys: list[bytes], before: dict[bytes, tuple[int, float, float]]
    ) -> Iterator[Listed]:
        """STRLEN counts as a use of the key, and the others do not. Under LFU Redis keeps no idle times."""
        idles, sizes = _ask(node, "OBJECT IDLETIME", keys), _ask(node, "MEMORY USAGE", keys)
        unknown = [key for key in keys if key not in sizes and key not in before]
        lengths, now = _ask(node, "STRLEN", unknown, must_answer=True), time.time()
        for key in keys:
            used = now - idles.get(key, 0)
            if (size := sizes.get(key)) is None:
                size, asked, earlier = self._measured[key] = before.get(key) or (lengths[key], now, used)
                used = earlier if used < asked + _SLACK_SECONDS else used
            yield Listed(now - used, key.decode(errors="replace"), size)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, RedisClusterException) as error:
            raise self._link.failure(error) from None


def _ask(node: redis.Redis, command: str, keys: list[bytes], must_answer: bool = False) -> dict[bytes, int]:
    pipeline = node.pipeline(transaction=False)
    for key in keys:
        pipeline.execute_command(*command.split(), key)  # type: ignore[no-untyped-call]
    answers = zip(keys, pipeline.execute(must_answer), strict=True)
    return {key: answer for key, answer in answers if isinstance(answer, int)}
