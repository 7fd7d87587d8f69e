"""The action cache for traced steps: configure, generators, the project's own command and packaging.

No trace shows the clock or randomness. So a step that has run only leaves a witness, and its result reaches
the cache once `second_run.py` has run it again and found the same.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from orchestrator.action.explain import differences
from orchestrator.action.key import Command, Key
from orchestrator.action.observations import Fact, Observed
from orchestrator.action.reads import parsed
from orchestrator.engine.audit import Auditor
from orchestrator.observe.recorder import Recorder
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.actions import ActionCache
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import ReadSet, pack_paths
from orchestrator.workspace.agreement import difference
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.exportable import Exportable
from orchestrator.workspace.file_view import FileView

# A second run stands in for the order of times, and what is added to a file depends on the rest.
_WHEN_SHARED: dict[str, str] = {Fact.ORDER: Fact.SIZE, Fact.APPEND: Fact.CONTENT}
_EVICTED = "an audit has found a wrong result"


@dataclass(frozen=True)
class Traced:
    """A traced step. Its view has the files as they were before it, whether or not it has run."""

    name: str
    label: str
    command: Command
    view: FileView
    is_judged: bool = False  # by `Exportable`, as configure and the steps of its manifest are


@dataclass(frozen=True)
class Ran:
    effects: Effects
    reads: Collection[str]
    unshared: str = ""  # why no other workspace may have it, if that is known
    children: Collection[str] = ()  # the names of the steps that it asked for
    needs_no_second_run: bool = False  # It is Orch's own code, or leaves nothing.
    given: Collection[str] = ()  # downloads that Orch put in its tree, which another run may lack


@dataclass(frozen=True)
class Found:
    effects: Effects
    key: Key

    @property
    def identity(self) -> tuple[str, str]:
        """As an audit discredits it."""
        return self.key.digest, self.effects.digest


@dataclass(eq=False)
class Witness:
    """A step's last run in a workspace."""

    effects: Effects
    reads: bytes  # packed
    runs_due: int  # None are if it has been confirmed, or is unshared.
    unshared: str = ""
    children: Collection[str] = ()
    awaits_last_pass: bool = False  # A second run that is cut short and planned again repeats its first.
    is_exportable: bool = False

    def refuse(self, why: str) -> None:
        self.runs_due, self.reads, self.unshared = 0, b"", why


Witnesses = dict[str, Witness]  # by the step's name
# For all builds, by a step's id: a tree, and why it is not shared there.
Reasons = dict[str, tuple[str, str]]


