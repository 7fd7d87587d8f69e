"""The gRPC stubs and the plain messages that stand for them inside."""
