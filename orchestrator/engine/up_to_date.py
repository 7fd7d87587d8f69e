"""Each step's record: whether it is current, whether the action cache has it, and what it did last."""

import os
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace

from orchestrator.context import Context
from orchestrator.engine.checkpoint import Checkpoint
from orchestrator.engine.facts import Action, Command
from orchestrator.engine.key import BUT_FOR_CODE, GIT, Keys
from orchestrator.engine.rewind import Rewind
from orchestrator.executors.attempts import Result
from orchestrator.rules.manifest import Manifest
from orchestrator.rules.plan import Plan
from orchestrator.store.actions import ActionResult
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace.database import ONCE, Record, scope_of


@dataclass(frozen=True)
class Hit:
    action: Action
    read_set: str
    result: ActionResult


class UpToDateCheck:
    def __init__(self, context: Context, manifest: Manifest, keys: Keys, rewind: Rewind) -> None:
        self._rewind = rewind
        self._context = context
        self._workspace = context.workspace
        self._database = context.workspace.database
        self._manifest = manifest
        self._keys = keys
        self._ran: set[str] = set()
        self.checkpoint = Checkpoint(context)

    def last_reads(self, name: str) -> ReadSet | None:
        record = self._database.records.get(name)
        return self._context.actions.read_set(record.read_set) if record else None

    def is_current(self, plan: Plan, action: Action) -> bool:
        record = self._database.records[plan.name]
        if plan.name in self._ran:  # What runs every time runs once a build, however many passes it has.
            return self.is_unchanged(plan, action)
        entry, index = self._context.files.entry, self._workspace.index
        return (
            record.key == action.key
            and all(
                entry(path) or path.removeprefix(f"{self._context.root}/") in index.entries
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
        if not self._context.actions.evictions:
            return False
        records = self._database.records.items() if record.scopes else ()
        nested = (each for name, each in records if scope_of(name) in record.scopes)
        return any(map(self._is_wrong, (record, *nested)))

    def _is_wrong(self, record: Record) -> bool:
        actions, entries = self._context.actions, self._workspace.index.entries
        contents = (entries[path].content for path in record.written if path in entries)
        return actions.discredits(record.key, contents) or (
            bool(record.linked) and actions.discredits(record.linked[0], record.linked[1:])
        )

    def is_current_for_good(self, plan: Plan, action: Action) -> bool:
        """For a step that has just settled: it stays current for as long as its files stay the same."""
        record, entry = self._database.records[plan.name], self._context.files.entry
        has_files = all(map(entry, plan.outputs)) and (plan.pure or all(map(entry, plan.inputs)))
        is_plain = not (record.under or record.clones or record.stateful or record.scopes or plan.step.dyndep)
        return record.key == action.key and has_files and is_plain

    def written(self, plan: Plan) -> tuple[str, ...]:
        return self._database.records[plan.name].written

    def nests(self, plan: Plan) -> bool:
        """Whether it called ninja last time."""
        record = self._database.records.get(plan.name)
        return bool(record and record.scopes)

    def is_unchanged(self, plan: Plan, action: Action) -> bool:
        return self._database.records[plan.name].key in (action.key, _once(action.key))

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
        if plan.uncacheable or self._context.request.no_cache:
            return
        actions = self._context.actions
        for read_set in actions.read_sets_of(command.digest):
            if (reads := actions.read_set(read_set)) is not None:
                action = await self._keys.prepared_action(plan, reads, command)
                if found := actions.get(action.key):
                    yield Hit(action, read_set, found)

    def remember_hit(self, plan: Plan, hit: Hit) -> None:
        """It reaches the disk with the next save: after a crash it is simply taken again."""
        result = Result(written=list(hit.result.outputs))
        self._record(plan, result, hit.action.key, hit.read_set, hit.result.seconds)

    def remember(self, plan: Plan, result: Result, action: Action, seconds: float, sound: bool) -> None:
        """Record a success. Unless it is `sound`, its files may be stale and only their ownership counts."""
        actions = self._context.actions
        reusable = sound and result.reads is not None and not action.observed.volatile
        read_set = actions.put_read_set(action.reads)
        if sound:
            run = action.as_run(self._context.recorder.mask, seconds)
            actions.put_run(action.key, self._context.step_id(plan.name), run)
        if reusable:
            self.offer(plan, result, action, self.outputs_of(result), seconds)
        self._record(plan, result, action.key if reusable else _once(action.key) * sound, read_set, seconds)
        (self.checkpoint.soon if plan.pure else self.checkpoint.now)()

    def offer(
        self, plan: Plan, result: Result, action: Action, outputs: Mapping[str, Entry], seconds: float
    ) -> None:
        """Put a sound result in the action cache, if that may hold it."""
        if not plan.uncacheable and not (plan.link and self._doubts_link(action, result)):
            actions = self._context.actions
            made = ActionResult(
                dict(outputs), self._context.recorder.mask(result.output), seconds, result.bare
            )
            actions.put(action.key, action.command.digest, actions.put_read_set(action.reads), made)

    def outputs_of(self, result: Result) -> dict[str, Entry]:
        entries = self._workspace.index.entries
        return {path: entry for path in result.written if (entry := entries[path]) != FOLDER}

    def _doubts_link(self, action: Action, result: Result) -> bool:
        """A library outside the workspace may have been replaced between the link and the look at it."""
        files = self._context.files
        return bool(result.deleted) or any(
            files.changed_outside(path, files.created) for path in action.reads
        )

    def _record(self, plan: Plan, result: Result, key: str, read_set: str, seconds: float) -> None:
        index = self._workspace.index
        previous = self._database.records.get(plan.name)
        kept = [path for path in previous.written if self._is_intact(plan, path)] if previous else []
        written = dict.fromkeys([*kept, *result.written])
        under = {
            path: row
            for path, row in (previous.under if previous else {}).items()
            if path in written or path not in index.entries
        }
        for path, (entry, owner) in result.under.items():
            record = self._database.records.get(owner)
            under[path] = [*entry, owner, record.key] if record else []
        stateful = result.stateful or bool(previous and previous.stateful)
        clones = tuple(
            path
            for path in sorted({*result.clones, *(previous.clones if previous else ())})
            if os.path.lexists(self._workspace.root / path)
        )
        record = Record(
            digest_text(plan.step.command),
            key,
            read_set,
            tuple(written),
            seconds,
            under,
            stateful,
            clones,
            result.scopes,
            result.linked,
        )
        self._database.put_record(plan.name, record)
        self._context.recorder.accounts[plan.name].read_set = read_set
        self._rewind.note(plan.name, record)
        self._release(plan, result.deleted)
        self._ran.add(plan.name)

    def void(self, plan: Plan) -> None:
        """The step is about to write over its outputs, with no overlay to undo that."""
        if record := self._database.records.get(plan.name):
            self._database.put_record(plan.name, replace(record, key=""))
            self._workspace.save()

    def reads_of(self, plan: Plan, result: Result) -> ReadSet:
        undeclared = self._undeclared_inputs(plan, result)
        if isinstance(result.reads, ReadSet) and not undeclared:
            return result.reads
        return ReadSet.of([*(result.reads or ()), *undeclared])

    def _undeclared_inputs(self, plan: Plan, result: Result) -> list[str]:
        """The files that a command names or opens are its inputs too, whether or not the manifest says so."""
        files, index, uploaded = self._context.files, self._workspace.index, self._workspace.uploaded
        own = set(result.written)

        def counts(place: str) -> bool:
            writer = self._manifest.by_name.get(index.writer(place))
            return place not in own and (not writer or self._manifest.follows(plan.step.index, writer.index))

        found = []
        for path in plan.mentioned:
            place, entry = files.locate(path), files.entry(path)
            if entry == FOLDER:
                wanted = place in uploaded and place != self._context.project and not plan.pure
                path = path.rstrip("/") + BUT_FOR_CODE * (wanted and _picks_from(place, result))
            else:
                wanted = bool(entry) or (place.startswith("src/") and path.startswith(f"{files.root}/src/"))
            is_own_link = files.relative(os.path.normpath(path)) in own
            found += [path] * (wanted and counts(place) and not is_own_link)
        for place in sorted(result.opened):
            if "/.git/" in place:
                found.append(f"{files.root}/{GIT}")
            elif place.removesuffix("/.") in index.entries and counts(place):
                found.append(f"{files.root}/{place}")
        return found

    def _release(self, plan: Plan, deleted: dict[str, str]) -> None:
        """A step may delete what an earlier one wrote, without making that one run again."""
        for name in set(deleted.values()):
            writer, record = self._manifest.by_name.get(name), self._database.records.get(name)
            if writer and record and self._manifest.follows(plan.step.index, writer.index):
                written = tuple(path for path in record.written if path not in deleted)
                self._database.put_record(name, replace(record, written=written))


def _picks_from(folder: str, result: Result) -> bool:
    """Whether a step opened some of a folder's files by name, and never looked at what else it holds."""
    below = [place for place in result.opened if place.startswith(f"{folder}/")]
    is_seen_whole = result.is_watched and not result.stateful
    return is_seen_whole and bool(below) and not any(place.endswith("/.") for place in below)


def _once(key: str) -> str:
    """A key that holds for the rest of this build only."""
    return ONCE + key
