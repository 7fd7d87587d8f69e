"""The Python API over gRPC, and what it sends."""
