"""The up-to-date check of a step that is in no manifest, such as configure or verifying."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import astuple, dataclass, replace
from typing import Any

from orchestrator.action.explain import differences
from orchestrator.action.key import Command, Key
from orchestrator.action.model import Mode, Unshared, Volatile
from orchestrator.engine.engine import Engine
from orchestrator.engine.sharing import Found, Ran, Traced, key_of
from orchestrator.engine.single import SingleAttempt, count_cached, count_current, run_single
from orchestrator.errors import OrchError
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import Need
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import Entries, as_entries
from orchestrator.workspace.database import as_mode
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.file_view import FileView, UploadView
from orchestrator.workspace.workspace import FRESH_TREE, RESUMABLE

_STORED_FILE = re.compile(r"\['(?:file|executable)', '([0-9a-f]{64})'")

Make = Callable[[SingleAttempt], Awaitable[Any]]  # It runs a step's actions, and returns its value.


@dataclass(kw_only=True)
class Leavings:
    """What a step leaves, beside its value. This one leaves nothing."""

    needs_no_second_run: bool = False
    uses_newest_releases: bool = False  # of its Python packages, which `--clean` is there to look for

    def of(self, task: SingleAttempt, value: Any, started: int) -> Effects:
        return Effects(value=value)

    async def restore(self, effects: Effects) -> Any:
        """Returns the value."""
        return effects.value


class Packages(Leavings):
    """For a step whose value is files in the store."""

    def of(self, task: SingleAttempt, value: Any, started: int) -> Effects:
        return Effects.of_entries(value)

    async def restore(self, effects: Effects) -> Any:
        return effects.entries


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
        self._record = FRESH_TREE if isinstance(view, UploadView) else self._name
        self._fact = self._database.fact(self._record)
        self._is_afresh = False

    @property
    def value(self) -> Any:
        """As JSON gives it back."""
        return self._fact["value"]

    @property
    def name(self) -> str:
        return self._name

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
            return [engine.sharing.why_missed(self._name)]
        if (hit := self._fact.get("hit")) and engine.caches.actions.discredits(hit[0], hit[1:]):
            return ["an audit has found its last result wrong"]
        if self._fact.get("is_void"):
            return why_changed(engine, self.key, await self._key(reads))
        if self._fact["volatile"]:
            return [f"never cacheable: {self._fact['volatile']}"]
        key = await self._key(reads)
        if key.digest != self.key:
            return why_changed(engine, self.key, key)
        if engine.root.workspace.blobs.find_missing(_STORED_FILE.findall(repr(self.value))):
            return ["its files have left the store"]
        count_current(engine.recorder, self._stage, self._label)
        return []

    async def settle(self, causes: list[str], make: Make, leavings: Leavings) -> bool:
        """Takes the step's result from the cache, or else runs it. Returns whether it was a hit."""
        engine = self._engine
        step = Traced(self._name, self._label, self._command, self._view, self._record == FRESH_TREE)
        request, sharing, self._is_afresh = engine.root.request, engine.sharing, True
        may_hit = request.audit or not (request.clean and leavings.uses_newest_releases)
        if may_hit and (found := await sharing.find(step)) and await self._take(found, leavings):
            return True
        runs: list[Ran] = []

        async def watched(task: SingleAttempt) -> Any:
            started, warned = time.time_ns(), len(engine.recorder.warnings)
            value = await make(task)
            if sharing.is_on and not request.dry_run:
                runs[:] = [await self._describe(task, leavings, value, started, warned)]
            return value

        try:
            await self.run(causes if self._fact else [sharing.why_missed(self._name)], watched)
        except OrchError:
            found = await sharing.find(step) if sharing.failed(self._name, self._label) else None
            if found and await self._take(found, leavings):
                return True
            raise
        for run in runs:
            await sharing.ran(step, replace(run, unshared=self._fact["volatile"] or run.unshared))
        if sharing.is_second_run and (found := await sharing.find(step)):  # Later steps had these very files.
            return await self._take(found, leavings)
        return False

    async def _describe(
        self, task: SingleAttempt, leavings: Leavings, value: Any, started: int, warned: int
    ) -> Ran:
        recorder, results = self._engine.recorder, task.results
        left = await in_thread(leavings.of, task, value, started)
        warnings = [] if isinstance(self._view, UploadView) else recorder.warnings[warned:]
        effects = replace(
            left,
            output=recorder.mask("".join(result.output for result in task.reported)),
            seconds=(time.time_ns() - started) / 1e9,
            value=[left.value, warnings],
        )
        reasons = [each.unshared for each in results]
        if task.downloads and not self._engine.sharing.is_second_run:  # Those with a hash are there by then.
            reasons = [each for each in reasons if each is not Unshared.NETWORK]
        is_plain = leavings.needs_no_second_run or not results
        return Ran(effects, task.reads, next(filter(None, reasons), ""), task.children, is_plain, task.given)

    async def _take(self, found: Found, leavings: Leavings) -> bool:
        value, warnings = found.effects.value
        try:
            value = await leavings.restore(replace(found.effects, value=value))
        except BadBlobError:
            return False
        for text in warnings:
            self._engine.recorder.note(text, warning=True)
        self._keep(await self._key(found.key.reads), value, hit=found.identity)
        self._judge(found.key.reads)
        count_cached(self._engine, self._stage, self._label, found.effects.output, found.effects.seconds)
        return True

    async def run(self, causes: list[str], make: Make, need: Need = Need.COORDINATOR) -> None:
        mode = as_mode(self._fact["mode"]) if self._fact else Mode()
        is_same = self._fact and self._fact["command"] == self._command.digest
        mode = replace(mode, keeps_jobs=False) if is_same else mode.with_new_inputs()

        async def attempt(task: SingleAttempt) -> None:
            await self._save(task, await make(task))

        await run_single(self._engine, self._stage, self._label, causes, attempt, mode, need)

    def forget(self) -> None:
        """Before a step that writes the workspace itself, and may be cut short. `update` undoes it."""
        self._database.put_fact(self._record, None)
        self._database.put_fact(RESUMABLE, None)
        self._engine.root.workspace.save()

    def void(self) -> None:
        """The workspace is about to differ from what this run left. Its reads still explain the next."""
        if self._fact and not self._fact.get("is_void"):
            self._put({**self._fact, "is_void": True})
            self._engine.root.workspace.save()

    def update(self, value: Any) -> None:
        self._put({**self._fact, "value": value})

    async def _save(self, task: SingleAttempt, value: Any) -> None:
        recorder = self._engine.recorder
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
        self._keep(key, value, volatile=volatile, mode=astuple(task.mode))
        self._judge(task.reads)

    def _judge(self, reads: Iterable[str]) -> None:
        if self._record == FRESH_TREE:
            self._engine.sharing.exportable.judge_fresh_tree(reads, self._is_afresh)
        self._is_afresh = False

    def _keep(self, key: Key, value: Any, **more: object) -> None:
        recorder, actions = self._engine.recorder, self._engine.caches.actions
        actions.put_run(key.digest, recorder.step_id(self._name), key.as_run(recorder.mask))
        actions.commit()
        digests = {"key": key.digest, "command": self._command.digest, "reads": key.reads.digest}
        self._put({**digests, "volatile": None, "mode": (), "value": value, **more})

    def _put(self, fact: dict[str, Any]) -> None:
        self._database.put_fact(self._record, fact)
        self._fact = self._database.fact(self._record)

    async def _key(self, reads: ReadSet) -> Key:
        """Nothing else runs in the workspace meanwhile."""
        return await key_of(self._command, self._view, reads)


def why_changed(engine: Engine, last_key: str, key: Key) -> list[str]:
    last = engine.caches.actions.run(last_key)
    found = differences(last, key.as_run(engine.recorder.mask), engine.root.label) if last else []
    return [each.text for each in found] or ["something that it read has changed"]


async def run_if_stale(
    engine: Engine, stage: str, label: str, command: Command, view: FileView, make: Make, leavings: Leavings
) -> Any:
    """`make`'s value, as JSON gives it back. It runs unless it is current or cached."""
    last = LastRun(engine, stage, label, command, view)
    if causes := await last.causes():
        await last.settle(causes, make, leavings)
    return last.value


async def run_packing(
    engine: Engine, label: str, command: Command, make: Make, uses_newest_releases: bool = False
) -> Entries:
    """For a step of the package stage, whose value is files."""
    leavings = Packages(uses_newest_releases=uses_newest_releases)
    return as_entries(
        await run_if_stale(engine, "package", label, command, FileView(engine.root), make, leavings)
    )
