"""What git has answered about the checkout's repositories, as they were uploaded."""

from orchestrator.workspace.database import WorkspaceDatabase

_FACT = "git answers"
_MOST = 1000


class GitAnswers:
    """Each is an exit status and two outputs. Safe in a thread, apart from `save`."""

    def __init__(self, database: WorkspaceDatabase) -> None:
        self._database = database
        self._saved = database.fact(_FACT, [False, {}])
        self.is_edited: bool = self._saved[0]  # A step has changed a repository, so git cannot be asked.
        self.known: dict[str, list[int | str]] = dict(self._saved[1])

    def add(self, key: str, answer: list[int | str]) -> None:
        if len(self.known) >= _MOST:
            self.known.clear()
        self.known[key] = answer

    def save(self) -> None:
        if (state := [self.is_edited, dict(self.known)]) != self._saved:
            self._database.put_fact(_FACT, state)
            self._saved = state