class Sharing:
    """For one build."""

    is_second_run = False

    def __init__(
        self,
        root: ExecutionRoot,
        actions: ActionCache,
        recorder: Recorder,
        witnesses: Witnesses,
        reasons: Reasons,
    ) -> None:
        self.exportable = Exportable(root.request, root.workspace, root.files)
        self._witnessed: dict[str, bool] = {}  # by step: whether `exportable` judges it by itself
        self._root = root
        self._actions = actions
        self._recorder = recorder
        self._witnesses = witnesses
        self._reasons = reasons
        self._auditor = Auditor(root.request.audit, actions, recorder)
        self._audited: dict[str, Found] = {}
        self._differences: dict[str, str] = {}
        self._is_first_build = not (root.workspace.index.owners or self.is_second_run)
        self.is_on = bool(root.sandbox.tracer.program)

    async def find(self, step: Traced, is_usable: Callable[[Effects], bool] = bool) -> Found | None:
        """With none, the step must run."""
        if not self.is_on or self._root.request.no_cache or step.name in self._audited:
            return None
        found = await look_up(self._root, self._actions, self._command(step), step.view.without_times())
        if not found and self._is_first_build:
            await self._compare(step)
        if not (found and is_usable(found.effects)):
            return None
        if self._auditor.chooses(step.name):
            self._audited[step.name] = found
            return None
        self._witnesses.pop(step.name, None)
        self._used(step, found.key)
        return found

    async def ran(self, step: Traced, run: Ran) -> bool:
        """Whether the build may go on with this result. If not, `find` now has another."""
        if not self.is_on:
            return True
        await self._conclude_audit(step, run)
        self._note_reason(step.name, run.unshared)
        if run.needs_no_second_run and not run.unshared:
            self._used(step, await self._offer(step, run.effects, run.reads))
            self._witnesses.pop(step.name, None)
        else:
            due = 0 if run.unshared else 2 if self._has_equal_times(run.reads) else 1
            packed = await in_thread(pack_paths, run.reads if due else ())
            self._witnesses[step.name] = Witness(run.effects, packed, due, run.unshared, run.children)
            self._witnessed[step.name] = step.is_judged
            self.exportable.ran(step.name)
        return True

    def conclude(self) -> None:
        """At the end of a build, however it went."""
        self._actions.allow_export(self.exportable.conclude())
        for name in self._witnessed.keys() & self._witnesses.keys():
            self._witnesses[name].is_exportable = self.exportable.allows(name, self._witnessed[name])

    def _used(self, step: Traced, key: Key) -> None:
        self.exportable.used(key.digest, step.name if step.is_judged else "")

    def failed(self, name: str, label: str) -> bool:
        """Whether `find` now has a result to take its place."""
        if found := self._audited.pop(name, None):
            self._evict(label, found, "came from a step that now fails")
        return False

    def forget(self, name: str) -> None:
        """The workspace is no longer as the step's last run left it."""
        self._witnesses.pop(name, None)

    def why_missed(self, name: str) -> str:
        if name in self._audited:
            return "audited"
        if self._root.request.no_cache:
            return "`--no-cache` was given"
        if not self.is_on:
            return "first run in this workspace: only compiles are shared without the tracer"
        tree, reason = self._reasons.get(self._recorder.step_id(name), ("", ""))
        if reason and tree == self._root.workspace.content:
            return f"first run in this workspace, and not shared: {reason}"
        if name in self._differences:
            return f"{self._differences[name]}, against the last shared run of any checkout"
        return "first run in this workspace, and no second run has yet shared a result for these inputs"

    async def _compare(self, step: Traced) -> None:
        for run in self._actions.runs_of(self._id_when_shared(step))[:1]:
            key = await key_of(self._command(step), step.view.without_times(), run.reads)
            for each in differences(run, key.as_run(self._recorder.mask), self._root.label, False)[:1]:
                self._differences[step.name] = each.text

    def _id_when_shared(self, step: Traced) -> str:
        """Before configure, the project has no name yet."""
        return digest_text("shared", self._root.request.config, step.name, *step.command.words[:1])

    def _command(self, step: Traced) -> Command:
        """A result may hold an object that an audit has since found wrong."""
        settings = {
            **step.command.settings,
            _EVICTED: str(self._actions.evictions),
            "it is another step": step.name,
        }
        return replace(step.command, settings=settings)

    def _note_reason(self, name: str, reason: str) -> None:
        if reason:
            self._reasons[self._recorder.step_id(name)] = (self._root.workspace.content, reason)

    def _has_equal_times(self, reads: Iterable[str]) -> bool:
        """Either of two such files is the newer one in some other checkout, so both orders must be tried."""
        files, times = self._root.files, self._root.workspace.times
        places = {files.locate(path) for fact, path in parsed(reads) if fact in (Fact.SIZE, Fact.ORDER)}
        found = [times[place] for place in places if place in times]
        return len(set(found)) < len(found)

    async def _key(self, step: Traced, reads: Iterable[str]) -> Key:
        view = step.view.without_times()
        relevant = await in_thread(shared_reads, view, reads)
        return await key_of(self._command(step), view, relevant)

    async def _offer(self, step: Traced, effects: Effects, reads: Iterable[str]) -> Key:
        key = await self._key(step, reads)
        self._actions.put_run(key.digest, self._id_when_shared(step), key.as_run(self._recorder.mask))
        store(self._actions, key, effects)
        self._reasons.pop(self._recorder.step_id(step.name), None)
        return key

    async def _conclude_audit(self, step: Traced, fresh: Ran) -> None:
        """Two runs have agreed on the stored result, so one that differs is enough."""
        if not (found := self._audited.pop(step.name, None)):
            return
        if path := await in_thread(
            difference, self._root.workspace.blobs, found.effects, fresh.effects, fresh.given
        ):
            self._evict(step.label, found, f"differs from a fresh one in {path.removeprefix('src/')}")
        else:
            self._auditor.count(step.label)

    def _evict(self, label: str, found: Found, why: str) -> None:
        key, *wrong = found.identity
        self._auditor.evict(label, key, wrong, f"in the action cache {why}")


def shared_reads(view: FileView, reads: Iterable[str]) -> ReadSet:
    return ReadSet.of(view.relevant(f"{_WHEN_SHARED.get(fact, fact)}:{path}" for fact, path in parsed(reads)))


async def key_of(command: Command, view: FileView, reads: ReadSet) -> Key:
    return Key(command, reads, Observed(await view.observed(reads.groups)))


async def look_up(
    root: ExecutionRoot, actions: ActionCache, command: Command, view: FileView
) -> Found | None:
    for digest in actions.read_sets_of(command.digest):
        if (reads := actions.read_set(digest)) is not None:
            key = await key_of(command, view, reads)
            if stored := actions.get(key.digest):
                effects = Effects.load(stored)
                return None if root.workspace.blobs.find_missing(effects.contents) else Found(effects, key)
    return None


def store(actions: ActionCache, key: Key, effects: Effects) -> None:
    actions.put(key.digest, key.command.digest, actions.put_read_set(key.reads), effects.stored())
    actions.commit()
