"""Digests: BLAKE3, as 64 hexadecimal digits."""

import os
import re

from blake3 import blake3

CHUNK = 1 << 20
PIECE = 120 << 10  # A larger buffer would be mapped anew for each read.
DIGEST = re.compile(r"[0-9a-f]{64}")


def digest_bytes(data: bytes) -> str:
    return blake3(data).hexdigest()


def digest_text(*parts: str) -> str:
    """The digest of a sequence of strings, none of which holds a NUL."""
    return digest_bytes(os.fsencode("\0".join(parts)))


def digest_file(path: str | os.PathLike[str]) -> str:
    hasher = blake3()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(PIECE):
            hasher.update(chunk)
    return hasher.hexdigest()
