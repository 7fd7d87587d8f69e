"""The gRPC service that makes, lists and revokes named tokens."""

import logging
from collections.abc import Sequence

from orchestrator.coordinator.calls import Call, Calls
from orchestrator.coordinator.token_store import BUILD, TokenStore
from orchestrator.errors import UsageError
from orchestrator.wire.codec import encode
from orchestrator.wire.v1 import orch_pb2 as api
from orchestrator.wire.v1 import orch_pb2_grpc

_log = logging.getLogger(__name__)


class TokensService(orch_pb2_grpc.TokensServicer):
    def __init__(self, store: TokenStore | None, calls: Sequence[Calls]) -> None:
        """`calls` are the clients' and the workers'."""
        self._optional_store = store
        self._calls = calls
        self._serving = calls[0].serving

    async def Create(self, request: api.Token, context: Call) -> api.Token:
        async with self._serving(context):
            return encode(self._store.create(request.name, request.role or BUILD), api.Token)

    async def List(self, request: api.Nothing, context: Call) -> api.TokenList:
        async with self._serving(context):
            return api.TokenList(tokens=[encode(each, api.Token) for each in self._store.listed()])

    async def Revoke(self, request: api.Token, context: Call) -> api.Token:
        async with self._serving(context):
            revoked = self._store.revoke(request.name)
        _log.info("the token %s is revoked", revoked.name)
        for calls in self._calls:
            calls.end_those_of(revoked.name)
        return encode(revoked, api.Token)

    @property
    def _store(self) -> TokenStore:
        if not self._optional_store:
            raise UsageError(
                "this coordinator listens on a private socket, and needs no token", "Name another."
            )
        return self._optional_store
