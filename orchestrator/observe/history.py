"""Past and present builds, with their events and artifacts, in SQLite."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.observe import accounts
from orchestrator.observe.accounts import Line
from orchestrator.store.database import open_database, reading
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.messages import Artifact, Build, Event, Failure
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
]
_PAGE = 256


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = open_database(path, _MIGRATIONS)
        for build in self._select("NOT ended"):
            self._abandon(build)

    def put(self, build: Build) -> None:
        """Also makes the events so far durable."""
        row = (build.id, build.checkout, build.ended, encode(build, orch_pb2.Build).SerializeToString())
        with self._database:
            self._database.execute(
                "INSERT INTO builds VALUES (?, ?, ?, ?, NULL) "
                "ON CONFLICT (id) DO UPDATE SET ended = excluded.ended, build = excluded.build",
                row,
            )

    def matching(self, start: str) -> list[Build]:
        """At most two builds whose id starts so."""
        return self._select("id >= ? AND id < ? LIMIT 2", start, f"{start}~") if start else []

    def latest(self, checkout: str, limit: int) -> list[Build]:
        return self._select("? IN ('', checkout) ORDER BY rowid DESC LIMIT ?", checkout, limit)

    def add_event(self, build: str, event: Event) -> None:
        row = (build, event.number, encode(event, orch_pb2.Event).SerializeToString())
        self._database.execute("INSERT INTO events VALUES (?, ?, ?)", row)

    def events(self, build: str, after: int) -> list[bytes]:
        """The next page, still encoded."""
        query = "SELECT event FROM events WHERE build = ? AND number > ? ORDER BY number LIMIT ?"
        return [event for (event,) in self._database.execute(query, (build, after, _PAGE))]

    def put_artifacts(self, build: str, artifacts: Sequence[Artifact]) -> None:
        listing = orch_pb2.ArtifactList(
            artifacts=[encode(artifact, orch_pb2.Artifact) for artifact in artifacts]
        )
        self._database.execute(
            "UPDATE builds SET artifacts = ? WHERE id = ?", (listing.SerializeToString(), build)
        )

    def artifacts(self, build: str) -> list[Artifact]:
        (data,) = self._database.execute("SELECT artifacts FROM builds WHERE id = ?", (build,)).fetchone()
        return [
            decode(artifact, Artifact) for artifact in orch_pb2.ArtifactList.FromString(data or b"").artifacts
        ]

    def put_accounts(self, build: str, lines: Iterable[Line]) -> None:
        self._database.execute("INSERT INTO accounts VALUES (?, ?)", (build, accounts.encode(lines)))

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
                    [*blobs, build.compile_commands, build.manifest],
                )

    def drop(self, build: str) -> None:
        with self._database as database:
            for table, column in (("builds", "id"), ("events", "build"), ("accounts", "build")):
                database.execute(f"DELETE FROM {table} WHERE {column} = ?", (build,))

    def close(self) -> None:
        self._database.commit()
        self._database.close()

    def _select(self, condition: str, *values: object) -> list[Build]:
        rows = self._database.execute(f"SELECT build FROM builds WHERE {condition}", values)
        return [decode(orch_pb2.Build.FromString(data), Build) for (data,) in rows]

    def _abandon(self, build: Build) -> None:
        failure = Failure(
            "the coordinator stopped during the build", "Submit again: finished steps are kept.", 3
        )
        query = "SELECT event FROM events WHERE build = ? ORDER BY number DESC LIMIT 1"
        row = self._database.execute(query, (build.id,)).fetchone()
        seconds = orch_pb2.Event.FromString(row[0]).time - build.submitted if row else build.seconds
        build = replace(build, state="failed", seconds=seconds, failure=failure)
        (last,) = self._database.execute(
            "SELECT count(*) FROM events WHERE build = ?", (build.id,)
        ).fetchone()
        self.add_event(build.id, Event(last + 1, build.submitted + build.seconds, ended=build))
        self.put(build)
