"""Lets a call through only with a token of the right role."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc

from orchestrator.wire import tokens

CLIENT, WORKER = "client", "worker"
_OPEN = "/grpc.health.v1.Health/"
# By the start of a method's name; the first match wins. What is not here is refused.
_ROLES = {
    "/orch.v1.Builds/Diagnose": (CLIENT, WORKER),
    "/orch.v1.Builds/": (CLIENT,),
    "/orch.v1.Blobs/FindHistory": (CLIENT,),
    "/orch.v1.Blobs/": (CLIENT, WORKER),
    "/orch.v1.Work/": (WORKER,),
    "/grpc.reflection.": (CLIENT, WORKER),
}


class Authenticator(grpc.aio.ServerInterceptor):
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` has one for each role."""
        self._secrets = secrets

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        method = handler_call_details.method
        presented = dict(handler_call_details.invocation_metadata).get("authorization", "")
        secret = tokens.split(presented.removeprefix("Bearer "))[0]
        roles = {role for role, own in self._secrets.items() if tokens.same(secret, own)}
        allowed = next((each for start, each in _ROLES.items() if method.startswith(start)), ())
        if method.startswith(_OPEN) or roles.intersection(allowed):
            return await continuation(handler_call_details)
        if not roles:
            return _refusal(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
        return _refusal(grpc.StatusCode.PERMISSION_DENIED, f"a {min(roles)}'s token cannot do this")


def _refusal(code: grpc.StatusCode, cause: str) -> Any:
    async def refuse(requests: object, call: Any) -> None:
        await call.abort(
            code, f"{cause}\nSet ORCH_TOKEN to the one that the coordinator printed for this role."
        )

    return grpc.stream_stream_rpc_method_handler(refuse)
