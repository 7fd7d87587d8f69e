"""The action cache: for a command, the sets of files that it has read and the result of each action.

Beside that it keeps what each key was made of, to explain a miss, and the running totals of hits.
"""

import json
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from orchestrator.store.database import open_database, reading
from orchestrator.store.read_sets import NOTHING, PathGroup, ReadSet
from orchestrator.store.tree import Entry, as_entries

_READ_SETS_TRIED = 8
_RUNS_COMPARED = 4
_ROW_BYTES = 400  # its digests, and their copies in the indexes
_MIGRATIONS = [
    """
    CREATE TABLE read_sets (digest TEXT PRIMARY KEY, paths BLOB NOT NULL);
    CREATE TABLE actions (
        key TEXT PRIMARY KEY, command TEXT NOT NULL, read_set TEXT NOT NULL, outputs TEXT NOT NULL,
        printed TEXT NOT NULL, seconds REAL NOT NULL, stored REAL NOT NULL);
    CREATE INDEX actions_by_command ON actions (command)
    """,
    """
    ALTER TABLE actions RENAME COLUMN stored TO used;
    ALTER TABLE actions ADD bare INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE runs (
        key TEXT PRIMARY KEY, step TEXT NOT NULL, read_set TEXT NOT NULL, seconds REAL NOT NULL,
        used REAL NOT NULL, facts BLOB NOT NULL);
    CREATE INDEX runs_by_step ON runs (step, used);
    CREATE TABLE discredited (key TEXT, content TEXT, PRIMARY KEY (key, content));
    CREATE TABLE totals (name TEXT PRIMARY KEY, value REAL NOT NULL)
    """,
    """
    ALTER TABLE read_sets ADD shared TEXT NOT NULL DEFAULT '';
    CREATE TABLE path_groups (digest TEXT PRIMARY KEY, paths BLOB NOT NULL);
    CREATE TABLE group_users (digest TEXT PRIMARY KEY, users INTEGER NOT NULL) WITHOUT ROWID;
    DELETE FROM runs;
    ALTER TABLE runs ADD checksums BLOB NOT NULL DEFAULT x''
    """,
    "DELETE FROM runs",
    "ALTER TABLE actions ADD exportable INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE read_sets ADD unused TEXT NOT NULL DEFAULT ''",
]


@dataclass(frozen=True)
class ActionResult:
    outputs: dict[str, Entry]
    printed: str
    seconds: float
    bare: bool = False  # not made under sccache


class StoredAction(NamedTuple):
    key: str
    command: str
    read_set: str
    outputs: str
    printed: str
    seconds: float
    used: float
    bare: int

    @property
    def files(self) -> list[Entry]:
        return [entry for entry in as_entries(json.loads(self.outputs)).values() if entry.is_file]


@dataclass(frozen=True)
class Run:
    """A step's success under one key, whether or not its result could be cached."""

    reads: ReadSet
    checksums: bytes  # of their contents
    seconds: float
    facts: Any


@dataclass(frozen=True, slots=True)
class Row:
    """An action, or what explains a run, as the collector sees it."""

    table: str
    key: str
    used: float
    size: int
    read_set: str
    blobs: tuple[str, ...]


