"""Keeps an object in Orch's private state, for a later process with the same code."""

import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.store.digests import digest_bytes, digest_file, digest_text


def code_in(folder: Path) -> str:
    return digest_text(*map(digest_file, sorted(folder.rglob("*.py"))))


def dump(key: str, value: object) -> bytes:
    """`key` stands for the code, and for whatever else the value holds for."""
    body = pickle.dumps(value)
    return digest_bytes(key.encode() + body).encode() + b"\n" + body


def load(file: Path, key: str) -> Any:
    """None unless the file is whole, and has that key."""
    with suppress(OSError):
        checksum, _, body = file.read_bytes().partition(b"\n")
        if checksum == digest_bytes(key.encode() + body).encode():
            return pickle.loads(body)
    return None
