"""A generator, or another of a manifest's steps that is not pure, on its way into the cache or out of it."""

from dataclasses import replace

from orchestrator.action.key import Command
from orchestrator.action.model import Result, Unshared
from orchestrator.action.observations import Fact
from orchestrator.action.reads import parsed
from orchestrator.engine import tally
from orchestrator.engine.children import Children
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.sharing import Found, Ran, Traced
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.transactions import Replayed
from orchestrator.rules import cuda
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER
from orchestrator.workspace import effects
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.lock import LockHold
from orchestrator.workspace.replay import Replay


class SharedStep:
    def __init__(self, build: ManifestBuild, plan: Plan, command: Command) -> None:
        self._build = build
        self._engine = build.engine
        self._root = build.engine.root
        self._plan = plan
        self._traced = Traced(plan.name, plan.label, command, build.keys.view(plan), not self._root.depth)

    async def find(self) -> Found | None:
        record = self._root.workspace.database.records.get(self._plan.name)
        if record and (record.moved_head or record.scopes):  # It would keep some of its files.
            return None
        return await self._engine.sharing.find(self._traced, lambda found: not self._runs_always(found))

    async def replay(self, found: Found, position: int) -> Result | None:
        """None if a file that it relies on has changed since that position of the journal."""
        root, plan, build, left = self._root, self._plan, self._build, found.effects
        workspace, index = root.workspace, root.workspace.index
        replay = await in_thread(Replay, workspace, left)
        try:
            async with LockHold(workspace.lock, exclusive=False):
                if build.keys.is_affected(plan, found.key, set(index.changes_after(position))):
                    return None
                last_reads = build.up_to_date.last_reads(plan.name) or ()
                options = RunOptions(rewind=lambda: build.rewind.before(plan, last_reads, False))
                changed = Replayed(root, plan, options, workspace.scratch).apply(replay, left)
        finally:
            replay.discard()
        tally.count(self._engine.recorder, left.value["tally"], "cached")
        cuda.remember_calls(root, plan.name, left.value["architectures"])
        return Result(
            output=left.output,
            observed=found.key.reads,
            changed=changed,
            ended_at=index.position,
            cache_hit=True,
            linked=found.identity,
        )

    async def ran(self, result: Result, children: Children, kept_files: bool, seconds: float) -> bool:
        """Whether the build may go on with it."""
        root, recorder, changed = self._root, self._engine.recorder, result.changed
        if not self._engine.sharing.is_on:
            return True
        files = effects.in_workspace(
            root.workspace, (*changed.written, *changed.deleted), root.workspace.created
        )
        files = dict.fromkeys(self._others_folders(result), effects.FOUND_FOLDER) | files
        architectures = sorted(children.architectures | children.nested_architectures)
        left = Effects(
            dict(sorted(files.items())),
            recorder.mask(result.output),
            seconds=seconds,
            value={
                "tally": tally.of(recorder, children.steps, self._plan.label),
                "architectures": architectures,
            },
        )
        # It may have renamed a folder, and so taken files that it never opened.
        taken = [f"{Fact.CONTENT}:{root.path}/{path}" for path in changed.under]
        taken += (f"{Fact.NAMES}:{root.path}/{path}" for path in changed.deleted)
        run = Ran(left, [*result.observed, *taken], result.volatile or result.unshared or "", children.steps)
        if self._runs_always(left):
            # A command that is current does not run its children either, so theirs must be known.
            run = run if root.depth else replace(run, unshared=Unshared.ALWAYS)
        elif kept_files:
            run = replace(run, unshared=Unshared.OWN_FILES)
        return await self._engine.sharing.ran(self._traced, run)

    def _others_folders(self, result: Result) -> set[str]:
        """Those that it looked at or made, and that a fresh build need not have by then."""
        files, index = self._root.files, self._root.workspace.index
        places = {files.relative(path) for fact, path in parsed(result.observed) if fact != Fact.CONTENT}
        places.update(result.changed.folders)
        made = (place for place in places if index.writer(place) and index.entries.get(place) == FOLDER)
        return {place for place in made if not self._traced.view.entry(place, Fact.KIND)}

    def _runs_always(self, left: Effects) -> bool:
        """As ninja decides that."""
        root, plan = self._root, self._plan
        unmade = (path for path in plan.outputs if root.place_of(path) not in left.entries)
        return not all(map(root.files.entry, plan.inputs)) or not all(map(root.files.entry, unmade))
