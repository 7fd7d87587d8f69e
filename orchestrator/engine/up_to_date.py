"""Each step's record: whether it is current, whether the action cache has it, and what it did last."""

import os
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace

from orchestrator.action.key import Command, Key
from orchestrator.action.model import Changed, Mode, Result, Volatile
from orchestrator.action.reads import split
from orchestrator.compilers.lexical import TIMESTAMP
from orchestrator.engine.checkpoint import Checkpoint
from orchestrator.engine.rewind import Rewind
from orchestrator.engine.step_keys import StepKeys
from orchestrator.observe.recorder import Recorder
from orchestrator.rules.manifest import Manifest
from orchestrator.rules.plan import Plan
from orchestrator.store.actions import ActionCache, ActionResult
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace.database import ONCE, Record, scope_of
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.exportable import Exportable


@dataclass(frozen=True)
class Hit:
    key: Key
    read_set: str
    result: ActionResult


class UpToDateCheck:
    def __init__(
        self,
        root: ExecutionRoot,
        actions: ActionCache,
        recorder: Recorder,
        manifest: Manifest,
        keys: StepKeys,
        rewind: Rewind,
        exportable: Exportable,
    ) -> None:
        self._exportable = exportable
        self._root = root
        self._actions = actions
        self._recorder = recorder
        self._rewind = rewind
        self._workspace = root.workspace
        self._database = root.workspace.database
        self._manifest = manifest
        self._keys = keys
        self._ran: set[str] = set()
        self.checkpoint = Checkpoint(actions, root.workspace, recorder.batch_timer)

    def last_reads(self, name: str) -> ReadSet | None:
        record = self._database.records.get(name)
        return self._actions.read_set(record.read_set) if record else None

    def is_current(self, plan: Plan, key: Key) -> bool:
        record = self._database.records[plan.name]
        if plan.name in self._ran:  # What runs every time runs once a build, however many passes it has.
            return self.is_unchanged(plan, key)
        entry, index = self._root.files.entry, self._workspace.index
        return (
            record.key == key.digest
            and all(
                entry(path) or path.removeprefix(f"{self._root.path}/") in index.entries
                for path in plan.outputs
            )
            and (plan.pure or all(map(entry, plan.inputs)))
            and all(self._is_intact(plan, path) for path in record.written)
            and not self.is_discredited(record)
            and all(os.path.lexists(self._workspace.root / clone) for clone in record.clones)
            # What it deleted has not come back.
            and all(path not in index.entries or self._is_intact(plan, path) for path in record.under)
        )

    def is_discredited(self, record: Record) -> bool:
        """Whether an audit has found its result wrong, or one in a build that it nested."""
        if not self._actions.evictions:
            return False
        records = self._database.records.items() if record.scopes else ()
        nested = (each for name, each in records if scope_of(name) in record.scopes)
        return any(map(self._is_wrong, (record, *nested)))

    def _is_wrong(self, record: Record) -> bool:
        actions, entries = self._actions, self._workspace.index.entries
        contents = (entries[path].content for path in record.written if path in entries)
        return actions.discredits(record.key, contents) or (
            bool(record.linked) and actions.discredits(record.linked[0], record.linked[1:])
        )

    def is_current_for_good(self, plan: Plan, key: Key) -> bool:
        """For a step that has just settled: it stays current for as long as its files stay the same."""
        record, entry = self._database.records[plan.name], self._root.files.entry
        has_files = all(map(entry, plan.outputs)) and (plan.pure or all(map(entry, plan.inputs)))
        is_plain = not (
            record.under or record.clones or record.moved_head or record.scopes or plan.step.dyndep
        )
        return record.key == key.digest and has_files and is_plain

    def written(self, plan: Plan) -> tuple[str, ...]:
        return self._database.records[plan.name].written

    def mode(self, plan: Plan, key: Key | None) -> Mode:
        """As it last had to run."""
        if not (record := self._database.records.get(plan.name)):
            return Mode()
        return record.mode if key and self.is_unchanged(plan, key) else record.mode.with_new_inputs()

    def is_volatile(self, plan: Plan) -> bool:
        return self._database.records[plan.name].key.startswith(ONCE)

    def is_unchanged(self, plan: Plan, key: Key) -> bool:
        return self._database.records[plan.name].key in (key.digest, _once(key.digest))

    def _is_intact(self, plan: Plan, path: str) -> bool:
        """Whether a step's file is still its own, or was only edited by a step that does not precede it."""
        entry, name = self._workspace.index.entries.get(path), self._workspace.index.writer(path)
        if not entry or entry == FOLDER or name == plan.name:
            return bool(entry)
        if scope_of(name) != self._manifest.scope:
            return scope_of(name) in self._database.records[plan.name].scopes
        writer = self._manifest.by_name.get(name)
        return bool(writer and not self._manifest.follows(plan.step.index, writer.index))

    async def cached(self, plan: Plan, command: Command) -> AsyncIterator[Hit]:
        if plan.uncacheable or self._root.request.no_cache:
            return
        actions = self._actions
        for read_set in actions.read_sets_of(command.digest):
            if (reads := actions.read_set(read_set)) is not None:
                key = await self._keys.prepared_key(plan, reads, command)
                if found := actions.get(key.digest):
                    self._note_use(plan, key)
                    yield Hit(key, read_set, found)

    def remember_hit(self, plan: Plan, hit: Hit) -> None:
        """It reaches the disk with the next save: after a crash it is simply taken again."""
        result = Result(changed=Changed(list(hit.result.outputs)))
        self._record(plan, result, hit.key.digest, hit.read_set, hit.result.seconds)

    def volatile(self, plan: Plan, result: Result, key: Key) -> Volatile | None:
        """Why a success holds for this build only, if it does."""
        clock = key.observed.clock  # GCC takes `__TIMESTAMP__` from the source's mtime, and does not tell.
        if result.volatile:
            return result.volatile
        if TIMESTAMP in clock or (clock and not result.is_clock_checked):
            return Volatile.CLOCK
        traced = (read for group in split(key.reads)[1] for read in group.paths)
        reads = (read for read in traced if read.partition(":")[2] not in result.written_outside)
        is_unsure = key.observed.is_unsure or self._keys.view(plan).changed_outside(reads, result.started)
        return Volatile.BEING_WRITTEN if is_unsure else None

    def remember(self, plan: Plan, result: Result, key: Key, seconds: float, sound: bool) -> None:
        """Record a success. Unless it is `sound`, its files may be stale and only their ownership counts."""
        read_set, digest = self._actions.put_read_set(key.reads), ""
        if sound:
            run = key.as_run(self._recorder.mask, seconds)
            self._actions.put_run(key.digest, self._recorder.step_id(plan.name), run)
            digest = _once(key.digest) if result.volatile else key.digest
            self.offer(plan, result, key, self.outputs_of(result), seconds)
        self._judge(plan, key, {path: owner for path, (_, owner) in result.changed.under.items()})
        self._record(plan, result, digest, read_set, seconds)
        (self.checkpoint.soon if plan.pure or result.cache_hit else self.checkpoint.now)()

    def offer(
        self, plan: Plan, result: Result, key: Key, outputs: Mapping[str, Entry], seconds: float
    ) -> None:
        """Put a sound result in the action cache, if that may hold it."""
        is_real = not self._root.second_run_since
        if is_real and not (
            plan.uncacheable or result.uncacheable or result.volatile or result.changed.deleted
        ):
            made = ActionResult(dict(outputs), self._recorder.mask(result.output), seconds, result.bare)
            self._actions.put(key.digest, key.command.digest, self._actions.put_read_set(key.reads), made)
            self._note_use(plan, key)

    def _note_use(self, plan: Plan, key: Key) -> None:
        self._judge(plan, key, {})
        self._exportable.used(key.digest, "" if self._root.depth else plan.name)

    def _judge(self, plan: Plan, key: Key, overwritten: Mapping[str, str]) -> None:
        self._exportable.judge(plan.name, key, overwritten, plan.pure and not self._root.depth)

    def outputs_of(self, result: Result) -> dict[str, Entry]:
        entries = self._workspace.index.entries
        return {
            path: entry for path in result.changed.written if (entry := entries.get(path, FOLDER)) != FOLDER
        }

    def _record(self, plan: Plan, result: Result, key: str, read_set: str, seconds: float) -> None:
        index = self._workspace.index
        previous = self._database.records.get(plan.name)
        kept = [path for path in previous.written if self._is_intact(plan, path)] if previous else []
        written = dict.fromkeys([*kept, *result.changed.written])
        under = {
            path: row
            for path, row in (previous.under if previous else {}).items()
            if path in written or path not in index.entries
        }
        for path, (entry, owner) in result.changed.under.items():
            record = self._database.records.get(owner)
            under[path] = [*entry, owner, record.key] if record else []
        moved_head = result.changed.moved_head or bool(previous and previous.moved_head)
        clones = tuple(
            path
            for path in sorted({*result.changed.clones, *(previous.clones if previous else ())})
            if os.path.lexists(self._workspace.root / path)
        )
        record = Record(
            digest_text(plan.step.command),
            key,
            read_set,
            tuple(written),
            seconds,
            under,
            moved_head,
            clones,
            result.children,
            result.linked,
            result.mode,
        )
        self._database.put_record(plan.name, record)
        self._recorder.accounts[plan.name].read_set = read_set
        self._rewind.note(plan.name, record.under, record.scopes)
        self._release(plan, result.changed.deleted)
        self._ran.add(plan.name)

    def void(self, plan: Plan) -> None:
        """Its files no longer count, as when it is about to write over them with no overlay to undo that."""
        if record := self._database.records.get(plan.name):
            self._database.put_record(plan.name, replace(record, key=""))
            self._workspace.save()

    def _release(self, plan: Plan, deleted: dict[str, str]) -> None:
        """A step may delete what an earlier one wrote, without making that one run again."""
        for name in set(deleted.values()):
            writer, record = self._manifest.by_name.get(name), self._database.records.get(name)
            if writer and record and self._manifest.follows(plan.step.index, writer.index):
                written = tuple(path for path in record.written if path not in deleted)
                self._database.put_record(name, replace(record, written=written))


def _once(key: str) -> str:
    """A key that holds for the rest of this build only."""
    return ONCE + key
