"""Opens a channel to the coordinator, with the gRPC settings that both ends must agree on."""

from collections.abc import Callable
from typing import Any

import grpc

from orchestrator.wire import tokens

_MESSAGE_BYTES = 64 << 20  # a repository's refs, or one compile's list of headers, can pass gRPC's 4 MiB

_SHARED = [
    ("grpc.max_receive_message_length", _MESSAGE_BYTES),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
_CLIENT_OPTIONS = [
    *_SHARED,
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
]


def server_options(lease: float) -> list[tuple[str, int]]:
    """Pings clear away dead connections, but never before a lease has run out."""
    patience = int(max(10, lease) * 1000)
    return [
        ("grpc.keepalive_time_ms", 4_000),
        ("grpc.keepalive_timeout_ms", patience),
        ("grpc.http2.ping_timeout_ms", patience),
        ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ("grpc.so_reuseport", 0),
        *_SHARED,
    ]


def is_local(address: str) -> bool:
    """Whether the coordinator shares this machine's files, and needs no token."""
    return address.startswith("unix:/")


def connect(address: str, token: str = "") -> grpc.Channel:
    if is_local(address):
        return grpc.insecure_channel(address, _CLIENT_OPTIONS)
    from orchestrator.wire import trust  # ssl takes a while to load

    credentials, name = trust.credentials(address, token)
    target = f"dns:///{address}"
    if credentials:
        override = [("grpc.ssl_target_name_override", name)] if name else []
        channel = grpc.secure_channel(target, credentials, [*_CLIENT_OPTIONS, *override])
    else:
        channel = grpc.insecure_channel(target, _CLIENT_OPTIONS)
    return grpc.intercept_channel(channel, _Presenter(tokens.split(token)[0]))


class _Presenter(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """gRPC's own call credentials refuse a plain-text channel."""

    def __init__(self, secret: str) -> None:
        self._metadata = (("authorization", f"Bearer {secret}"),)

    def _present(self, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=self._metadata), request)

    intercept_unary_unary = intercept_unary_stream = _present  # type: ignore[assignment]
    intercept_stream_unary = intercept_stream_stream = _present  # type: ignore[assignment]
