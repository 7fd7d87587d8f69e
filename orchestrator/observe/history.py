"""Past and present builds, with their events and artifacts, in SQLite."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from orchestrator.observe import accounts
from orchestrator.observe.accounts import StepReport
from orchestrator.store.database import open_database, reading
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.messages import Artifact, Build, BuildRequest, Event
from orchestrator.wire.v1 import orch_pb2

# Messages are stored in their protobuf form, which later versions of the contract can always read.
_MIGRATIONS = [
    """
    CREATE TABLE builds (
        id TEXT PRIMARY KEY, checkout TEXT NOT NULL, ended INTEGER NOT NULL, build BLOB NOT NULL,
        artifacts BLOB);
    CREATE INDEX builds_by_checkout ON builds (checkout);
    CREATE TABLE events (build TEXT, number INTEGER, event BLOB NOT NULL, PRIMARY KEY (build, number))
    """,
    "CREATE TABLE accounts (build TEXT PRIMARY KEY, lines BLOB NOT NULL)",
    # What a build needs in order to go on after a restart. It is dropped when the build ends.
    """
    CREATE TABLE requests (build TEXT PRIMARY KEY, request BLOB NOT NULL);
    CREATE TABLE outcomes (
        build TEXT, stage TEXT, step TEXT, outcome TEXT NOT NULL, line TEXT NOT NULL,
        PRIMARY KEY (build, stage, step)) WITHOUT ROWID
    """,
    "ALTER TABLE builds ADD COLUMN owner TEXT NOT NULL DEFAULT ''",
]
_PAGE_BYTES = 1 << 20


class Settled(NamedTuple):
    stage: str
    step: str
    outcome: str
    line: StepReport | None


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = open_database(path, _MIGRATIONS)
        # A request's variables may be secrets. SQLite would leave copies in its log and its free pages.
        self._requests = path.with_name("requests")
        self._requests.mkdir(0o700, exist_ok=True)
        self._move_requests_out()
        unended = {build.id for build in self._select("NOT ended")}
        for file in self._requests.iterdir():
            if file.name not in unended:
                file.unlink()

    def _move_requests_out(self) -> None:
        """Up to format 3 they had a table."""
        database = self._database
        if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'requests'").fetchone():
            for build, data in database.execute("SELECT build, request FROM requests").fetchall():
                self._put_request(build, data)
            database.execute("DROP TABLE requests")
            with suppress(sqlite3.OperationalError):  # The disk may have no room for it.
                database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

    def _put_request(self, build: str, data: bytes) -> None:
        (fresh := self._requests / f"{build}.new").write_bytes(data)
        fresh.replace(self._requests / build)

    def put(self, build: Build, request: BuildRequest) -> None:
        self._put_request(build.id, encode(request, orch_pb2.BuildRequest).SerializeToString())
        with self._database:
            self._put(build)

    def unended(self) -> Iterator[tuple[Build, BuildRequest | None]]:
        """Oldest first. A power cut may have lost the request."""
        for build in self._select("NOT ended ORDER BY rowid"):
            request = None
            with suppress(OSError, DecodeError):
                if data := (self._requests / build.id).read_bytes():
                    request = decode(orch_pb2.BuildRequest.FromString(data), BuildRequest)
            yield build, request

    def add(
        self, build: str, events: Sequence[Event], settled: Iterable[Settled], lines: Iterable[StepReport]
    ) -> None:
        """All or none. If the last event ends the build, `lines` are kept as its accounts."""
        if events and events[-1].ended:
            (self._requests / build).unlink(missing_ok=True)
        with self._database as database:
            for event in events:
                row = (build, event.number, encode(event, orch_pb2.Event).SerializeToString())
                database.execute("INSERT INTO events VALUES (?, ?, ?)", row)
            if events and (ended := events[-1].ended):
                self._put(ended)
                database.execute("INSERT INTO accounts VALUES (?, ?)", (build, accounts.encode(lines)))
                database.execute("DELETE FROM outcomes WHERE build = ?", (build,))
            else:
                rows = (
                    (build, *each[:3], json.dumps(each.line and accounts.as_row(each.line)))
                    for each in settled
                )
                database.executemany("REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)", rows)

    def settled(self, build: str) -> Iterator[Settled]:
        query = "SELECT stage, step, outcome, line FROM outcomes WHERE build = ?"
        for stage, step, outcome, line in self._database.execute(query, (build,)):
            yield Settled(stage, step, outcome, StepReport(*row) if (row := json.loads(line)) else None)

    def matching(self, start: str) -> list[Build]:
        """At most two builds whose id starts so."""
        return self._select("id >= ? AND id < ? LIMIT 2", start, f"{start}~") if start else []

    def latest(self, checkout: str, limit: int, owner: str = "") -> list[Build]:
        condition = "? IN ('', checkout) AND ? IN ('', owner) ORDER BY rowid DESC LIMIT ?"
        return self._select(condition, checkout, owner, limit)

    def events(self, build: str, after: int) -> list[bytes]:
        """The next page, still encoded."""
        query = "SELECT event FROM events WHERE build = ? AND number > ? ORDER BY number"
        page, size = [], 0
        with closing(self._database.execute(query, (build, after))) as rows:
            while size < _PAGE_BYTES and (row := rows.fetchone()):
                page.append(row[0])
                size += len(row[0])
        return page

    def replay(self, build: str) -> Iterator[Event]:
        for (event,) in self._database.execute(
            "SELECT event FROM events WHERE build = ? ORDER BY number", (build,)
        ):
            yield decode(orch_pb2.Event.FromString(event), Event)

    def put_artifacts(self, build: str, artifacts: Sequence[Artifact]) -> None:
        listing = orch_pb2.ArtifactList(
            artifacts=[encode(artifact, orch_pb2.Artifact) for artifact in artifacts]
        )
        with self._database as database:
            database.execute(
                "UPDATE builds SET artifacts = ? WHERE id = ?", (listing.SerializeToString(), build)
            )

    def artifacts(self, build: str) -> list[Artifact]:
        (data,) = self._database.execute("SELECT artifacts FROM builds WHERE id = ?", (build,)).fetchone()
        return [
            decode(artifact, Artifact) for artifact in orch_pb2.ArtifactList.FromString(data or b"").artifacts
        ]

    def accounts(self, build: str) -> list[StepReport]:
        row = self._database.execute("SELECT lines FROM accounts WHERE build = ?", (build,)).fetchone()
        return accounts.decode(row and row[0])

    def survey(self) -> Iterator[tuple[Build, int, list[str]]]:
        """Each saved build, with the bytes of its rows and the blobs that it names. Safe in a thread."""
        query = """
            SELECT build, coalesce(artifacts, x''),
                (SELECT total(length(event)) FROM events WHERE events.build = id)
                + (SELECT total(length(lines)) FROM accounts WHERE accounts.build = id)
            FROM builds"""
        with reading(self._path) as database:
            for data, listing, size in database.execute(query):
                build = decode(orch_pb2.Build.FromString(data), Build)
                blobs = [item.content for item in orch_pb2.ArtifactList.FromString(listing).artifacts]
                blobs += [
                    build.editable,
                    *build.local_files.values(),
                    *(each.content for each in build.reports),
                ]
                yield (
                    build,
                    len(data) + len(listing) + int(size),
                    [*blobs, build.compile_commands, build.manifest, build.profile],
                )

    def drop(self, build: str) -> None:
        with self._database as database:
            for table, column in (("builds", "id"), ("events", "build"), ("accounts", "build")):
                database.execute(f"DELETE FROM {table} WHERE {column} = ?", (build,))

    def close(self) -> None:
        self._database.close()

    def _select(self, condition: str, *values: object) -> list[Build]:
        rows = self._database.execute(f"SELECT build FROM builds WHERE {condition}", values)
        return [decode(orch_pb2.Build.FromString(data), Build) for (data,) in rows]

    def _put(self, build: Build) -> None:
        data = encode(build, orch_pb2.Build).SerializeToString()
        self._database.execute(
            "INSERT INTO builds VALUES (?, ?, ?, ?, NULL, ?) "
            "ON CONFLICT (id) DO UPDATE SET ended = excluded.ended, build = excluded.build",
            (build.id, build.checkout, build.ended, data, build.owner),
        )
