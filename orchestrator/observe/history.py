"""Past and present builds, with their events and artifacts, in SQLite."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from orchestrator.observe import accounts
from orchestrator.observe.accounts import Line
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
]
_PAGE_BYTES = 1 << 20


class Settled(NamedTuple):
    stage: str
    step: str
    outcome: str
    line: Line | None


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = open_database(path, _MIGRATIONS)
        self._database.execute("PRAGMA secure_delete = FAST")  # A request's variables may be secrets.

    def put(self, build: Build, request: BuildRequest) -> None:
        with self._database as database:
            self._put(build)
            data = encode(request, orch_pb2.BuildRequest).SerializeToString()
            database.execute("REPLACE INTO requests VALUES (?, ?)", (build.id, data))

    def unended(self) -> Iterator[tuple[Build, BuildRequest | None]]:
        """Oldest first. An older Orch kept no request."""
        for build in self._select("NOT ended ORDER BY rowid"):
            row = self._database.execute(
                "SELECT request FROM requests WHERE build = ?", (build.id,)
            ).fetchone()
            yield build, row and decode(orch_pb2.BuildRequest.FromString(row[0]), BuildRequest)

    def add(
        self, build: str, events: Sequence[Event], settled: Iterable[Settled], lines: Iterable[Line]
    ) -> None:
        """All or none. If the last event ends the build, `lines` are kept as its accounts."""
        with self._database as database:
            for event in events:
                row = (build, event.number, encode(event, orch_pb2.Event).SerializeToString())
                database.execute("INSERT INTO events VALUES (?, ?, ?)", row)
            if events and (ended := events[-1].ended):
                self._put(ended)
                database.execute("INSERT INTO accounts VALUES (?, ?)", (build, accounts.encode(lines)))
                for table in ("requests", "outcomes"):
                    database.execute(f"DELETE FROM {table} WHERE build = ?", (build,))
            else:
                rows = (
                    (build, *each[:3], json.dumps(each.line and accounts.as_row(each.line)))
                    for each in settled
                )
                database.executemany("REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)", rows)

    def settled(self, build: str) -> Iterator[Settled]:
        query = "SELECT stage, step, outcome, line FROM outcomes WHERE build = ?"
        for stage, step, outcome, line in self._database.execute(query, (build,)):
            yield Settled(stage, step, outcome, Line(*row) if (row := json.loads(line)) else None)

    def matching(self, start: str) -> list[Build]:
        """At most two builds whose id starts so."""
        return self._select("id >= ? AND id < ? LIMIT 2", start, f"{start}~") if start else []

    def latest(self, checkout: str, limit: int) -> list[Build]:
        return self._select("? IN ('', checkout) ORDER BY rowid DESC LIMIT ?", checkout, limit)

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

    def accounts(self, build: str) -> list[Line]:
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
        self._database.execute(
            "INSERT INTO builds VALUES (?, ?, ?, ?, NULL) "
            "ON CONFLICT (id) DO UPDATE SET ended = excluded.ended, build = excluded.build",
            (build.id, build.checkout, build.ended, encode(build, orch_pb2.Build).SerializeToString()),
        )
