"""The coordinator's gRPC API, with plain values and Orch's errors."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import grpc

from orchestrator.errors import ClusterError, OrchError, UsageError
from orchestrator.store.blobs import BadBlobError
from orchestrator.wire import tokens, transfer
from orchestrator.wire.caches import Explanation, Pruned, PruneRequest, Stored
from orchestrator.wire.channel import connect, is_local
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.messages import Artifact, Build, BuildRequest, Check, Event, Source, Worker
from orchestrator.wire.v1 import orch_pb2 as proto
from orchestrator.wire.v1 import orch_pb2_grpc

_ANSWER_SECONDS = 10
_RECONNECT_SECONDS = 30
_LOCAL_RECONNECT_SECONDS = 3  # enough for a client that was suspended
_Code = grpc.StatusCode


class StaleUploadError(ClusterError):
    """A file changed while it was sent, or a blob is not there. Sending again mends both."""

    reason = BadBlobError.reason


class Api:
    def __init__(self, address: str, remedy: str = "", token: str = "") -> None:
        """`remedy` says what to do when the coordinator does not answer. `token` defaults to ORCH_TOKEN."""
        self._address = address
        self._remedy = remedy or "Check the address. Without one, Orch uses its embedded cluster."
        channel = connect(address, "" if is_local(address) else token or tokens.from_environment())
        self._builds = orch_pb2_grpc.BuildsStub(channel)
        self._blobs = orch_pb2_grpc.BlobsStub(channel)

    def submit(self, request: BuildRequest) -> Build:
        with self._calling():
            return decode(self._builds.Submit(encode(request, proto.BuildRequest)), Build)

    def events(self, id: str, past_only: bool = False) -> Iterator[Event]:
        """All of a build's events, each once, even across a broken connection."""
        after, give_up_at = 0, 0.0
        patience = _LOCAL_RECONNECT_SECONDS if is_local(self._address) else _RECONNECT_SECONDS
        with self._calling():
            while True:
                try:
                    for event in self._builds.Watch(
                        proto.WatchRequest(id=id, after=after, past_only=past_only)
                    ):
                        after, give_up_at = event.number, 0
                        yield decode(event, Event)
                    return
                except grpc.RpcError as error:
                    give_up_at = give_up_at or time.monotonic() + patience
                    if error.code() is not _Code.UNAVAILABLE or time.monotonic() > give_up_at:
                        raise
                    time.sleep(0.2)

    def get(self, id: str) -> Build:
        with self._calling():
            return decode(self._builds.Get(proto.BuildName(id=id), timeout=_ANSWER_SECONDS), Build)

    def builds(self, checkout: str = "", limit: int = 20) -> list[Build]:
        with self._calling():
            listed = self._builds.List(
                proto.ListRequest(checkout=checkout, limit=limit), timeout=_ANSWER_SECONDS
            )
            return [decode(build, Build) for build in listed.builds]

    def cancel(self, id: str) -> Build:
        with self._calling():
            return decode(self._builds.Cancel(proto.BuildName(id=id)), Build)

    def artifacts(self, id: str) -> list[Artifact]:
        with self._calling():
            pages = self._builds.Artifacts(proto.BuildName(id=id))
            return [decode(artifact, Artifact) for page in pages for artifact in page.artifacts]

    def workers(self) -> list[Worker]:
        with self._calling():
            listed = self._builds.Workers(proto.Nothing(), timeout=_ANSWER_SECONDS)
            return [decode(worker, Worker) for worker in listed.workers]

    def diagnose(self) -> list[Check]:
        with self._calling():
            return [
                decode(check, Check) for check in self._builds.Diagnose(proto.Nothing(), timeout=200).checks
            ]

    def explain(self, id: str, file: str = "") -> Explanation:
        with self._calling():
            return decode(self._builds.Explain(proto.ExplainRequest(id=id, file=file)), Explanation)

    def cache_stats(self) -> Stored:
        with self._calling():
            return decode(self._builds.CacheStats(proto.Nothing()), Stored)

    def prune(self, request: PruneRequest) -> Pruned:
        with self._calling():
            return decode(self._builds.Prune(encode(request, proto.PruneRequest)), Pruned)

    def import_commit(self, url: str, ref: str) -> Source:
        with self._calling():
            return decode(self._builds.Import(proto.ImportRequest(url=url, ref=ref)), Source)

    def find_missing(self, digests: Sequence[str]) -> list[str]:
        with self._calling():
            return transfer.find_missing(self._blobs, digests)

    def find_history(self, store: str, ids: Sequence[str]) -> list[str]:
        with self._calling():
            return list(self._blobs.FindHistory(proto.GitObjects(store=store, ids=ids)).ids)

    def upload(self, files: Iterable[tuple[str, Path]]) -> None:
        with self._calling():
            transfer.upload(self._blobs, files)

    def download(self, digests: Sequence[str], folder: Path, keep: Callable[[str, Path], None]) -> None:
        try:
            with self._calling():
                transfer.download(self._blobs, digests, folder, keep)
        except UsageError as error:  # NOT_FOUND is no fault of the user's here.
            raise StaleUploadError(error.cause, error.remedy) from None

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise self._translated(error) from None

    def _translated(self, error: grpc.RpcError) -> OrchError:
        details = error.details() or ""
        cause, _, remedy = details.rpartition("\n") if "\n" in details else (details, "", "")
        match error.code():
            case _Code.INVALID_ARGUMENT | _Code.NOT_FOUND:
                return UsageError(cause, remedy)
            case _Code.DATA_LOSS | _Code.FAILED_PRECONDITION:
                return StaleUploadError(cause, remedy)
            case _Code.ABORTED | _Code.UNAUTHENTICATED | _Code.PERMISSION_DENIED:
                return ClusterError(cause, remedy)
            case _Code.UNAVAILABLE | _Code.DEADLINE_EXCEEDED | _Code.CANCELLED:
                return ClusterError(f"cannot reach the coordinator at {self._address}", self._remedy)
            case code:
                return ClusterError(
                    f"the coordinator at {self._address} answered {code.name}: {details}", self._remedy
                )
