"""Opens a versioned SQLite file."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from orchestrator.errors import ClusterError


def open_database(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """The file's format version is the number of migrations that it has had. Only ever append to them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        connection.close()
        raise ClusterError(f"{path} was written by a newer Orch", "Upgrade Orch, or use another ORCH_HOME.")
    for number, script in enumerate(migrations[version:], version + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
    return connection


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection of its own, which sees one committed state throughout and holds up no writer."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        connection.execute("BEGIN")
        yield connection
