"""The embedded cluster's main process: the coordinator, which also keeps Redis and a worker running."""

import asyncio
import json
import os
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock

from orchestrator import logs
from orchestrator.errors import ClusterError, OrchError
from orchestrator.host import heartbeat, resources
from orchestrator.host.children import Child, default_cache_size, start_broker, start_cache
from orchestrator.host.socket_folder import socket_folder
from orchestrator.launch import sandboxes
from orchestrator.launch.embedded.home import Home, Record
from orchestrator.launch.embedded.launcher import RETIRE
from orchestrator.launch.embedded.options import Options
from orchestrator.wire.jobs import PROTOCOL, WorkerSettings
from orchestrator.wire.messages import Worker

_WORKER = "local"
_TICK_SECONDS = 0.5
_RETIRE_SECONDS = 1  # lets the client of the last build fetch its artifacts
_WORKER_DISK = 20 << 30


async def _serve(
    home: Home, options: Options, identity: str, programs: dict[str, str], stack: ExitStack
) -> None:
    stopped, retired = asyncio.Event(), asyncio.Event()
    for number, event in ((signal.SIGTERM, stopped), (signal.SIGINT, stopped), (RETIRE, retired)):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    sockets = stack.enter_context(socket_folder(home.cluster))
    broker = start_broker(programs["redis-server"], sockets / "broker", home.cluster / "broker")
    stack.callback(broker.stop)
    servers, cap = [broker], options.caps.sccache
    if not options.cache:
        cap = cap or default_cache_size()
        servers.append(start_cache(programs["redis-server"], sockets / "cache", home.cluster / "cache", cap))
        stack.callback(servers[-1].stop)
    sandbox, notice = sandboxes.choose(home.hidden, programs.get("bwrap", ""), home.cluster)
    sandbox = sandboxes.with_root(sandbox, home, home.cluster)
    sandbox = replace(sandbox, hardware=resources.hardware()).with_tracer(programs["strace"], home.cluster)
    notice = " ".join(filter(None, (notice, options.warning)))
    record = Record(str(sockets / "coordinator"), identity, sys.executable, sandbox.has_overlays)
    devices = resources.devices()
    described = Worker(
        name=_WORKER,
        slots=options.slots,
        cuda=True,  # Each submit names its own toolkit.
        gpus=tuple(name for name, _ in devices),
        memory=options.memory,
        architectures=tuple(sorted({architecture for _, architecture in devices})),
        installs_cuda=True,
        protocol=PROTOCOL,
        sandbox=sandbox.has_overlays,
    )
    settings = WorkerSettings(
        described,
        str(home.cluster / "worker"),
        record.address,
        programs["sccache"],
        sandbox.tracer.program,
        programs["bwrap"] if sandbox.has_overlays else "",
        sandbox.hidden,
        _WORKER_DISK,
        str(broker.socket),
        "" if options.cache else str(servers[-1].socket),
    )
    for server in servers:
        server.await_ready()
    argv = [sys.executable, "-P", "-m", "workers", json.dumps(asdict(settings))]
    worker = Child("worker", argv, Path(settings.folder))
    stack.callback(worker.stop)

    from orchestrator.coordinator.builds import SUBMIT_AGAIN  # These load while the worker does.
    from orchestrator.coordinator.sccache_store import SccacheStore
    from orchestrator.coordinator.server import Coordinator, Settings

    folder = home.cluster / "coordinator"
    cache = SccacheStore(options.cache or servers[-1].url, cap, sockets / "gateway", options.sccache)
    common = (folder, record.address, broker.url, cache, options.caps, options.slots, sandbox)
    coordinator = Coordinator(
        Settings(
            *common,
            notice,
            _WORKER,
            metrics=options.metrics,
            memory=options.memory,
            second_run_after=options.second_run_after,
        )
    )
    await coordinator.start()
    home.publish(record)
    # With its record or its socket deleted, no client can reach it any more.
    while not stopped.is_set() and home.record() == record and os.path.exists(record.socket):
        patience = _RETIRE_SECONDS if retired.is_set() else options.idle_seconds
        if not coordinator.busy and coordinator.idle_seconds() >= patience:
            break
        heartbeat.beat(home.cluster)
        for child in (*servers, worker):
            child.revive()
        with suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), _TICK_SECONDS)
    heartbeat.end(home.cluster)
    if home.record() == record:
        home.withdraw()
    await coordinator.stop(ClusterError("the embedded cluster was stopped", SUBMIT_AGAIN))


def main(folder: str, identity: str, programs: dict[str, str]) -> None:
    """The settings come from the environment: a command line would show the cache's password."""
    logs.start("coordinator", "warning")  # Nothing rotates this log.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(programs["git"]), *os.get_exec_path()])
    home = Home(folder)
    resources.raise_open_files()
    try:
        with FileLock(home.running_lock, timeout=5), ExitStack() as stack:
            asyncio.run(_serve(home, Options.from_environment(), identity, programs, stack))
    except OrchError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
