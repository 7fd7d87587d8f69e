"""Keeps what an orch.toml came to. Its checker takes long to load, beside an unchanged submit."""

import pickle
from contextlib import suppress
from pathlib import Path

from orchestrator import config
from orchestrator.checkout.hashing import write_cache
from orchestrator.config.load import parse_settings
from orchestrator.config.settings import Settings
from orchestrator.store.digests import digest_bytes, digest_file, digest_text


def parse(file: Path, text: str) -> Settings:
    """`file` lies in a checkout's folder of Orch's private state. It holds for this very text and code."""
    code = map(digest_file, sorted(Path(config.__file__).parent.glob("*.py")))
    key = digest_text(*code, text).encode()
    with suppress(OSError):
        checksum, _, body = file.read_bytes().partition(b"\n")
        if checksum == digest_bytes(key + body).encode():
            known: Settings = pickle.loads(body)
            return known
    settings = parse_settings(text)
    if file.parents[1].exists():
        body = pickle.dumps(settings)
        write_cache(file, digest_bytes(key + body).encode() + b"\n" + body)
    return settings
