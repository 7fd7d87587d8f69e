"""A worker's process: a Celery app with one task. Its one argument is its settings, as JSON."""

import contextlib
import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import grpc
from celery import Celery
from celery.worker.consumer import Consumer
from filelock import FileLock, Timeout
from kombu import Connection

from orchestrator import logs
from orchestrator.errors import OrchError, UsageError
from orchestrator.host import heartbeat
from orchestrator.host.socket_folder import socket_folder
from orchestrator.sandbox.bubblewrap import Bubblewrap
from orchestrator.sandbox.landlock import Landlocked
from orchestrator.sandbox.sandbox import NoSandbox, Sandbox
from orchestrator.sandbox.tracer import Tracer
from orchestrator.wire import tokens
from orchestrator.wire.batches import BATCH
from orchestrator.wire.broker import TASK, configure_celery, queue_of
from orchestrator.wire.channel import connect
from orchestrator.wire.jobs import WorkerSettings
from orchestrator.wire.trust import UnreachableError
from workers.breaker import Breaker
from workers.cache_front import CacheFront
from workers.coordinator_client import CoordinatorClient
from workers.jobs import Jobs
from workers.membership import Membership
from workers.probes import Probes
from workers.sccache import Sccache
from workers.tunnel import open_tunnel

_CLEAN_UP_SECONDS = 5
_log = logging.getLogger("workers")


def _reach(address: str) -> grpc.Channel:
    """Workers may well start before their coordinator."""
    told = False
    while True:
        try:
            return connect(address, tokens.from_environment())
        except UnreachableError as error:
            if not told:
                _log.warning("%s: trying until it answers", error.cause)
            told = True
            time.sleep(1)


class _Consumer(Consumer):
    def ensure_connected(self, conn: Connection) -> Connection:
        """Celery would back off for up to 30 s between tries, while jobs wait."""
        return conn.ensure_connection(interval_start=1, interval_step=1, interval_max=0)


def _consume(settings: WorkerSettings, broker: str, perform: Callable[[str], None]) -> None:
    app = configure_celery(Celery("orch"), f"redis+socket://{broker}")
    # For each slot or device: one job staged, one running, one cleaning up. Quick ones come in batches.
    threads = ThreadPoolExecutor((settings.worker.slots + len(settings.worker.gpus)) * 3 + BATCH)

    @app.task(name=TASK)
    def start(*ids: str) -> None:
        for id in ids:
            threads.submit(perform, id).add_done_callback(Future.result)  # That logs an error.

    app.WorkController(
        hostname=settings.worker.name,
        queues=[queue_of(settings.worker.name)],
        pool_cls="solo",
        consumer_cls=_Consumer,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def _sandbox(settings: WorkerSettings, sockets: Path) -> Sandbox:
    hidden, tracer = (*settings.hidden, str(sockets)), Tracer(settings.strace)
    if settings.bwrap:
        return Bubblewrap(hidden, tracer, program=settings.bwrap).tuned(Path(settings.folder))
    return (
        Landlocked(hidden, tracer, secrets=settings.hidden)
        if settings.landlock
        else NoSandbox(hidden, tracer)
    )


def _work(settings: WorkerSettings, stack: contextlib.ExitStack) -> None:
    Path(settings.folder).mkdir(0o700, parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(Path(settings.folder, "lock"), timeout=2))
    except Timeout:
        raise UsageError(
            f"a worker named {settings.worker.name} already runs here", "Give this one a --name."
        ) from None
    coordinator = CoordinatorClient(_reach(settings.coordinator))
    parent = os.path.dirname(settings.broker_socket) or "/tmp"  # An embedded cluster removes its own folder.
    sockets = stack.enter_context(socket_folder(Path(settings.folder), parent))

    def tunnel_to(name: str) -> str:
        open_tunnel(sockets / name, partial(coordinator.tunnel, name))
        return str(sockets / name)

    broker = settings.broker_socket or tunnel_to("broker")
    front = CacheFront(sockets / "front", Breaker(Path(settings.cache_socket or tunnel_to("cache"))))
    program = Path(settings.sccache)
    sccache = Sccache(program, front, Probes(Path(settings.folder, "probes"), program))
    jobs = Jobs(settings, coordinator, _sandbox(settings, sockets), sccache)
    stack.callback(jobs.close)
    membership = Membership(
        replace(settings.worker, version=version("orch")), coordinator, jobs, Path(settings.folder)
    )
    stack.callback(heartbeat.end, Path(settings.folder))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: threading.Thread(target=membership.drain, daemon=True).start())
    consumer = threading.Thread(target=_consume, args=(settings, broker, jobs.perform), daemon=True)
    consumer.start()
    for duty in (membership.attend, membership.renew):
        threading.Thread(target=duty, daemon=True).start()
    while not membership.ended.wait(0.5) and consumer.is_alive():
        jobs.rest()
    jobs.registry.stop_all()
    deadline = time.monotonic() + _CLEAN_UP_SECONDS
    while jobs.registry.started() and time.monotonic() < deadline:
        time.sleep(0.05)
    if membership.refusal or not consumer.is_alive():
        raise membership.refusal or OrchError("Celery stopped", "Start the worker again.")


def main(settings: WorkerSettings) -> int:
    logs.start("worker")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
            _work(settings, stack)
    except OrchError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        return error.exit_status
    return 0


if __name__ == "__main__":
    os._exit(main(WorkerSettings.from_plain(json.loads(sys.argv[1]))))  # Celery's threads never end.
