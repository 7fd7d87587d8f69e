"""The client's connection to a coordinator: it outlasts a restart, and turns failures into Orch's errors."""

import time
from collections.abc import Callable
from typing import TypeVar

import grpc

from orchestrator.errors import ClusterError, DiskFullError, OrchError, UsageError
from orchestrator.store.blobs import BadBlobError
from orchestrator.wire import tokens
from orchestrator.wire.channel import connect, is_local
from orchestrator.wire.v1 import orch_pb2_grpc

T = TypeVar("T")

_RECONNECT_SECONDS = 120
_LOCAL_RECONNECT_SECONDS = 3  # enough for a client that was suspended
_REVIVALS = 12
_Code = grpc.StatusCode
_AWAY = (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED)


class StaleUploadError(ClusterError):
    """A file changed while it was sent, or a blob is not there. Sending again mends both."""

    reason = BadBlobError.reason


class Link:
    def __init__(
        self,
        address: str,
        token: str = "",
        tell: Callable[[str], None] = lambda _: None,
        remedy: str = "Check the address. Without one, Orch uses its embedded cluster.",
        revive: Callable[[], str] | None = None,
    ) -> None:
        """`token` defaults to ORCH_TOKEN. `revive` starts the coordinator if need be, and locates it."""
        self._token = "" if is_local(address) else token or tokens.from_environment()
        self._tell = tell
        self._remedy = remedy
        self._revive = revive
        self._revivals = 0
        self._has_answered = False
        self._give_up_at = 0.0
        self._open(address)

    def call(self, make: Callable[[], T]) -> T:
        """`make` may run several times."""
        while True:
            try:
                answer = make()
            except grpc.RpcError as error:
                self.recover(error)
            else:
                self.answered()
                return answer

    def answered(self) -> None:
        self._has_answered, self._give_up_at = True, 0

    def recover(self, error: grpc.RpcError) -> None:
        """Returns when it is worth another try. An address that has never answered is taken to be wrong."""
        if error.code() not in _AWAY:
            raise self.translated(error) from None
        if not self._give_up_at:
            patience = _LOCAL_RECONNECT_SECONDS if is_local(self._address) else _RECONNECT_SECONDS
            self._give_up_at = time.monotonic() + patience
            if self._has_answered and not is_local(self._address):
                self._tell(f"Lost the coordinator: trying again for {patience} s.")
        if not (self._has_answered or self._revive) or time.monotonic() > self._give_up_at:
            self._give_up_at = 0
            remedy = (
                "Its builds go on once it is back: `orch watch` follows one."
                if self._has_answered and not self._revive
                else ""
            )
            raise ClusterError(
                f"cannot reach the coordinator at {self._address}", remedy or self._remedy
            ) from None
        time.sleep(0.2)
        if self._revive and self._revivals < _REVIVALS and (address := self._revive()) != self._address:
            self._revivals, self._give_up_at = self._revivals + 1, 0
            self._open(address)

    def _open(self, address: str) -> None:
        channel = connect(address, self._token)
        self._address = address
        self.builds = orch_pb2_grpc.BuildsStub(channel)
        self.tokens = orch_pb2_grpc.TokensStub(channel)
        self.blobs = orch_pb2_grpc.BlobsStub(channel)

    def translated(self, error: grpc.RpcError) -> OrchError:
        details = error.details() or ""
        cause, _, remedy = details.rpartition("\n") if "\n" in details else (details, "", "")
        match error.code():
            case _Code.INVALID_ARGUMENT | _Code.NOT_FOUND:
                return UsageError(cause, remedy)
            case _Code.DATA_LOSS | _Code.FAILED_PRECONDITION:
                return StaleUploadError(cause, remedy)
            case _Code.ABORTED if cause == DiskFullError.CAUSE:
                return DiskFullError()
            case _Code.ABORTED | _Code.UNAUTHENTICATED | _Code.PERMISSION_DENIED:
                return ClusterError(cause, remedy)
            case code:
                return ClusterError(
                    f"the coordinator at {self._address} answered {code.name}: {details}", self._remedy
                )
