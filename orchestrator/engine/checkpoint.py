"""Saves the action cache and the workspace's database: at once, or with the build's next batch."""

import sqlite3

from orchestrator.observe.batch_timer import BatchTimer
from orchestrator.store.actions import ActionCache
from orchestrator.workspace.workspace import Workspace


class Checkpoint:
    def __init__(self, actions: ActionCache, workspace: Workspace, batch_timer: BatchTimer) -> None:
        self._actions = actions
        self._workspace = workspace
        self._batch_timer = batch_timer
        self._is_due = False
        self._error: sqlite3.Error | None = None

    def now(self) -> None:
        self._raise_missed()
        self._is_due = False
        self._actions.commit()
        self._workspace.save()

    def soon(self) -> None:
        """Before any watcher hears of the step. A crash until then only makes it run again."""
        self._raise_missed()
        self._is_due = True
        self._batch_timer.ask(self._on_batch)

    def finish(self) -> None:
        """After this, the batch timer leaves the workspace alone."""
        if self._is_due or self._error:
            self.now()

    def _raise_missed(self) -> None:
        """What a save in a batch could not raise. That one's changes were rolled back."""
        if self._error:
            raise self._error

    def _on_batch(self) -> None:
        try:
            self.finish()
        except sqlite3.Error as error:
            self._error = error
