import os

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Tests call gRPC and start processes.
