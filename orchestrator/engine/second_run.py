"""Builds a checkout again in a workspace of its own, to find out which of its traced steps may be shared.

Its commands have another clock and no network, and the checkout's files have their times in another order.
A step that leaves what its witness did depends on none of those. Everything else comes from the cache or
from a witness, so each step starts from the files that it had the first time.
"""

from collections.abc import Callable

from orchestrator.action.key import Key
from orchestrator.action.model import Action, Result, Status, Unshared
from orchestrator.engine.sharing import Found, Ran, Reasons, Sharing, Traced, Witness, Witnesses
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.shims.program_server import CLOCK_SHIFT
from orchestrator.observe.recorder import Recorder
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.actions import ActionCache
from orchestrator.store.read_sets import pack_paths, unpack_paths
from orchestrator.store.tree import HEADER_SUFFIXES, Tree
from orchestrator.workspace.agreement import difference
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.execution_root import ExecutionRoot

_APART = 2_000_000_000  # nanoseconds. Some tools compare whole seconds.


class AllDecided(Exception):
    """Ends a second run that has nothing left to find out."""


class WithoutWorkers:
    """A compile that the cache lacks has other inputs than the first time, and is not worth making."""

    async def run(self, action: Action, options: RunOptions) -> Result:
        return Result(Status.FAILED, reason="it is not in the cache", final=True)


def with_other_times(tree: Tree, is_descending: bool) -> Tree:
    """The newest file becomes the oldest. Those with equal times go by their names.

    Headers that `#pragma once` takes for one stay so, or their compiles would miss.
    """
    by_name = sorted(tree.times, reverse=is_descending)
    order = sorted(by_name, key=lambda path: -tree.times[path])
    start = max(_APART, min(tree.times.values(), default=0) - CLOCK_SHIFT * 10**9 - _APART * len(order))
    ranks: dict[object, int] = {}
    times = {}
    for path in order:
        twins = (tree.entries[path], tree.times[path] // 10**9) if path.endswith(HEADER_SUFFIXES) else path
        times[path] = start + _APART * ranks.setdefault(twins, len(ranks))
    return Tree(tree.entries, times, tree.digest)


class SecondRun(Sharing):
    is_second_run = True

    def __init__(
        self,
        root: ExecutionRoot,
        actions: ActionCache,
        recorder: Recorder,
        witnesses: Witnesses,
        reasons: Reasons,
        is_last: bool,
    ) -> None:
        """The `is_last` of two passes takes only the steps that the first has found no fault with."""
        super().__init__(root, actions, recorder, witnesses, reasons)
        self._due = {
            name
            for name, witness in witnesses.items()
            if (witness.runs_due == 1 if is_last else witness.runs_due and not witness.awaits_last_pass)
        }

    async def find(self, step: Traced, is_usable: Callable[[Effects], bool] = bool) -> Found | None:
        if not self._due:
            raise AllDecided
        if not (witness := self._witnesses.get(step.name)):
            return await super().find(step, is_usable)
        is_due = step.name in self._due or not self._due.isdisjoint(witness.children)
        return None if is_due else Found(witness.effects, Key(step.command))

    async def ran(self, step: Traced, run: Ran) -> bool:
        if step.name not in self._due:
            return True
        witness = self._witnesses[step.name]
        reads = {*run.reads, *filter(None, unpack_paths(witness.reads))}
        if why := await self._objection(witness, run):
            self._actions.forget((await self._key(step, reads)).digest)
            self._refuse(step.name, why)
            return False
        if witness.runs_due == 1:
            key = await self._offer(step, witness.effects, reads)
            self._actions.allow_export([key.digest] if witness.is_exportable else [])
        witness.runs_due -= 1
        witness.awaits_last_pass = bool(witness.runs_due)
        witness.reads = pack_paths(reads if witness.runs_due else ())
        self._due.remove(step.name)
        return True

    def failed(self, name: str, label: str) -> bool:
        if name not in self._due:
            return False
        self._refuse(name, Unshared.FAILED)
        return True

    async def _objection(self, witness: Witness, run: Ran) -> str:
        if run.unshared:
            return run.unshared
        if any(child.unshared for child in map(self._witnesses.get, run.children) if child):
            return Unshared.CHILD
        path = await in_thread(
            difference, self._root.workspace.blobs, witness.effects, run.effects, run.given
        )
        return path and f"`{path.removeprefix('src/')}` came out differently when it was run again"

    def _refuse(self, name: str, why: str) -> None:
        self._witnesses[name].refuse(why)
        self._note_reason(name, why)
        self._due.remove(name)
