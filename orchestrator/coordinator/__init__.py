"""The daemon: builds, workspaces, workers and the gRPC services."""
