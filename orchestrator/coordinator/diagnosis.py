"""The coordinator's share of `orch doctor`."""

import asyncio
from collections.abc import Sequence
from functools import partial

from orchestrator.coordinator.redis_link import RedisLink
from orchestrator.coordinator.sccache_store import SccacheStore
from orchestrator.errors import ClusterError
from orchestrator.host import checks
from orchestrator.wire.messages import Check, Worker

_JOIN = "Start one with the `orch worker` line that the coordinator printed."
_CUDA = "For CUDA builds, start a worker that has nvcc, or pin `toolchain` and leave out --no-cuda."
_MATCH = "Give it the coordinator's compiler and system headers, or pin `toolchain` in orch.toml."


async def diagnose(
    broker: RedisLink, cache: SccacheStore, workers: Sequence[Worker], networked: bool
) -> list[Check]:
    found = [Check("coordinator", "ok", "answers")]
    stores = (
        ("broker", "Redis", broker.check),
        ("cache", cache.kind, partial(asyncio.to_thread, cache.check)),
    )
    for name, kind, check in stores:
        try:
            await check()
            found.append(Check(name, "ok", f"its {kind} answers"))
        except ClusterError as error:
            remedy = error.remedy if networked or name == "cache" else "Run `orch stop`."
            found.append(Check(name, "failed", error.cause, remedy))
    if not cache.is_on:
        found.append(Check("sccache", "ok", "is turned off: only the action cache serves"))
    if networked:
        found += await asyncio.to_thread(checks.of_compilers, "coordinator's ")
    for worker in workers:
        name = f"worker {worker.name}"
        differing = [Check(name, "warning", text, _MATCH) for text in worker.differences]
        found += differing or [Check(name, "ok", "draining" if worker.draining else f"slots: {worker.slots}")]
    if workers and not any(worker.cuda and not worker.draining for worker in workers):
        found.append(Check("CUDA", "warning", "no worker takes CUDA compiles with its own toolkit", _CUDA))
    return found if workers else [*found, Check("workers", "failed", "there is none", _JOIN)]
