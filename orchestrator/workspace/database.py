"""What a workspace remembers across restarts: its index, each step's last run, and a few facts."""

import json
import os
import re
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.action.model import Mode, Volatile
from orchestrator.store.database import open_database, reading
from orchestrator.store.tree import Entry, Kind
from orchestrator.workspace.index import Index

ONCE = "once "  # starts a key that held for one build only
_PRIVATE, _UNWRITTEN = 1, 2  # the bits of the column `private`
_DIGEST = re.compile(r"\b[0-9a-f]{64}\b")
# Paths are blobs: a generator may write a name that is not UTF-8.
_MIGRATIONS = [
    """
    CREATE TABLE files (
        path BLOB PRIMARY KEY, kind TEXT, content BLOB, size INTEGER, mtime INTEGER, owner TEXT NOT NULL,
        private INTEGER) WITHOUT ROWID;
    CREATE TABLE records (step TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)
    """,
    "DELETE FROM files; DELETE FROM records; DELETE FROM facts",  # With no facts, a workspace starts anew.
]


@dataclass(frozen=True, slots=True)
class Record:
    """A step's last successful run."""

    command: str  # the digest of its text
    key: str  # empty if the result may not be reused
    read_set: str
    written: tuple[str, ...]
    seconds: float
    # The files that it overwrote or deleted. For another step's: kind, content, size, that step and its key.
    under: dict[str, list[Any]] = field(default_factory=dict)
    moved_head: bool = False  # in a repository that it did not make. No rewinding could undo that.
    clones: tuple[str, ...] = ()  # the .git folders that it made, which the index does not hold
    scopes: tuple[str, ...] = ()  # of the builds that it nested, at any depth
    linked: tuple[str, ...] = ()  # of a cached part, such as its link: the key, then the contents
    mode: Mode = Mode()


def scope_of(step: str) -> str:
    """A nested build's steps are named MANIFEST//OUTPUT. The project's own have the empty scope."""
    return step.partition("//")[0] if "//" in step else ""


@dataclass(frozen=True)
class Holdings:
    """What a workspace refers to, as of its last save."""

    saved: float = 0
    tree: str = ""
    digests: frozenset[str] = frozenset()  # of blobs, read sets and action keys alike


def holdings(path: Path) -> Holdings:
    """Safe in a thread. Whatever looks like a digest counts, so a new kind of fact cannot be overlooked."""
    with reading(path) as database:
        facts = dict(database.execute("SELECT * FROM facts"))
        texts = [*facts.values(), *(text for (text,) in database.execute("SELECT record FROM records"))]
        found = {digest for text in texts for digest in _DIGEST.findall(text)}
        found.update(
            os.fsdecode(each) for (each,) in database.execute("SELECT content FROM files WHERE size")
        )
    return Holdings(int(facts.get("saved", 0)) / 1e9, json.loads(facts.get("tree", '""')), frozenset(found))


class WorkspaceDatabase:
    """Changes reach the disk together, at `save`."""

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _MIGRATIONS)
        rows = self._database.execute("SELECT step, record FROM records")
        self.records = {step: _decode(text) for step, text in rows}
        self._unsaved: set[str] = set()

    def load_index(self) -> Index:
        index = Index()
        for path, kind, content, size, mtime, owner, private in self._database.execute("SELECT * FROM files"):
            if kind:
                entry = Entry(Kind(kind), os.fsdecode(content), size)
                index.put(name := os.fsdecode(path), entry, mtime, owner, bool(private & _PRIVATE))
                if private & _UNWRITTEN:
                    index.unwritten.add(name)
            else:
                index.drop(os.fsdecode(path), owner)
        index.unsaved.clear()
        return index

    def put_record(self, step: str, record: Record) -> None:
        self.records[step] = record
        self._unsaved.add(step)

    def drop_record(self, step: str) -> None:
        self.records.pop(step, None)
        self._unsaved.discard(step)
        self._database.execute("DELETE FROM records WHERE step = ?", (step,))

    def fact(self, name: str, default: Any = None) -> Any:
        row = self._database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else default

    def put_fact(self, name: str, value: Any) -> None:
        self._database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def save(self, index: Index) -> None:
        kept = sorted(path for path in index.unsaved if path in index.entries or path in index.owners)
        gone = map(os.fsencode, index.unsaved.difference(kept))
        records = [(step, _encode(self.records[step])) for step in sorted(self._unsaved)]
        with self._database as database:
            database.executemany("REPLACE INTO records VALUES (?, ?)", records)
            database.executemany("DELETE FROM files WHERE path = ?", zip(gone))
            database.executemany(
                "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", (_row(index, path) for path in kept)
            )
        index.unsaved.clear()
        self._unsaved.clear()

    def close(self) -> None:
        self._database.close()


def _encode(record: Record) -> str:
    fields = {name: getattr(record, name) for name in Record.__slots__}
    return json.dumps(fields | {"mode": () if record.mode == Mode() else astuple(record.mode)})


def _decode(text: str) -> Record:
    fields = json.loads(text)
    fields.update((name, tuple(fields[name])) for name in ("written", "clones", "scopes", "linked"))
    return Record(**fields | {"mode": as_mode(fields["mode"])})


def as_mode(row: list[Any]) -> Mode:
    """From what JSON made of its fields."""
    return Mode(row[0], row[1], row[2] and Volatile(row[2]), *row[3:]) if row else Mode()


def _row(index: Index, path: str) -> tuple[object, ...]:
    name, owner = os.fsencode(path), index.owners.get(path, "")
    if not (entry := index.entries.get(path)):
        return name, None, None, None, None, owner, None
    content = os.fsencode(entry.content)
    flags = (_PRIVATE if path in index.private else 0) | (_UNWRITTEN if path in index.unwritten else 0)
    return name, str(entry.kind), content, entry.size, index.mtimes[path], owner, flags
