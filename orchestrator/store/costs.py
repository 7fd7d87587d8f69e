"""What each step last took, in time and memory. It outlives workspaces and both caches."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.store.database import open_database

_MIGRATIONS = [
    """
    CREATE TABLE costs (
        project TEXT, config TEXT, step TEXT, seconds REAL NOT NULL, memory INTEGER NOT NULL,
        measured REAL NOT NULL, PRIMARY KEY (project, config, step)) WITHOUT ROWID;
    CREATE INDEX costs_by_age ON costs (measured)
    """
]
_KEPT_SECONDS = 365 * 86400


class Cost(NamedTuple):
    """Each is 0 if it is not known."""

    seconds: float = 0.0
    memory: int = 0


class Costs:
    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _MIGRATIONS)

    def get(self, project: str, config: str, step: str) -> Cost:
        query = "SELECT seconds, memory FROM costs WHERE (project, config, step) = (?, ?, ?)"
        return Cost(*self._database.execute(query, (project, config, step)).fetchone() or ())

    def of(self, project: str, config: str) -> dict[str, Cost]:
        query = "SELECT step, seconds, memory FROM costs WHERE (project, config) = (?, ?)"
        return {step: Cost(*rest) for step, *rest in self._database.execute(query, (project, config))}

    def put(self, project: str, config: str, step: str, cost: Cost) -> None:
        """It lasts once saved."""
        row = (project, config, step, *cost, time.time())
        self._database.execute("REPLACE INTO costs VALUES (?, ?, ?, ?, ?, ?)", row)

    def save(self) -> None:
        """If the disk is full, estimates must do."""
        with suppress(sqlite3.OperationalError), self._database as database:
            database.execute("DELETE FROM costs WHERE measured < ?", (time.time() - _KEPT_SECONDS,))

    def close(self) -> None:
        self.save()
        self._database.close()
