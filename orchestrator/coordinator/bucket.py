"""sccache's entries in an S3 bucket."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from orchestrator.coordinator.sccache_store import Listed
from orchestrator.errors import ClusterError, UsageError
from orchestrator.wire.entries import PREFIX

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_FOLDER = PREFIX.rstrip(":").replace(":", "-")


class Bucket:
    def __init__(self, url: str) -> None:
        """Without keys the library would ask the machine's metadata service, so they are required."""
        if not all(map(os.environ.get, _KEYS)):
            raise UsageError(f"an S3 cache needs {' and '.join(_KEYS)}", "Set both where the cluster starts.")
        try:
            parts = urlsplit(url)
            options = dict(parse_qsl(parts.query, strict_parsing=True))
            endpoint = urlsplit(options.get("endpoint", "https://default"))
            if (
                not parts.hostname
                or parts.netloc != parts.hostname
                or options.keys() - {"endpoint", "region"}
            ):
                raise ValueError
            if endpoint.scheme not in ("http", "https") or not endpoint.hostname or endpoint.port == 0:
                raise ValueError
            self._name = parts.hostname
            self._store = S3Store(
                parts.hostname,
                prefix=f"{parts.path.strip('/')}/{_FOLDER}".lstrip("/"),
                config=options,  # type: ignore[arg-type]
                client_options={"allow_http": True, "connect_timeout": "3s", "timeout": "30s"},
                retry_config={"max_retries": 1, "retry_timeout": timedelta(seconds=3)},
            )
        except (ValueError, BaseError):
            raise UsageError(
                "the cache's URL is malformed",
                "Write s3://BUCKET[/FOLDER][?region=REGION][&endpoint=https://HOST]",
            ) from None

    def ping(self) -> None:
        """A read would not tell a missing bucket from a missing entry."""
        with self._calling():
            self._store.list_with_delimiter("none")

    def get(self, key: str) -> bytes | None:
        with self._calling(), contextlib.suppress(FileNotFoundError):
            return bytes(self._store.get(key.removeprefix(PREFIX)).bytes())
        return None

    def set(self, key: str, value: bytes) -> None:
        with self._calling():
            self._store.put(key.removeprefix(PREFIX), value)

    def delete(self, *keys: str) -> None:
        with self._calling(), contextlib.suppress(FileNotFoundError):
            self._store.delete([key.removeprefix(PREFIX) for key in keys])

    def listing(self) -> Iterator[Listed]:
        """S3 does not record reads, so an entry counts as idle since it was written."""
        now = time.time()
        with self._calling():
            for page in self._store.list(chunk_size=1000):
                yield from (
                    Listed(now - each["last_modified"].timestamp(), each["path"], each["size"])
                    for each in page
                )

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            code = re.search(r"<Code>(\w+)</Code>", str(error))
            reason = code[1] if code else str(error).splitlines()[0][:300]
            raise ClusterError(
                f"cannot use the bucket {self._name}: {reason}",
                "Check the cache's URL, and that the keys may list, read, write and delete there.",
            ) from None