class ActionCache:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = open_database(path, _MIGRATIONS)
        self._database.execute("PRAGMA cache_size = -32768")  # KiB. Keys are scattered over the whole file.
        self._read_sets = lru_cache(maxsize=16_384)(self._load_read_set)
        self._groups: WeakValueDictionary[str, PathGroup] = WeakValueDictionary()
        self._hit: dict[str, float] = {}  # keys, and when
        self._asked: dict[str, float] = {}  # when each read set was last used
        self._discredited: set[tuple[str, str]] = set(self._database.execute("SELECT * FROM discredited"))

    def put_read_set(self, reads: ReadSet) -> str:
        database, digest = self._database, reads.digest
        self._asked[digest] = time.time()
        if not database.execute("SELECT 1 FROM read_sets WHERE digest = ?", (digest,)).fetchone():
            own, shared = reads.groups[0].paths if reads else (), reads.groups[1:]
            names = [group.digest for group in shared]
            row = (digest, _pack(own), " ".join(names), " ".join(reads.unused))
            database.execute("INSERT INTO read_sets VALUES (?, ?, ?, ?)", row)
            counted = database.execute(
                "INSERT INTO group_users SELECT value, 1 FROM json_each(?) WHERE true "
                "ON CONFLICT DO UPDATE SET users = users + 1 RETURNING digest, users",
                (json.dumps(names),),
            )
            new = {name for name, users in counted if users == 1}
            rows = ((group.digest, group.packed) for group in shared if group.digest in new)
            database.executemany("INSERT OR IGNORE INTO path_groups VALUES (?, ?)", rows)
        return digest

    def group(self, digest: str, packed: bytes) -> PathGroup:
        """One that is in use is not unpacked again."""
        if not (group := self._groups.get(digest)):
            group = PathGroup.unpack(packed)
            group = self._groups.setdefault(group.digest, group)
        return group

    def read_set(self, digest: str) -> ReadSet | None:
        self._asked[digest] = time.time()
        try:
            return self._read_sets(digest)
        except KeyError:  # Raised, so that its absence is not remembered.
            return None

    @contextmanager
    def reader_of_sets(self) -> Iterator[Callable[[str], ReadSet]]:
        """Safe in a thread. A set that has been collected is empty."""
        groups: dict[str, PathGroup] = {}
        with reading(self._path) as database:
            yield lambda digest: _read_set(database, digest, groups) or NOTHING

    def _load_read_set(self, digest: str) -> ReadSet:
        if (found := _read_set(self._database, digest, self._groups)) is None:
            raise KeyError(digest)
        return found

    def read_sets_of(self, command: str) -> list[str]:
        """The latest few."""
        if not self._database.in_transaction:  # Until the next save, lookups need not each lock the file.
            self._database.execute("BEGIN")
        rows = self._database.execute("SELECT used, read_set FROM actions WHERE command = ?", (command,))
        return list(dict.fromkeys(digest for _, digest in sorted(rows, reverse=True)))[:_READ_SETS_TRIED]

    def get(self, key: str) -> ActionResult | None:
        query = "SELECT outputs, printed, seconds, bare FROM actions WHERE key = ?"
        row = self._database.execute(query, (key,)).fetchone()
        if row is None:
            return None
        self._hit[key] = time.time()
        return ActionResult(as_entries(json.loads(row[0])), row[1], row[2], bool(row[3]))

    def put(self, key: str, command: str, read_set: str, result: ActionResult) -> None:
        made = (json.dumps(result.outputs), result.printed, result.seconds, time.time(), result.bare)
        self._database.execute(
            "INSERT OR REPLACE INTO actions VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
            (key, command, read_set, *made),
        )

    def allow_export(self, keys: Iterable[str]) -> None:
        query = "UPDATE actions SET exportable = 1 WHERE key = ? AND NOT exportable"
        self._database.executemany(query, zip(keys))

    def stored(self) -> Iterator[tuple[StoredAction, bool]]:
        """Each that has been saved, the last used first, and whether it may be exported. Safe in a thread."""
        query = (
            "SELECT key, command, read_set, outputs, printed, seconds, used, bare, exportable FROM actions"
        )
        with reading(self._path) as database:
            for *row, is_exportable in database.execute(f"{query} ORDER BY used DESC"):
                yield StoredAction(*row), bool(is_exportable)

    def adopt(self, action: StoredAction, reads: ReadSet) -> bool:
        """From another cluster. Whether it is new here."""
        if self.discredits(action.key, (entry.content for entry in action.files)):
            return False
        row = action._replace(read_set=self.put_read_set(reads), used=min(action.used, time.time()))
        query = "INSERT OR IGNORE INTO actions VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1)"
        return bool(self._database.execute(query, row).rowcount)

    def forget(self, key: str) -> None:
        self._database.execute("DELETE FROM actions WHERE key = ?", (key,))

    def evict(self, key: str, wrong: Sequence[str]) -> None:
        """`wrong` are contents that this key must not stand for, in whichever workspace they already are."""
        rows = [(key, content) for content in wrong]
        self._discredited.update(rows)
        with self._database as database:
            database.execute("DELETE FROM actions WHERE key = ?", (key,))
            database.executemany("INSERT OR IGNORE INTO discredited VALUES (?, ?)", rows)

    @property
    def evictions(self) -> int:
        return len(self._discredited)

    def discredits(self, key: str, contents: Iterable[str]) -> bool:
        return any((key, content) in self._discredited for content in contents)

    def put_run(self, key: str, step: str, run: Run) -> None:
        row = (
            key,
            step,
            self.put_read_set(run.reads),
            run.seconds,
            time.time(),
            _pack(run.facts),
            run.checksums,
        )
        self._database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def run(self, key: str) -> Run | None:
        return next(iter(self._runs("key = ?", key)), None)

    def runs_of(self, step: str) -> list[Run]:
        """The latest few."""
        return self._runs("step = ? ORDER BY used DESC LIMIT ?", step, _RUNS_COMPARED)

    def _runs(self, condition: str, *values: object) -> list[Run]:
        query = f"SELECT read_set, checksums, seconds, facts FROM runs WHERE {condition}"
        return [
            Run(self.read_set(digest) or NOTHING, checksums, seconds, _unpack(facts))
            for digest, checksums, seconds, facts in self._database.execute(query, values)
        ]

    def add_to_totals(self, amounts: Mapping[str, float]) -> None:
        self._database.executemany(
            "INSERT INTO totals VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
            amounts.items(),
        )

    def totals(self) -> dict[str, float]:
        return dict(self._database.execute("SELECT * FROM totals"))

    def survey(self) -> tuple[list[Row], dict[str, int]]:
        """What has been saved, and the size of each read set. Safe in a thread."""
        with reading(self._path) as database:
            sizes = dict(database.execute("SELECT digest, length(paths) + length(shared) FROM read_sets"))
            (shared,) = database.execute("SELECT total(length(paths)) FROM path_groups").fetchone()
            sizes = {digest: size + int(shared / len(sizes)) for digest, size in sizes.items()}
            query = "SELECT key, used, length(facts) + length(checksums), read_set FROM runs"
            rows = [
                Row("runs", key, used, size + _ROW_BYTES, reads, ())
                for key, used, size, reads in database.execute(query)
            ]
            query = "SELECT key, used, length(outputs) + length(printed), read_set, outputs FROM actions"
            for key, used, size, reads, outputs in database.execute(query):
                blobs = tuple(
                    entry.content for entry in as_entries(json.loads(outputs)).values() if entry.is_file
                )
                rows.append(Row("actions", key, used, size + _ROW_BYTES, reads, blobs))
        return rows, sizes

    def drop(self, row: Row, unless_used_since: float) -> bool:
        """It lasts once saved."""
        query = f"DELETE FROM {row.table} WHERE key = ? AND used < ?"
        return bool(self._database.execute(query, (row.key, unless_used_since)).rowcount)

    def drop_read_sets(self, digests: Iterable[str], unless_used_since: float) -> None:
        self._asked = {digest: at for digest, at in self._asked.items() if at >= unless_used_since}
        with self._database as database:
            released = Counter[str]()
            for digest in set(digests) - self._asked.keys():
                for (shared,) in database.execute("SELECT shared FROM read_sets WHERE digest = ?", (digest,)):
                    released.update(shared.split())
                database.execute("DELETE FROM read_sets WHERE digest = ?", (digest,))
            database.executemany(
                "UPDATE group_users SET users = users - ?2 WHERE digest = ?1", released.items()
            )
            unused = "FROM group_users WHERE users <= 0"
            database.execute(f"DELETE FROM path_groups WHERE digest IN (SELECT digest {unused})")
            database.execute(f"DELETE {unused}")
        self._read_sets.cache_clear()

    def commit(self) -> None:
        """Changes reach the disk together."""
        self._database.commit()

    def save(self) -> None:
        """Also when the hits were used, which no step need wait for."""
        with self._database as database:
            for table in ("actions", "runs"):
                query = f"UPDATE {table} SET used = max(used, ?2) WHERE key = ?1"
                database.executemany(query, self._hit.items())
        self._hit.clear()

    def close(self) -> None:
        self.save()
        self._database.close()


def _read_set(
    database: sqlite3.Connection, digest: str, known: MutableMapping[str, PathGroup]
) -> ReadSet | None:
    row = database.execute(
        "SELECT paths, shared, unused FROM read_sets WHERE digest = ?", (digest,)
    ).fetchone()
    if row is None:
        return None
    groups = [PathGroup(own)] if (own := _unpack(row[0])) else []
    for name in row[1].split():
        if not (group := known.get(name)):
            packed = database.execute("SELECT paths FROM path_groups WHERE digest = ?", (name,)).fetchone()
            if packed is None:
                return None
            group = known[name] = PathGroup.unpack(packed[0])
        groups.append(group)
    return ReadSet(groups, row[2].split())


def _pack(value: object) -> bytes:
    return zlib.compress(json.dumps(value).encode(), 1)


def _unpack(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))
