"""The gRPC services. Protobuf's types stop here."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import takewhile

import grpc

from orchestrator.coordinator import cache_transfer
from orchestrator.coordinator.builds import Builds, NotFoundError
from orchestrator.coordinator.calls import Call, Calls, NotYoursError
from orchestrator.coordinator.collector import Collector
from orchestrator.coordinator.diagnosis import diagnose
from orchestrator.coordinator.fleet import Fleet
from orchestrator.coordinator.redis_link import RedisLink
from orchestrator.coordinator.sccache_store import SccacheStore
from orchestrator.errors import DiskFullError, UsageError
from orchestrator.observe.accounts import explain
from orchestrator.observe.headers import costliest
from orchestrator.sandbox.threads import in_thread, paced
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.space import is_full
from orchestrator.wire import transfer
from orchestrator.wire.batches import BATCH
from orchestrator.wire.caches import ExportRequest, PruneRequest
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.jobs import Figures, JobResult, JournalPosition, Order
from orchestrator.wire.messages import Artifact, Build, BuildRequest, Worker
from orchestrator.wire.v1 import orch_pb2 as api
from orchestrator.wire.v1 import orch_pb2_grpc, work_pb2_grpc
from orchestrator.wire.v1 import work_pb2 as work

_PAGE = 4096
_MAX_LISTED = 1000


class BuildsService(orch_pb2_grpc.BuildsServicer):
    def __init__(
        self,
        builds: Builds,
        fleet: Fleet,
        calls: Calls,
        broker: RedisLink,
        sccache: SccacheStore,
        collector: Collector,
    ) -> None:
        self._builds = builds
        self._broker = broker
        self._sccache = sccache
        self._collector = collector
        self._fleet = fleet
        self._serving = calls.serving
        self._bearer = calls.bearer

    async def Submit(self, request: api.BuildRequest, context: Call) -> api.Build:
        async with self._serving(context, bad_blob=grpc.StatusCode.FAILED_PRECONDITION):
            asked = decode(request, BuildRequest)
            if name := self._bearer(context).name:  # Nobody can then name another's workspace.
                asked = replace(asked, user=name, client=f"{name} {asked.client}")
            return encode(await self._builds.submit(asked), api.Build)

    async def Watch(self, request: api.WatchRequest, context: Call) -> AsyncIterator[api.EventList]:
        async with self._serving(context):
            id, after = self._builds.get(request.id).id, min(request.after, 1 << 62)
            leave = self._builds.watch(id)
            context.add_done_callback(lambda _: leave())  # type: ignore[arg-type]  # a class in the stubs
            while True:
                news = self._builds.news(id)
                if page := self._builds.history.events(id, after):
                    yield api.EventList(events=map(api.Event.FromString, page))
                    after += len(page)
                elif unstored := self._builds.unstored(id, after):
                    for late in unstored:
                        yield api.EventList(events=[encode(late, api.Event)])
                    after += len(unstored)
                elif news and not request.past_only:
                    await news.wait()
                else:
                    return

    async def Get(self, request: api.BuildName, context: Call) -> api.Build:
        async with self._serving(context):
            return encode(self._builds.get(request.id), api.Build)

    async def List(self, request: api.ListRequest, context: Call) -> api.BuildList:
        async with self._serving(context):
            limit = min(request.limit or 20, _MAX_LISTED)
            builds = self._builds.history.latest(request.checkout, limit, request.owner)
            return api.BuildList(builds=[encode(self._builds.current(build), api.Build) for build in builds])

    async def Cancel(self, request: api.BuildName, context: Call) -> api.Build:
        async with self._serving(context):
            id = self._own(request.id, context).id
            await self._builds.cancel(id, self._bearer(context).name)
            return encode(self._builds.get(id), api.Build)

    async def Artifacts(self, request: api.BuildName, context: Call) -> AsyncIterator[api.ArtifactList]:
        async with self._serving(context):
            for page in _pages(self._builds.history.artifacts(self._builds.get(request.id).id)):
                yield page

    async def Files(self, request: api.FilesRequest, context: Call) -> AsyncIterator[api.ArtifactList]:
        async with self._serving(context):
            for page in _pages(
                await self._builds.workspace_access.files(self._own(request.id, context), request.globs)
            ):
                yield page

    async def Shell(self, request_iterator: AsyncIterator[api.ShellInput], context: Call) -> None:  # type: ignore[override]
        async with self._serving(context):
            inputs = aiter(request_iterator)
            first = await anext(inputs, api.ShellInput())
            build = self._own(first.id, context)
            words = (first.command, *first.variables, *first.variables.values())
            if any("\0" in word for word in words) or any("=" in name for name in first.variables):
                raise UsageError("a shell's command and variables cannot hold NUL, nor a name =")
            async with self._builds.workspace_access.for_shell(build, first.variables) as shell:
                if shell.build != build.id:
                    await context.write(
                        api.ShellOutput(note=f"The workspace is as build {shell.build} left it.")
                    )
                status = await shell.relay(first, inputs, context.write)
            await context.write(api.ShellOutput(status=status))

    async def Workers(self, request: api.Nothing, context: Call) -> api.WorkerList:
        async with self._serving(context):
            users = self._builds.users()
            listed = []
            for worker in self._fleet.workers():
                held = Counter(users.get(id, "") for id in self._fleet.builds_on(worker.name))
                listed.append(encode(replace(worker, users=dict(held)), api.Worker))
            return api.WorkerList(workers=listed)

    async def Import(self, request: api.ImportRequest, context: Call) -> api.Source:
        async with self._serving(context):
            return encode(
                await in_thread(self._builds.sources.fetch_commit, request.url, request.ref), api.Source
            )

    async def Diagnose(self, request: api.Nothing, context: Call) -> api.CheckList:
        async with self._serving(context):
            checks = await diagnose(
                self._broker, self._sccache, self._fleet.workers(), self._builds.networked
            )
            return api.CheckList(checks=[encode(check, api.Check) for check in checks])

    async def Explain(self, request: api.ExplainRequest, context: Call) -> api.Explanation:
        async with self._serving(context):
            lines = self._builds.accounts(self._builds.get(request.id).id)
            return encode(await in_thread(explain, lines, request.file), api.Explanation)

    async def Headers(self, request: api.BuildName, context: Call) -> api.HeaderList:
        async with self._serving(context):
            lines = self._builds.accounts(self._builds.get(request.id).id)

            def survey() -> list[api.Header]:
                with self._builds.actions.reader_of_sets() as reads:
                    found = costliest(lines, reads, self._builds.sandbox.root)
                    return [encode(header, api.Header) for header in found]

            return api.HeaderList(headers=await in_thread(survey))

    async def CacheStats(self, request: api.Nothing, context: Call) -> api.Stored:
        async with self._serving(context):
            return encode(await self._collector.stats(), api.Stored)

    async def Prune(self, request: api.PruneRequest, context: Call) -> api.Pruned:
        async with self._serving(context):
            if not request.keep_seconds >= 0:
                raise UsageError("the time to keep things must be 0 or more")
            return encode(await self._collector.prune(decode(request, PruneRequest)), api.Pruned)

    async def ExportCache(self, request: api.ExportRequest, context: Call) -> api.Exported:
        async with self._serving(context):
            return encode(
                await cache_transfer.export(self._builds, decode(request, ExportRequest)), api.Exported
            )

    async def ImportCache(self, request: api.CacheFile, context: Call) -> api.Imported:
        async with self._serving(context):
            imported = await cache_transfer.import_(self._builds, request.blob, self._collector.caps["disk"])
            return encode(imported, api.Imported)

    async def Drain(self, request: api.Worker, context: Call) -> api.Nothing:
        async with self._serving(context):
            if not (self._fleet.figures(request.name) and self._fleet.is_remote(request.name)):
                raise NotFoundError(
                    f"no worker named {request.name[:80]!r} has joined over the network",
                    "`orch workers` lists them.",
                )
            self._fleet.drain(request.name)
            return api.Nothing()

    def _own(self, id: str, call: Call) -> Build:
        build = self._builds.get(id)
        if not self._bearer(call).may_manage(build.user):
            whose = f"{build.user}'s" if build.user else "not yours"
            raise NotYoursError(f"build {build.id} is {whose}", "Ask its owner, or an admin.")
        return build


class BlobsService(orch_pb2_grpc.BlobsServicer):
    def __init__(self, builds: Builds, calls: Calls) -> None:
        self._blobs = builds.blobs
        self._moved = builds.metrics.moved
        self._history = builds.sources.history
        self._serving = calls.serving

    async def FindMissing(self, request: api.Digests, context: Call) -> api.Digests:
        async with self._serving(context, bad_blob=grpc.StatusCode.INVALID_ARGUMENT):
            return api.Digests(digests=await in_thread(self._blobs.find_missing, request.digests))

    async def Put(self, request_iterator: AsyncIterator[api.BlobBatch], context: Call) -> api.Nothing:
        async with self._serving(context, bad_blob=grpc.StatusCode.DATA_LOSS):
            with closing(transfer.Unpacker(self._blobs.incoming, self._blobs.keep)) as unpacker:
                async for batch in request_iterator:
                    self._moved("blobs", "received", len(batch.data))
                    await in_thread(unpacker.feed, batch)
            return api.Nothing()

    async def Get(self, request: api.Digests, context: Call) -> AsyncIterator[api.BlobBatch]:
        async with self._serving(context):
            batches = transfer.pack((digest, self._blobs.verified_path(digest)) for digest in request.digests)
            try:
                while batch := await in_thread(lambda: next(batches, None)):
                    self._moved("blobs", "sent", len(batch.data))
                    yield batch
            except BadBlobError:
                await in_thread(self._blobs.drop_damaged, request.digests)
                raise

    async def FindHistory(self, request: api.GitObjects, context: Call) -> api.GitObjects:
        async with self._serving(context):
            known = await in_thread(self._history.known, request.store, list(request.ids))
            return api.GitObjects(store=request.store, ids=known)


class WorkService(work_pb2_grpc.WorkServicer):
    def __init__(self, builds: Builds, fleet: Fleet, links: Sequence[RedisLink], calls: Calls) -> None:
        self._links = {link.name: link for link in links}
        self._workspaces = builds.workspaces.in_use
        self._blobs = builds.blobs
        self._moved = builds.metrics.moved
        self._fleet = fleet
        self._serving = calls.serving

    async def Attend(self, request: api.Worker, context: Call) -> AsyncIterator[work.Orders]:
        async with self._serving(context):
            with self._fleet.attending(decode(request, Worker)) as orders:
                batch: list[Order | None] = [Order()]
                while True:
                    if due := [encode(order, work.Order) for order in takewhile(bool, batch)]:
                        yield work.Orders(orders=due)
                    if None in batch:
                        return
                    batch = [await orders.get()]
                    batch += [orders.get_nowait() for _ in range(min(orders.qsize(), BATCH - 1))]

    async def Renew(self, request: work.Renewal, context: Call) -> work.Lease:
        self._fleet.renew(request.worker, set(request.jobs), decode(request.figures, Figures))
        return work.Lease(seconds=self._fleet.lease)

    async def Drain(self, request: api.Worker, context: Call) -> api.Nothing:
        self._fleet.drain(request.name)
        return api.Nothing()

    async def Tunnel(
        self, request_iterator: AsyncIterator[work.Bytes], context: Call
    ) -> AsyncIterator[work.Bytes]:
        async with self._serving(context):
            messages = aiter(request_iterator)
            first = await anext(messages, work.Bytes())
            if first.service not in self._links:
                raise UsageError("a tunnel leads to the broker or to the cache")

            async def received() -> AsyncIterator[bytes]:
                async for message in messages:
                    self._moved(first.service, "received", len(message.data))
                    yield message.data

            async for data in self._links[first.service].tunnel(received()):
                self._moved(first.service, "sent", len(data))
                yield work.Bytes(data=data)

    async def Follow(self, request: work.JournalPosition, context: Call) -> AsyncIterator[work.JournalPage]:
        # Only while jobs run is the index the loop's alone.
        if not self._fleet.has_jobs_in(request.workspace, request.worker):
            await context.abort(grpc.StatusCode.NOT_FOUND, "the workspace has no job")
        workspace = self._workspaces[request.workspace.partition("/")[0]]
        supply = workspace.branches.get(request.workspace, workspace).supply_of(request.worker)
        supply.catch_up()
        reaches = encode(
            JournalPosition(request.workspace, supply.epoch, supply.position, request.worker),
            work.JournalPosition,
        )
        # One state is taken at once. It is encoded a page at a time, while the build goes on.
        page = work.JournalPage(reaches=reaches)
        async for file in paced(
            supply.changes_after(request.position if request.epoch == supply.epoch else 0)
        ):
            page.files.add(**vars(file))
            if len(page.files) == _PAGE:
                yield page
                page = work.JournalPage(reaches=reaches)
        yield page

    async def Report(self, request: work.JobResults, context: Call) -> api.Nothing:
        for result in request.results:
            self._take(result)
        return api.Nothing()

    def _take(self, request: work.JobResult) -> None:
        result = decode(request, JobResult)
        if request.HasField("enclosed"):
            self._moved("blobs", "received", len(request.enclosed.data))
            try:
                with closing(transfer.Unpacker(self._blobs.incoming, self._blobs.keep)) as unpacker:
                    unpacker.feed(request.enclosed)
            except (BadBlobError, OSError) as error:
                fault = DiskFullError.CAUSE if is_full(error) else str(error).partition("\n")[0]
                result = JobResult(result.id, fault=fault)
        self._fleet.report(result)


def _pages(artifacts: Sequence[Artifact]) -> Iterator[api.ArtifactList]:
    for start in range(0, len(artifacts), _PAGE):
        yield api.ArtifactList(
            artifacts=[encode(item, api.Artifact) for item in artifacts[start : start + _PAGE]]
        )
