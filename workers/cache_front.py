"""What sccache talks to, in place of its store.

sccache makes half a dozen round trips for each compile, and only the lookup is passed on. What it writes is
held back until the job is known to be sound, since it hashes a header and then reads it again.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.wire import entries
from workers.breaker import Breaker

_SELF_TEST = ".sccache_check"
_MOST_HELD = 1024  # nvcc makes two entries for each architecture


@dataclass
class Session:
    """One job's share of the front."""

    afresh: bool  # Entries are replaced or deleted, and not read.
    # What sccache's keys leave out, and only its run of the preprocessor tells. Empty if that is not known.
    layout: Callable[[], str]
    held: dict[str, bytes | None] = field(default_factory=dict)
    private: bool = False  # It reads only its own writes.
    served: bool = False  # A lookup found an entry.
    missed: bool = False  # One found none. That of nvcc's whole command always does: only its parts are kept.
    stored: bool = False  # Something was compiled.


class CacheFront:
    def __init__(self, socket: Path, store: Breaker) -> None:
        self.socket = socket
        self.store = store
        self._sessions: dict[str, Session] = {}
        entries.serve(socket, self)

    @contextlib.contextmanager
    def serving(self, name: str, session: Session) -> Iterator[None]:
        """For the server that starts its keys with `name`."""
        self._sessions[name] = session
        try:
            yield
        finally:
            del self._sessions[name]

    def commit(self, session: Session) -> None:
        for key, value in session.held.items():
            self.store.put(key, value)

    def ping(self) -> None:
        """The breaker has been asked before sccache starts."""

    def get(self, key: str) -> bytes | None:
        session, key = self._split(key)
        if not session:
            return None
        if session.afresh and len(session.held) < _MOST_HELD:
            session.held.setdefault(key, None)
        value = None if session.afresh else session.held.get(key) if session.private else self.store.get(key)
        session.served |= value is not None
        session.missed |= value is None
        return value

    def set(self, key: str, value: bytes) -> None:
        session, key = self._split(key)
        if session:
            session.stored = True
            if len(session.held) < _MOST_HELD:
                session.held[key] = value

    def delete(self, *keys: str) -> None:
        """sccache deletes nothing, and a build's commands can reach this socket."""

    def _split(self, key: str) -> tuple[Session | None, str]:
        name, _, key = key.lstrip("/").partition("/")
        session = None if key == _SELF_TEST else self._sessions.get(name)
        layout = session.layout() if session else ""
        return session if layout else None, f"{key}-{layout}"
