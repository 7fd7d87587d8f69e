"""A worker's calls to the coordinator."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import grpc

from orchestrator.store.blobs import BlobStore
from orchestrator.wire import transfer
from orchestrator.wire.channel import connect
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.jobs import FileState, Job, JobResult, JournalPosition
from orchestrator.wire.messages import Worker
from orchestrator.wire.v1 import orch_pb2, orch_pb2_grpc, work_pb2, work_pb2_grpc


class Uplink:
    def __init__(self, address: str, blobs: BlobStore) -> None:
        channel = connect(address)
        self._work = work_pb2_grpc.WorkStub(channel)
        self._remote_blobs = orch_pb2_grpc.BlobsStub(channel)
        self._blobs = blobs

    def attend(self, worker: Worker) -> Iterator[str]:
        """The ids of jobs to abort, for as long as the coordinator counts this worker in."""
        return (job.id for job in self._work.Attend(encode(worker, orch_pb2.Worker), wait_for_ready=True))

    def claim(self, id: str) -> Job | None:
        try:
            return decode(self._work.Claim(work_pb2.JobName(id=id)), Job)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.NOT_FOUND:
                return None
            raise

    def follow(self, at: JournalPosition) -> tuple[JournalPosition, list[FileState]]:
        pages = list(self._work.Follow(encode(at, work_pb2.JournalPosition)))
        return decode(pages[-1].reaches, JournalPosition), [
            decode(file, FileState) for page in pages for file in page.files
        ]

    def fetch(self, digests: Sequence[str]) -> None:
        transfer.download(
            self._remote_blobs, self._blobs.find_missing(digests), self._blobs.incoming, self._blobs.keep
        )

    def send(self, files: dict[str, Path]) -> None:
        transfer.upload(self._remote_blobs, files.items())

    def report(self, result: JobResult) -> None:
        self._work.Report(encode(result, work_pb2.JobResult))
