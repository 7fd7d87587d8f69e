"""The action cache: for a command, the sets of files that it has read and the result of each action."""

import json
import sys
import time
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from orchestrator.store.database import open_database
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entry, Kind

_READ_SETS_TRIED = 8
_MIGRATIONS = [
    """
    CREATE TABLE read_sets (digest TEXT PRIMARY KEY, paths BLOB NOT NULL);
    CREATE TABLE actions (
        key TEXT PRIMARY KEY, command TEXT NOT NULL, read_set TEXT NOT NULL, outputs TEXT NOT NULL,
        printed TEXT NOT NULL, seconds REAL NOT NULL, stored REAL NOT NULL);
    CREATE INDEX actions_by_command ON actions (command)
    """
]


@dataclass(frozen=True)
class ActionResult:
    outputs: dict[str, Entry]
    printed: str
    seconds: float


class ActionCache:
    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _MIGRATIONS)
        self._read_sets = lru_cache(maxsize=16_384)(self._load_read_set)

    def put_read_set(self, paths: tuple[str, ...]) -> str:
        digest = digest_text(*paths)
        with self._database:
            packed = zlib.compress(json.dumps(paths).encode(), 1)
            self._database.execute("INSERT OR IGNORE INTO read_sets VALUES (?, ?)", (digest, packed))
        return digest

    def read_set(self, digest: str) -> tuple[str, ...] | None:
        try:
            return self._read_sets(digest)
        except KeyError:  # Raised, so that its absence is not remembered.
            return None

    def _load_read_set(self, digest: str) -> tuple[str, ...]:
        row = self._database.execute("SELECT paths FROM read_sets WHERE digest = ?", (digest,)).fetchone()
        if row is None:
            raise KeyError(digest)
        return tuple(map(sys.intern, json.loads(zlib.decompress(row[0]))))

    def read_sets_of(self, command: str) -> list[str]:
        query = "SELECT read_set FROM actions WHERE command = ? GROUP BY 1 ORDER BY max(stored) DESC LIMIT ?"
        return [digest for (digest,) in self._database.execute(query, (command, _READ_SETS_TRIED))]

    def get(self, key: str) -> ActionResult | None:
        query = "SELECT outputs, printed, seconds FROM actions WHERE key = ?"
        row = self._database.execute(query, (key,)).fetchone()
        if row is None:
            return None
        outputs = {path: Entry(Kind(kind), *rest) for path, (kind, *rest) in json.loads(row[0]).items()}
        return ActionResult(outputs, row[1], row[2])

    def put(self, key: str, command: str, read_set: str, result: ActionResult) -> None:
        row = (
            key,
            command,
            read_set,
            json.dumps(result.outputs),
            result.printed,
            result.seconds,
            time.time(),
        )
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO actions VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def close(self) -> None:
        self._database.close()
