"""Keeps the coordinator's disk and sccache's store under their caps, while builds run.

Owners go before their blobs, and a folder leaves by a rename. So a crash leaves only garbage behind.
"""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.config.caps import Caps
from orchestrator.coordinator.builds import Builds
from orchestrator.coordinator.inventory import Inventory, Owner, tally
from orchestrator.coordinator.sccache_store import SccacheStore
from orchestrator.errors import ClusterError
from orchestrator.host import reserve
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.actions import Row
from orchestrator.store.folders import empty_folder
from orchestrator.wire.caches import Holding, Pruned, PruneRequest, Stored
from orchestrator.wire.messages import CacheUse

GRACE_SECONDS = 60  # between the calls of one upload, and between a build's end and its fetch
_ROUTINE_SECONDS = 3600
_MEASURE_SECONDS = 300
_GROWTH = 0.05  # of a cap
_DROPS_AT_ONCE = 500
_log = logging.getLogger(__name__)


class Collector:
    def __init__(
        self, builds: Builds, sccache: SccacheStore, caps: Caps, oldest_call: Callable[[], float]
    ) -> None:
        self._builds = builds
        self._sccache = sccache
        self._caps = caps
        self._oldest_call = oldest_call
        self._trash = builds.folder / "trash"
        self._marker = builds.folder / "collected"  # An embedded cluster may never live for an hour.
        self._lock = asyncio.Lock()
        self._started = time.time()
        self.is_watched = False  # by Prometheus, for which `sizes` is then kept up
        self.sizes: dict[str, int] = {}
        self.caps = {"disk": caps.disk, "sccache": sccache.cap}
        if not self._marker.exists():
            self._marker.touch()

    async def run(self) -> None:
        """Collects every hour and after much has been written.

        It spends at most a tenth of its time so, unless the disk may meanwhile have passed its cap.
        """
        blobs, again_at, measure_at, trimmed_at = self._builds.blobs, math.inf, 0.0, 0
        kept, rested_at = 0, 0.0
        async with self._lock:
            await in_thread(empty_folder, self._trash)
        await in_thread(reserve.keep, self._builds.folder)
        while True:
            await asyncio.sleep(1)
            began = time.time()
            try:
                written = blobs.stored + blobs.copied
                grown = written > _GROWTH * self._caps.disk
                if began < rested_at and not (grown and kept + written > self._caps.disk):
                    continue
                if grown or began > min(again_at, self._last_collection() + _ROUTINE_SECONDS):
                    blobs.stored = blobs.copied = trimmed_at = 0
                    kept = (await self.prune(PruneRequest())).kept
                    again_at = time.time() + GRACE_SECONDS if kept > self._caps.disk else math.inf
                    measure_at = 0
                elif blobs.stored - trimmed_at > _GROWTH * self._sccache.cap:
                    trimmed_at = blobs.stored
                    with contextlib.suppress(ClusterError):
                        await asyncio.to_thread(self._sccache.trim, self._sccache.cap)
                elif self.is_watched and began > measure_at:
                    await self.stats()
                    measure_at = began + _MEASURE_SECONDS
                rested_at = began + 10 * (time.time() - began)
            except Exception:
                _log.exception("a collection failed")
                await asyncio.sleep(GRACE_SECONDS)

    async def stats(self) -> Stored:
        async with self._lock:
            self._builds.actions.save()
            holdings = (await in_thread(Inventory, self._builds, ())).holdings()
        totals = self._builds.actions.totals()
        use = CacheUse(**{name: type(zero)(totals.get(name, 0)) for name, zero in vars(CacheUse()).items()})
        entries = None
        with contextlib.suppress(ClusterError):
            entries = await asyncio.to_thread(self._sccache.holding)
        self.sizes = {kind: each.bytes for kind, each in {**holdings, "sccache": entries}.items() if each}
        caps = (self._caps.disk, self._caps.keep_seconds, self._sccache.cap)
        return Stored(
            holdings,
            *caps,
            self._sccache.kind + ("" if self._sccache.is_on else ", but turned off"),
            use,
            entries,
        )

    async def prune(self, request: PruneRequest) -> Pruned:
        async with self._lock:
            reserve.release(self._builds.folder)
            self._marker.touch()
            removed, kept = await self._prune_disk(request)
            await in_thread(reserve.keep, self._builds.folder)
        try:
            removed["sccache"] = await asyncio.to_thread(
                self._sccache.trim, 0 if request.sccache else self._sccache.cap
            )
        except ClusterError as error:
            return Pruned(removed, kept, error.cause)
        return Pruned(removed, kept)

    async def _prune_disk(self, request: PruneRequest) -> tuple[dict[str, Holding], int]:
        builds, now = self._builds, time.time()
        horizon = max(self._started, min(self._oldest_call(), builds.oldest_active()) - GRACE_SECONDS)
        builds.sources.forget_trees()  # From here on, every submit asks for its blobs, which keeps them.
        builds.actions.save()
        inventory = await in_thread(Inventory, builds, builds.trees_in_use())
        cap = self._caps.disk if request.cap is None else request.cap
        keep = self._caps.keep_seconds if request.keep_seconds is None else request.keep_seconds
        victims = dict.fromkeys(await in_thread(inventory.victims, cap, now - keep, horizon), horizon)
        if request.actions:  # What explains a miss stays.
            actions = (owner for owner in inventory.owners if owner.kind == "actions" and owner.counts)
            victims.update(dict.fromkeys(actions, now))
        self._trash.mkdir(exist_ok=True)
        dropped: set[Owner] = set()
        for number, (owner, unless_used_since) in enumerate(victims.items(), 1):
            if self._drop(owner, unless_used_since):
                dropped.add(owner)
            if not number % _DROPS_AT_ONCE:
                await asyncio.sleep(0)
        blobs, read_sets = await in_thread(inventory.orphans, dropped)
        builds.actions.save()
        builds.actions.drop_read_sets(read_sets, horizon)
        swept = await in_thread(builds.blobs.sweep, blobs, horizon)
        if swept:
            builds.listings.clear()
        await in_thread(empty_folder, self._trash)
        removed = tally(dropped) | {
            "blobs": Holding(len(swept), sum(inventory.blobs[each] for each in swept))
        }
        before, gone = (
            sum(each.bytes for each in kinds.values()) for kinds in (inventory.holdings(), removed)
        )
        return removed, before - gone

    def _drop(self, owner: Owner, unless_used_since: float) -> bool:
        """It never waits, so no build can take up the owner between the check and the deed."""
        match owner.kind, owner.handle:
            case "actions", Row() as row:
                return self._builds.actions.drop(row, unless_used_since)
            case "builds", str(id):
                return self._builds.forget(id)
            case "workspaces", Path() as folder:
                return self._builds.workspaces.release(folder.name) and self._discard(folder, math.inf)
            case "sources", Path() as folder:
                return self._discard(folder, unless_used_since)
        return True

    def _discard(self, folder: Path, unless_used_since: float) -> bool:
        with contextlib.suppress(FileNotFoundError):
            if folder.stat().st_mtime < unless_used_since:
                folder.rename(self._trash / secrets.token_hex(8))
                return True
        return False

    def _last_collection(self) -> float:
        return self._marker.stat().st_mtime if self._marker.exists() else 0
