"""Puts a coordinator together and serves it."""

import asyncio
import gc
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from orchestrator.config.caps import Caps
from orchestrator.coordinator import exporter
from orchestrator.coordinator.authenticator import Authenticator
from orchestrator.coordinator.builds import Builds
from orchestrator.coordinator.calls import Calls
from orchestrator.coordinator.collector import Collector
from orchestrator.coordinator.dispatcher import Dispatcher
from orchestrator.coordinator.fleet import Fleet
from orchestrator.coordinator.gauges import ClusterGauges
from orchestrator.coordinator.redis_link import RedisLink
from orchestrator.coordinator.sccache_store import SccacheStore
from orchestrator.coordinator.services import BlobsService, BuildsService, WorkService
from orchestrator.coordinator.token_service import TokensService
from orchestrator.coordinator.token_store import TokenStore
from orchestrator.errors import ClusterError
from orchestrator.host import resources
from orchestrator.observe.metrics import Metrics
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.schedule.protocol import Need, Place, PlaceJoined
from orchestrator.wire.channel import is_local, server_options
from orchestrator.wire.v1 import orch_pb2_grpc, work_pb2_grpc

_OBJECTS_PER_COLLECTION = 100_000  # A build makes many lasting objects, and few cycles.
_PLACE = "<coordinator>"
_SERVICES = ("orch.v1.Builds", "orch.v1.Blobs", "orch.v1.Tokens", "orch.v1.Work")
_SPARE_THREADS = (
    4096  # Each starts on demand. A command that waits for a nested build has a thread and no slot.
)


@dataclass(frozen=True)
class Settings:
    folder: Path
    address: str
    broker: str
    cache: SccacheStore
    caps: Caps
    slots: int
    sandbox: Sandbox
    notice: str = ""
    shares_slots_with: str = ""  # a worker on the same machine
    secrets: Mapping[str, str] = field(default_factory=dict)  # by role
    pin: str = ""  # of its self-made certificate
    tls: grpc.ServerCredentials | None = None
    worker_wait: float = 60
    lease: float = 60
    second_run_after: float = 0  # seconds
    metrics: str = ""  # the address to serve them on
    memory: int = field(default_factory=resources.memory)


class Coordinator:
    """Create it on the event loop that will run it."""

    def __init__(self, settings: Settings) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(settings.slots + _SPARE_THREADS))
        self._settings = settings
        links = self._links = [RedisLink("broker", settings.broker), settings.cache.link]
        metrics = Metrics()
        dispatcher = Dispatcher(self._worker_wait, metrics)
        dispatcher.send(
            PlaceJoined(
                Place(
                    _PLACE,
                    _PLACE,
                    settings.slots,
                    frozenset([Need.COORDINATOR, Need.ANYWHERE]),
                    memory=settings.memory,
                )
            )
        )
        hosts = {settings.shares_slots_with: _PLACE} if settings.shares_slots_with else {}
        fleet = self._fleet = Fleet(links[0].url, dispatcher, hosts, settings.lease, metrics)
        builds = self._builds = Builds(
            settings.folder,
            settings.sandbox,
            settings.notice,
            dispatcher,
            fleet,
            metrics,
            not hosts,
            settings.cache.is_on,
            settings.second_run_after,
        )
        store = None if is_local(settings.address) else TokenStore(settings.folder, settings.pin)
        authenticator = Authenticator(settings.secrets, store) if store else None
        # A worker's calls do not keep a cluster from being idle.
        self._calls, of_workers = Calls(authenticator), Calls(authenticator)
        collector = self._collector = Collector(builds, settings.cache, settings.caps, self._calls.oldest)
        if settings.metrics:
            collector.is_watched = True
            metrics.registry.register(ClusterGauges(builds, dispatcher, fleet, collector))
            exporter.serve(settings.metrics, metrics.registry, fleet)
        self._health = health.aio.HealthServicer()
        server = self._server = grpc.aio.server(
            options=server_options(settings.lease), interceptors=[authenticator] if authenticator else []
        )
        service = BuildsService(builds, fleet, self._calls, links[0], settings.cache, collector)
        orch_pb2_grpc.add_BuildsServicer_to_server(service, server)
        orch_pb2_grpc.add_BlobsServicer_to_server(BlobsService(builds, self._calls), server)
        work_pb2_grpc.add_WorkServicer_to_server(WorkService(builds, fleet, links, of_workers), server)
        orch_pb2_grpc.add_TokensServicer_to_server(TokensService(store, [self._calls, of_workers]), server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(
            [*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
        try:
            address, tls = settings.address, settings.tls
            self.port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
        except RuntimeError:
            raise ClusterError(
                f"cannot listen on {settings.address}: it is in use, or not this machine's",
                "Give --listen another port or address.",
            ) from None

    @property
    def busy(self) -> bool:
        return self._builds.busy

    def idle_seconds(self) -> float:
        """Since a client's last call."""
        return self._calls.idle_seconds()

    async def start(self) -> None:
        await self._links[0].await_start()  # A build can do without the cache, but not without the broker.
        for service in _SERVICES:
            await self._health.set(service, health_pb2.HealthCheckResponse.SERVING)
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        self._builds.resume()
        self._collecting = asyncio.create_task(self._collector.run())
        await self._server.start()

    async def stop(self, reason: ClusterError | None) -> None:
        """Builds that still run fail with `reason`. With none, they go on after the next start."""
        self._collecting.cancel()
        await self._health.enter_graceful_shutdown()
        await self._builds.stop(reason)
        self._fleet.dismiss()
        stopping = asyncio.ensure_future(self._server.stop(grace=0.4))  # time for watchers to hear of it
        while not stopping.done():
            await asyncio.wait([stopping], timeout=0.02)
            for link in self._links:
                link.close_tunnels()
        await self._builds.stop(reason)
        await asyncio.wait([self._collecting])
        # A call's task may outlast gRPC's stop, and would log an error if the loop's end cancelled it.
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=0.2)
        self._builds.close()

    def _worker_wait(self) -> float:
        """Once an embedded cluster's worker has joined, no other will."""
        is_complete = self._settings.shares_slots_with and self._fleet.workers()
        return 1 if is_complete else self._settings.worker_wait
