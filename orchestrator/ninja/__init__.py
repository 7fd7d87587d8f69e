"""Ninja manifests, read into an immutable graph. No I/O."""
