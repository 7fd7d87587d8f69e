"""Lets a call through only with a token of the right role, and says whose it is."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import grpc

from orchestrator.coordinator.token_store import ADMIN, BUILD, ROLES, VIEW, WORKER, TokenStore
from orchestrator.wire import tokens

CLIENT = "client"  # the coordinator's own token for admins
WRONG_TOKEN = (
    "the token is missing or wrong, or has been revoked\n"
    "Set ORCH_TOKEN to one that the coordinator printed, or that `orch token create` made."
)
_OPEN = "/grpc.health.v1.Health/"
_LOOKING = ("Get", "List", "Watch", "Artifacts", "Explain", "Headers", "Workers", "CacheStats")
_BUILDING = ("Submit", "Import", "Cancel", "Files", "Shell")
# By a method's name or, failing that, its service's. What is not here is refused.
_ROLES: dict[str, Iterable[str]] = {
    **{f"/orch.v1.Builds/{name}": (ADMIN, BUILD, VIEW) for name in _LOOKING},
    **{f"/orch.v1.Builds/{name}": (ADMIN, BUILD) for name in _BUILDING},
    "/orch.v1.Builds/Diagnose": ROLES,
    "/orch.v1.Builds": (ADMIN,),
    "/orch.v1.Tokens": (ADMIN,),
    "/orch.v1.Blobs/Get": ROLES,
    "/orch.v1.Blobs/FindHistory": (ADMIN, BUILD),
    "/orch.v1.Blobs": (ADMIN, BUILD, WORKER),
    "/orch.v1.Work": (WORKER,),
    "/grpc.reflection.v1alpha.ServerReflection": ROLES,
    "/grpc.reflection.v1.ServerReflection": ROLES,
}


@dataclass(frozen=True)
class Bearer:
    roles: frozenset[str]
    name: str = ""  # of a named token

    def may_manage(self, user: str) -> bool:
        return ADMIN in self.roles or bool(self.name and self.name == user)


ANYONE = Bearer(frozenset(ROLES))  # on a socket that only its user can open


class Authenticator(grpc.aio.ServerInterceptor):
    def __init__(self, secrets: Mapping[str, str], store: TokenStore) -> None:
        """`secrets` are the coordinator's own: one for clients and one for workers."""
        self._secrets = {ADMIN: secrets[CLIENT], WORKER: secrets[WORKER]}
        self.store = store

    def bearer(self, metadata: Any) -> Bearer:
        presented = dict(metadata).get("authorization", "")
        secret = tokens.split(presented.removeprefix("Bearer "))[0]
        if named := self.store.find(secret):
            return Bearer(frozenset([named.role]), named.name)
        return Bearer(frozenset(role for role, own in self._secrets.items() if tokens.same(secret, own)))

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        method, roles = (
            handler_call_details.method,
            self.bearer(handler_call_details.invocation_metadata).roles,
        )
        allowed = _ROLES.get(method) or _ROLES.get(method.rpartition("/")[0], ())
        if method.startswith(_OPEN) or roles.intersection(allowed):
            return await continuation(handler_call_details)
        if not roles:
            return _refusal(grpc.StatusCode.UNAUTHENTICATED, WRONG_TOKEN)
        wanted = f"Set ORCH_TOKEN to one of a role that can: {', '.join(allowed) or ADMIN}."
        return _refusal(
            grpc.StatusCode.PERMISSION_DENIED, f"a token of the role {min(roles)} cannot do this\n{wanted}"
        )


def _refusal(code: grpc.StatusCode, text: str) -> Any:
    async def refuse(requests: object, call: Any) -> None:
        await call.abort(code, text)

    return grpc.stream_stream_rpc_method_handler(refuse)
