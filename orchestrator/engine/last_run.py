"""The up-to-date check of a step that is in no manifest, such as configure or verifying."""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import astuple, replace
from typing import Any

from orchestrator.action.explain import differences
from orchestrator.action.key import Command, Key
from orchestrator.action.model import Mode, Volatile
from orchestrator.action.observations import Observed
from orchestrator.engine.engine import Engine
from orchestrator.engine.single import SingleAttempt, count_current, run_single
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import Need
from orchestrator.store.read_sets import ReadSet
from orchestrator.workspace.database import as_mode
from orchestrator.workspace.file_view import FileView, UploadView

_STORED_FILE = re.compile(r"\['(?:file|executable)', '([0-9a-f]{64})'")
_FIRST = "first run in this workspace, or first since one that failed: only compiles and links are cached"


class LastRun:
    """The step's last success, which the workspace keeps with its key, its reads and a value."""

    def __init__(self, engine: Engine, stage: str, label: str, command: Command, view: FileView) -> None:
        """Steps that start from a fresh tree undo one another, so they share one record."""
        self._engine = engine
        self._stage, self._label = stage, label
        self._command = command.with_hardware(engine.root.sandbox.hardware)
        self._view = view
        self._database = engine.root.workspace.database
        self._name = f"{stage} {label}"
        self._record = "fresh tree" if isinstance(view, UploadView) else self._name
        self._fact = self._database.fact(self._record)

    @property
    def value(self) -> Any:
        """As JSON gives it back."""
        return self._fact["value"]

    @property
    def key(self) -> str:
        return str(self._fact["key"])

    @property
    def reads(self) -> ReadSet | None:
        return self._engine.caches.actions.read_set(self._fact["reads"]) if self._fact else None

    async def causes(self) -> list[str]:
        """Why it must run. With none, it counts as current."""
        engine = self._engine
        if (reads := self.reads) is None:
            return [_FIRST]
        if self._fact["volatile"]:
            return [f"never cacheable: {self._fact['volatile']}"]
        key = await self._key(reads)
        if key.digest != self.key:
            last, now = engine.caches.actions.run(self.key), key.as_run(engine.recorder.mask)
            found = differences(last, now, engine.root.label) if last else []
            return [each.text for each in found] or ["something that it read has changed"]
        if engine.root.workspace.blobs.find_missing(_STORED_FILE.findall(repr(self.value))):
            return ["its files have left the store"]
        count_current(engine.recorder, self._stage, self._label)
        return []

    async def run(
        self,
        causes: list[str],
        make: Callable[[SingleAttempt], Awaitable[Any]],
        need: Need = Need.COORDINATOR,
    ) -> None:
        """`make` runs the actions, and returns the value."""
        mode = as_mode(self._fact["mode"]) if self._fact else Mode()
        is_same = self._fact and self._fact["command"] == self._command.digest
        mode = replace(mode, keeps_jobs=False) if is_same else mode.with_new_inputs()

        async def attempt(task: SingleAttempt) -> None:
            await self._save(task, await make(task))

        await run_single(self._engine, self._stage, self._label, causes, attempt, mode, need)

    def forget(self) -> None:
        """Before a step that writes the workspace itself, and may be cut short. `update` undoes it."""
        self._database.put_fact(self._record, None)
        self._engine.root.workspace.save()

    def update(self, value: Any) -> None:
        self._put({**self._fact, "value": value})

    async def _save(self, task: SingleAttempt, value: Any) -> None:
        recorder, actions = self._engine.recorder, self._engine.caches.actions
        reads = await in_thread(lambda: ReadSet.of(self._view.relevant(task.reads)))
        key = await self._key(reads)
        volatile = next((result.volatile for result in task.results if result.volatile), None)
        if volatile and volatile.is_untraced:
            recorder.untraced[self._name] = volatile
        written = frozenset[str]().union(*[result.written_outside for result in task.results])
        others = (read for read in reads if read.partition(":")[2] not in written)
        started = min((result.started for result in task.results), default=time.time_ns())
        if await in_thread(self._view.changed_outside, others, started):
            volatile = volatile or Volatile.BEING_WRITTEN
        actions.put_run(key.digest, recorder.step_id(self._name), key.as_run(recorder.mask))
        actions.commit()
        self._put(
            {
                "key": key.digest,
                "command": self._command.digest,
                "reads": reads.digest,
                "volatile": volatile,
                "mode": astuple(task.mode),
                "value": value,
            }
        )

    def _put(self, fact: dict[str, Any]) -> None:
        self._database.put_fact(self._record, fact)
        self._fact = self._database.fact(self._record)

    async def _key(self, reads: ReadSet) -> Key:
        """Nothing else runs in the workspace meanwhile."""
        return Key(self._command, reads, Observed(await in_thread(self._view.observe, reads.groups)))


async def run_if_stale(
    engine: Engine,
    stage: str,
    label: str,
    command: Command,
    view: FileView,
    make: Callable[[SingleAttempt], Awaitable[Any]],
    need: Need = Need.COORDINATOR,
) -> Any:
    """`make`'s value, as JSON gives it back. It runs unless its last result still holds."""
    last = LastRun(engine, stage, label, command, view)
    if causes := await last.causes():
        await last.run(causes, make, need)
    return last.value
