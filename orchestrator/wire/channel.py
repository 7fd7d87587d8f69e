"""The gRPC settings that both ends must agree on."""

import grpc

_MESSAGE_BYTES = 64 << 20  # a repository's refs, or one compile's list of headers, can pass gRPC's 4 MiB

_SHARED = [
    ("grpc.max_receive_message_length", _MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]

SERVER_OPTIONS = [
    *_SHARED,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
]


def connect(address: str) -> grpc.Channel:
    options = [*_SHARED, ("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 1000)]
    return grpc.insecure_channel(address, [*options, ("grpc.enable_http_proxy", 0)])
