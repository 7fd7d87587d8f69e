"""Builds the real ONNX Runtime and PyTorch from Debian's sources, and replays those builds."""
