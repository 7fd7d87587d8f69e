"""Where Orch keeps its state, and the record by which clients find the embedded cluster."""

import json
import os
import secrets
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import platformdirs

from orchestrator.errors import UsageError
from orchestrator.store.digests import digest_text

_FORMAT = 1


@dataclass(frozen=True)
class Record:
    """Every later Orch must be able to read this, in order to replace the cluster that wrote it."""

    socket: str
    identity: str  # of the code and the settings that it runs with
    python: str
    sandbox: bool

    @property
    def address(self) -> str:
        return f"unix:{self.socket}"


class Home:
    def __init__(self, folder: str | Path = "") -> None:
        named = folder or os.environ.get("ORCH_HOME") or platformdirs.user_state_path("orch")
        self.folder = Path(os.path.realpath(os.path.expanduser(named)))
        self.client = self.folder / "client"
        self.cluster = self.folder / "cluster"
        self.coordinator = self.folder / "coordinator"  # This and the next are a networked cluster's.
        self.workers = self.folder / "workers"
        self.hidden = tuple(map(str, (self.client, self.cluster, self.coordinator, self.workers)))
        self.log = self.cluster / "log"
        self.starting_lock = self.cluster / "starting.lock"
        self.running_lock = self.cluster / "running.lock"  # held for the daemon's whole life
        self._record = self.cluster / "record.json"

    def create(self) -> None:
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            for folder in self.hidden:
                Path(folder).mkdir(0o700, exist_ok=True)
            self.log.touch()
        except OSError as error:
            raise UsageError(
                f"cannot keep Orch's state in {self.folder}: {error.strerror}",
                "Set ORCH_HOME to a folder that you can write.",
            ) from error

    def owner(self) -> str:
        """Names this user on this machine. Machines may share a name, or a home folder, but hardly both."""
        self.create()
        with suppress(FileExistsError):  # A symlink appears together with its text.
            os.symlink(secrets.token_hex(16), self.client / "id")
        return digest_text(str(os.geteuid()), socket.gethostname(), os.readlink(self.client / "id"))[:16]

    def record(self) -> Record | None:
        try:
            values = json.loads(self._record.read_bytes())
            return Record(**{field.name: values[field.name] for field in fields(Record)})
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def publish(self, record: Record) -> None:
        fresh = self._record.with_suffix(".new")
        fresh.write_text(json.dumps({"format": _FORMAT, **asdict(record)}), "utf-8")
        fresh.replace(self._record)

    def withdraw(self) -> None:
        self._record.unlink(missing_ok=True)
