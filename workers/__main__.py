"""A worker's process: a Celery app with one task. It reads its settings, as JSON, from its one argument."""

import json
import logging
import sys
import threading
import time
from pathlib import Path

import grpc
from celery import Celery

from orchestrator.execute.sandbox import Sandbox
from orchestrator.wire.broker import TASK, configure_celery, queue_of
from orchestrator.wire.jobs import WorkerSettings
from orchestrator.wire.messages import Worker
from workers import host
from workers.jobs import Jobs
from workers.sccache import Sccache

_log = logging.getLogger("workers")


def _attend(jobs: Jobs, settings: WorkerSettings) -> None:
    worker = Worker(settings.name, settings.slots, settings.cuda, host.gpus())
    while True:
        try:
            for id in jobs.uplink.attend(worker):
                jobs.abort(id)
        except grpc.RpcError as error:
            _log.warning("lost the coordinator: %s", error.details())
        jobs.abort_all()  # The coordinator has given them up.
        time.sleep(0.5)


def main(settings: WorkerSettings) -> None:
    logging.basicConfig(
        level=logging.WARNING, format="%(asctime)s worker %(levelname)s %(name)s: %(message)s"
    )
    sccache = Sccache(Path(settings.sccache), Path(settings.cache_socket))
    jobs = Jobs(
        Path(settings.folder), settings.coordinator, Sandbox(settings.bwrap, settings.hidden), sccache
    )
    app = configure_celery(Celery("orch"), settings.broker)

    @app.task(name=TASK)
    def perform(id: str) -> None:
        jobs.perform(id)

    threading.Thread(target=_attend, args=(jobs, settings), daemon=True).start()
    app.WorkController(
        hostname=settings.name,
        queues=[queue_of(settings.name)],
        pool_cls="threads",
        concurrency=settings.slots * 2,  # A slot's next job arrives while its last one cleans up.
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


if __name__ == "__main__":
    main(WorkerSettings(**json.loads(sys.argv[1])))
