"""The coordinator's gRPC API, with plain values."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from orchestrator.client.link import Link, StaleUploadError
from orchestrator.errors import UsageError
from orchestrator.wire import transfer
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.messages import Artifact, Build, BuildRequest, Check, Event, Source, Token, Worker
from orchestrator.wire.v1 import orch_pb2 as proto

_ANSWER_SECONDS = 10


class Api:
    """Every call is safe to repeat, and is repeated if the coordinator goes away meanwhile."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def submit(self, request: BuildRequest) -> Build:
        return decode(self.ask("Submit", encode(request, proto.BuildRequest)), Build)

    def events(self, id: str, past_only: bool = False, after: int = 0) -> Iterator[Event]:
        """All of a build's events, each once."""
        request = proto.WatchRequest(id=id, past_only=past_only, after=after)
        while True:
            try:
                for page in self._link.builds.Watch(request):
                    request.after = page.events[-1].number
                    self._link.answered()
                    yield from (decode(event, Event) for event in page.events)
                return
            except grpc.RpcError as error:
                self._link.recover(error)
                self.get(id)  # A quiet build would not show that the coordinator is back.

    def get(self, id: str) -> Build:
        return decode(self.ask("Get", proto.BuildName(id=id), _ANSWER_SECONDS), Build)

    def builds(self, checkout: str = "", limit: int = 20, owner: str = "") -> list[Build]:
        request = proto.ListRequest(checkout=checkout, limit=limit, owner=owner)
        listed = self.ask("List", request, _ANSWER_SECONDS)
        return [decode(build, Build) for build in listed.builds]

    def cancel(self, id: str) -> Build:
        return decode(self.ask("Cancel", proto.BuildName(id=id)), Build)

    def artifacts(self, id: str) -> list[Artifact]:
        return self._listed("Artifacts", proto.BuildName(id=id))

    def files(self, id: str, globs: Sequence[str]) -> list[Artifact]:
        return self._listed("Files", proto.FilesRequest(id=id, globs=globs))

    def shell(self, inputs: Iterator[proto.ShellInput]) -> Iterator[proto.ShellOutput]:
        """The one call that is never repeated."""
        try:
            yield from self._link.builds.Shell(inputs)
        except grpc.RpcError as error:
            raise self._link.translated(error) from None

    def workers(self) -> list[Worker]:
        return [
            decode(each, Worker) for each in self.ask("Workers", proto.Nothing(), _ANSWER_SECONDS).workers
        ]

    def diagnose(self) -> list[Check]:
        return [decode(check, Check) for check in self.ask("Diagnose", proto.Nothing(), 200).checks]

    def drain(self, worker: str) -> None:
        self.ask("Drain", proto.Worker(name=worker))

    def create_token(self, name: str, role: str) -> Token:
        return decode(
            self._link.call(lambda: self._link.tokens.Create(proto.Token(name=name, role=role))), Token
        )

    def tokens(self) -> list[Token]:
        return [
            decode(each, Token)
            for each in self._link.call(lambda: self._link.tokens.List(proto.Nothing())).tokens
        ]

    def revoke_token(self, name: str) -> Token:
        return decode(self._link.call(lambda: self._link.tokens.Revoke(proto.Token(name=name))), Token)

    def import_commit(self, url: str, ref: str) -> Source:
        return decode(self.ask("Import", proto.ImportRequest(url=url, ref=ref)), Source)

    def find_missing(self, digests: Sequence[str]) -> list[str]:
        return self._link.call(lambda: transfer.find_missing(self._link.blobs, digests))

    def find_history(self, store: str, ids: Sequence[str]) -> list[str]:
        request = proto.GitObjects(store=store, ids=ids)
        return list(self._link.call(lambda: self._link.blobs.FindHistory(request)).ids)

    def upload(self, files: Iterable[tuple[str, Path]]) -> None:
        self._link.call(lambda: transfer.upload(self._link.blobs, files))

    def download(self, digests: Sequence[str], folder: Path, keep: Callable[[str, Path], None]) -> None:
        try:
            self._link.call(lambda: transfer.download(self._link.blobs, digests, folder, keep))
        except UsageError as error:  # NOT_FOUND is no fault of the user's here.
            raise StaleUploadError(error.cause, error.remedy) from None

    def read(self, digest: str) -> bytes:
        found: list[bytes] = []
        with tempfile.TemporaryDirectory() as folder:
            self.download([digest], Path(folder), lambda _, file: found.append(file.read_bytes()))
        return found[-1]

    def _listed(self, method: str, request: Message) -> list[Artifact]:
        pages = self._link.call(lambda: list(getattr(self._link.builds, method)(request)))
        return [decode(artifact, Artifact) for page in pages for artifact in page.artifacts]

    def ask(self, method: str, request: Message, timeout: float | None = None) -> Any:
        return self._link.call(lambda: getattr(self._link.builds, method)(request, timeout=timeout))
