"""The coordinator's way to a Redis. Workers use it through a tunnel, so they never learn its password."""

import asyncio
import contextlib
import logging
import ssl
import time
from collections.abc import AsyncIterator
from urllib.parse import parse_qs, unquote, urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from orchestrator.errors import ClusterError, UsageError

_ANSWER_SECONDS = 5
_START_SECONDS = 30
_REFUSALS = (ValueError, ssl.SSLError, FileNotFoundError)
_CHUNK = 1 << 18
_log = logging.getLogger(__name__)


class RedisLink:
    def __init__(self, name: str, url: str) -> None:
        """`url` is redis://, rediss:// or redis+socket://. No message shows it: it may hold a password."""
        self.name = name
        try:
            self._parts = parts = urlsplit(url)
            self._is_socket = parts.scheme == "redis+socket"
            self._port = parts.port or 6379
            self._database = 0 if self._is_socket else int(parts.path.strip("/") or 0)
            query = parse_qs(parts.query)
            self._authorities = query.pop("ssl_ca_certs", [None])[0]
            if query or not (self._is_socket or (parts.scheme in ("redis", "rediss") and parts.hostname)):
                raise ValueError
        except ValueError:
            raise UsageError(
                f"the {name}'s URL is malformed",
                "Write redis://[USER:PASSWORD@]HOST[:PORT][/DB], or for TLS rediss://...[?ssl_ca_certs=FILE]"
                + (", or s3://BUCKET[/FOLDER]" if name == "cache" else ""),
            ) from None
        self._tunnels: set[asyncio.StreamWriter] = set()
        self.for_a_cluster: RedisLink | None = None  # A tunnel reaches one node, so it leads here instead.
        self.url = url
        if parts.scheme == "rediss":  # Celery would otherwise accept any certificate.
            self.url += f"{'&' if parts.query else '?'}ssl_cert_reqs=required&ssl_check_hostname=true"

    async def check(self) -> None:
        _, writer = await self._open()
        writer.close()

    async def await_start(self) -> None:
        """It may be starting too, as after a power cut. A refusal will not mend itself."""
        deadline, told = time.monotonic() + _START_SECONDS, False
        while True:
            try:
                return await self.check()
            except ClusterError as error:
                if isinstance(error.__cause__, _REFUSALS) or time.monotonic() > deadline:
                    raise
                if not told:
                    _log.warning("%s. Trying for %d s", error.cause, _START_SECONDS)
                told = True
                await asyncio.sleep(0.5)

    def client(self) -> redis.Redis:
        url = self.url.replace("redis+socket:", "unix:", 1)
        waits = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _ANSWER_SECONDS)
        return redis.Redis.from_url(
            url, protocol=2, retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)), **waits
        )

    def cluster_client(self) -> redis.RedisCluster:
        waits = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _ANSWER_SECONDS)
        return redis.RedisCluster.from_url(self.url, protocol=2, require_full_coverage=False, **waits)

    def failure(self, error: Exception) -> ClusterError:
        place = "its socket" if self._is_socket else f"{self._parts.hostname}:{self._port}"
        return ClusterError(
            f"cannot use the {self.name}'s Redis at {place}: {str(error) or 'it does not answer'}",
            f"Check that it runs, and the password and certificate authority in the {self.name}'s URL.",
        )

    def close_tunnels(self) -> None:
        for writer in self._tunnels:
            writer.close()

    async def tunnel(self, sent: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        reader, writer = await self._open()
        if self.for_a_cluster and await self._is_cluster(reader, writer):
            writer.close()
            reader, writer = await self.for_a_cluster._open()

        async def forward() -> None:
            with contextlib.suppress(OSError), contextlib.closing(writer):
                async for data in sent:
                    writer.write(data)
                    await writer.drain()

        self._tunnels.add(writer)
        forwarding = asyncio.create_task(forward())
        try:
            with contextlib.suppress(OSError):
                while data := await reader.read(_CHUNK):
                    yield data
        finally:
            self._tunnels.remove(writer)
            forwarding.cancel()
            writer.close()

    async def _is_cluster(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """A single server answers with an error, on one line."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                writer.write(_packed(["CLUSTER", "INFO"]))
                return (await reader.readline()).startswith(b"$")
        except OSError as error:
            writer.close()
            raise self.failure(error) from error

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        parts = self._parts
        login = [unquote(word) for word in (parts.username, parts.password) if word]
        greetings = [["AUTH", *login]] if parts.password else []
        greetings += [["SELECT", str(self._database)], ["PING"]]
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                if self._is_socket:
                    reader, writer = await asyncio.open_unix_connection(parts.path)
                else:
                    tls = (
                        ssl.create_default_context(cafile=self._authorities)
                        if parts.scheme == "rediss"
                        else None
                    )
                    reader, writer = await asyncio.open_connection(parts.hostname, self._port, ssl=tls)
                for words in greetings:
                    writer.write(_packed(words))
                    if not (answer := await reader.readline()).startswith(b"+"):
                        writer.close()
                        if not answer or answer.startswith(b"-LOADING"):
                            raise ConnectionError("it is not ready")
                        raise ValueError(f"it answered {words[0]} with {answer.split(b' ')[0][:20]!r}")
                return reader, writer
        except (OSError, ValueError) as error:
            raise self.failure(error) from error


def _packed(words: list[str]) -> bytes:
    return bytes(hiredis.pack_command(tuple(words)))  # type: ignore[arg-type]  # Its stub allows one word.
