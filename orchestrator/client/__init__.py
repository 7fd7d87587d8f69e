"""The Python client. The names here are its public interface."""

import os

os.environ.setdefault(
    "GRPC_ENABLE_FORK_SUPPORT", "0"
)  # The client starts processes, and gRPC reads this as it loads.

from orchestrator.client.client import Client, Submitted
from orchestrator.errors import ClusterError, OrchError, UsageError
from orchestrator.wire.messages import Artifact, Build, Event

__all__ = ["Artifact", "Build", "Client", "ClusterError", "Event", "OrchError", "Submitted", "UsageError"]
