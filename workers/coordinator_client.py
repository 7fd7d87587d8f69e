"""A worker's calls to the coordinator."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import grpc

from orchestrator.store.blobs import BlobStore
from orchestrator.wire import transfer
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.jobs import Figures, FileState, JobResult, JournalPosition, Order
from orchestrator.wire.messages import Worker
from orchestrator.wire.v1 import orch_pb2, orch_pb2_grpc, work_pb2, work_pb2_grpc

_RENEW_SECONDS = 5
_ENCLOSED_BYTES, _ENCLOSED_FILES = 512 << 10, 16

Enclosure = orch_pb2.BlobBatch | None


class CoordinatorClient:
    def __init__(self, channel: grpc.Channel) -> None:
        self._work = work_pb2_grpc.WorkStub(channel)
        self._remote_blobs = orch_pb2_grpc.BlobsStub(channel)

    def attend(self, worker: Worker) -> Iterator[Order]:
        """An empty one once the worker is in, and then more for as long as it stays in."""
        batches = self._work.Attend(encode(worker, orch_pb2.Worker), wait_for_ready=True)
        return (decode(order, Order) for batch in batches for order in batch.orders)

    def renew(self, worker: str, jobs: Sequence[str], figures: Figures) -> float:
        """The lease's length in seconds."""
        renewal = work_pb2.Renewal(worker=worker, jobs=jobs, figures=encode(figures, work_pb2.Figures))
        return self._work.Renew(renewal, timeout=_RENEW_SECONDS).seconds

    def drain(self, worker: Worker) -> None:
        self._work.Drain(encode(worker, orch_pb2.Worker), timeout=10)

    def tunnel(self, service: str, sent: Iterator[bytes]) -> Iterator[bytes]:
        messages = chain([work_pb2.Bytes(service=service)], (work_pb2.Bytes(data=data) for data in sent))
        return (message.data for message in self._work.Tunnel(messages, wait_for_ready=True))

    def follow(self, at: JournalPosition) -> tuple[JournalPosition, list[FileState]]:
        pages = list(self._work.Follow(encode(at, work_pb2.JournalPosition)))
        return decode(pages[-1].reaches, JournalPosition), [
            decode(file, FileState) for page in pages for file in page.files
        ]

    def fetch(self, blobs: BlobStore, digests: Sequence[str]) -> None:
        transfer.download(self._remote_blobs, digests, blobs.incoming, blobs.keep)

    def send(self, files: dict[str, Path]) -> Enclosure:
        """Small files are only packed, to go with the report: a call of their own would cost more."""
        if (
            sum(file.stat().st_size for file in files.values()) <= _ENCLOSED_BYTES
            and len(files) <= _ENCLOSED_FILES
        ):
            return next(transfer.pack(files.items()), None)
        transfer.upload(self._remote_blobs, files.items())
        return None

    def report(self, reports: Iterable[tuple[JobResult, Enclosure]]) -> None:
        batch = work_pb2.JobResults()
        for result, enclosure in reports:
            batch.results.append(encode(result, work_pb2.JobResult))
            if enclosure:
                batch.results[-1].enclosed.CopyFrom(enclosure)
        self._work.Report(batch)
