"""The files of a workspace that one worker may have, and a journal of them that its mirror follows."""

import secrets
from collections.abc import Iterable, Mapping

from orchestrator.wire.jobs import FileState
from orchestrator.workspace.index import Index


class Supply:
    """A path is granted once a job is likely to need it, and stays so. The worker hears of no other."""

    def __init__(self, index: Index, outside: Mapping[str, FileState]) -> None:
        """`outside` has the files from elsewhere, and is shared by the workspace's supplies."""
        self.epoch = secrets.token_hex(8)
        self.position = 0
        self.announced = 0  # The position that the last job was sent with.
        self._index = index
        self._outside = outside
        self._followed = index.position
        self._journal: dict[str, int] = {}  # each granted path's last change, oldest first

    def grant(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self._journal:
                self._record(path)

    def had(self, path: str, position: int) -> bool:
        """Whether a mirror at that position holds the path as the journal now has it."""
        return self._journal.get(path, position + 1) <= position

    def note_changes(self, paths: Iterable[str]) -> None:
        for path in filter(self._journal.__contains__, paths):
            self._record(path)

    def catch_up(self) -> None:
        self.note_changes(list(self._index.changes_after(self._followed)))
        self._followed = self._index.position

    def changes_after(self, position: int) -> list[FileState]:
        states = []
        for path in reversed(self._journal):
            if self._journal[path] <= position:
                break
            if entry := self._index.entries.get(path):
                states.append(FileState(path, *entry, self._index.mtimes[path]))
            else:
                states.append(self._outside.get(path) or FileState(path))
        return states

    def _record(self, path: str) -> None:
        self.position += 1
        self._journal.pop(path, None)
        self._journal[path] = self.position
