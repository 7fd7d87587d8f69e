"""One compile that a command has asked for: from a cache, or else from a worker."""

import asyncio
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from orchestrator.action.key import Key
from orchestrator.action.model import Changed, Result, Status
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.refusals import Refusals
from orchestrator.engine.set_aside import drop, set_aside
from orchestrator.errors import OrchError
from orchestrator.executors.executor import RunOptions
from orchestrator.rules.estimates import OTHER_SECONDS
from orchestrator.rules.plan import Plan
from orchestrator.sandbox import symptoms
from orchestrator.schedule.protocol import Done, Failed, Node, Outcome, Start, Verdict
from orchestrator.wire.messages import Attempt


class NoWorkerError(OrchError):
    """None can take the compile, so its caller must."""


@dataclass
class OneStep:
    """A graph of one step, whose end only the command that asked for it cares about."""

    nodes: Sequence[Node] = field(default=(Node(seconds=OTHER_SECONDS),), kw_only=True)
    wanted: Sequence[int] = field(default=(0,), kw_only=True)

    @property
    def pools(self) -> Mapping[str, int]:
        return MappingProxyType({})

    def duplicate(self, attempt: int, worker: str) -> None:
        """Only a worker's job has a second place."""

    def failed(self, step: int, final: bool) -> None:
        """The caller runs the compiler itself, and so learns why."""

    def forecast(self, seconds: float) -> None:
        """The caller's own estimate covers it."""

    def stranded(self, step: int, patience: float) -> OrchError:
        return NoWorkerError("no worker can take it")


@dataclass
class CalledCompile(OneStep):
    build: ManifestBuild
    plan: Plan
    refusals: Refusals
    made: tuple[Key, Result] | None = None
    has_error: bool = False  # in a line of the source
    _second_worker: asyncio.Future[str] | None = None

    async def settle(self, parent: int) -> tuple[Key, Result] | None:
        """None if the compile has failed, or no worker could do it. The result's files are in the store."""
        build, plan = self.build, self.plan
        command = build.keys.command(plan)
        async for hit in build.up_to_date.cached(plan, command):
            found = hit.result
            is_lost = build.engine.root.workspace.blobs.find_missing(
                each.content for each in found.outputs.values()
            )
            if is_lost or build.auditor.draws(
                plan, hit.key.digest, "the action cache", found.outputs, found.bare
            ):
                break
            build.explainer.hit(plan, hit.key, found.seconds)
            return hit.key, Result(
                output=found.printed, changed=Changed(returned=found.outputs), cache_hit=True
            )
        await build.explainer.missed(plan, command, build.auditor.suspects(plan))
        self.nodes = (Node(seconds=build.costing.last_seconds(plan) or OTHER_SECONDS),)
        await build.engine.run_graph(self, False, parent, beside_parent=True)
        return self.made

    async def check(self, step: int) -> Verdict:
        if not self._has_a_worker():
            return Failed()
        return replace(await self.build.run_of(self.plan), refusers=self.refusals.refusers(self.plan))

    async def attempt(self, start: Start) -> Outcome:
        build, plan, recorder, began = self.build, self.plan, self.build.engine.recorder, time.monotonic()
        attempt = Attempt(str(start.attempt), plan.label, plan.stage, start.place, reserved=start.memory)
        self._second_worker = asyncio.get_running_loop().create_future()
        options = RunOptions(
            worker=start.place,
            slots=start.slots,
            memory=start.memory,
            afresh=build.engine.root.request.no_cache or build.auditor.suspects(plan),
            threads=build.costing.threads(plan, start.slots),
            second_worker=self._second_worker,
        )
        recorder.started(attempt)
        try:
            result = await build.engine.executor.run(plan, options)
        except BaseException:
            recorder.finished(replace(attempt, outcome="dropped", reason="stopped"))
            raise
        seconds = result.seconds or time.monotonic() - began
        attempt = replace(attempt, worker=result.worker or start.place, seconds=seconds, memory=result.peak)
        self.refusals.take(plan, attempt, result)
        if result.succeeded:
            return await self._succeed(attempt, result)
        if result.status is Status.FAILED:
            build.auditor.failed(plan)
            self.has_error = symptoms.blames_source(result.output)
            recorder.finished(replace(attempt, outcome="dropped", reason="it failed, so its caller runs it"))
            return Failed(final=True)
        outcome = set_aside(build, plan, attempt, result)
        return outcome if self._has_a_worker() else Failed(final=True)

    def duplicate(self, attempt: int, worker: str) -> None:
        if self._second_worker and not self._second_worker.done():
            self._second_worker.set_result(worker)

    def stranded(self, step: int, patience: float) -> OrchError:
        return NoWorkerError(self.refusals.explain(self.plan, patience).cause)

    def _has_a_worker(self) -> bool:
        """With none at all, one may be about to join."""
        fleet, refusers = self.build.engine.fleet, self.refusals.refusers(self.plan)
        able = (place for place in fleet.places() if self.plan.need in place.serves)
        return any(place.name not in refusers for place in able) or not fleet.workers()

    async def _succeed(self, attempt: Attempt, result: Result) -> Outcome:
        build, plan, recorder = self.build, self.plan, self.build.engine.recorder
        actions, outputs = build.engine.caches.actions, result.changed.returned
        key = await build.keys.prepared_key(plan, build.keys.reads_of(plan, result))
        since = build.engine.root.workspace.index.changes_after(result.ended_at)
        if build.keys.is_affected(plan, key, result.changed_meanwhile.union(since).difference(outputs)):
            return drop(recorder, attempt, "a file that it read changed meanwhile")
        if build.auditor.wants_again(plan, key.digest, result, outputs):
            return drop(recorder, attempt, "the audit builds it again")
        result = replace(result, volatile=build.up_to_date.volatile(plan, result, key))
        seconds = max(attempt.seconds, build.explainer.usual_seconds(plan) if result.cache_hit else 0)
        actions.put_read_set(key.reads)
        actions.put_run(key.digest, recorder.step_id(plan.name), key.as_run(recorder.mask, seconds))
        if not result.changed.appended:
            build.up_to_date.offer(plan, result, key, outputs, seconds)
            self.made = key, result
        with suppress(sqlite3.OperationalError):  # On a full disk, the caller will fail.
            actions.commit()
        build.account_for(plan, attempt.seconds, result)
        recorder.finished(replace(attempt, outcome="cached" if result.cache_hit else "ran"))
        return Done(attempt.seconds, 0 if result.cache_hit else max(1, result.peak))
