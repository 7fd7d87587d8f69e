"""Keeps what an orch.toml came to. Its checker takes long to load, beside an unchanged submit."""

from pathlib import Path

from orchestrator import config
from orchestrator.checkout.hashing import write_cache
from orchestrator.config.load import parse_settings
from orchestrator.config.settings import Settings
from orchestrator.store import pickles
from orchestrator.store.digests import digest_text


def parse(file: Path, text: str) -> Settings:
    """`file` lies in a checkout's folder of Orch's private state. It holds for this very text and code."""
    key = digest_text(pickles.code_in(Path(config.__file__).parent), text)
    known: Settings | None = pickles.load(file, key)
    if known is not None:
        return known
    settings = parse_settings(text)
    if file.parents[1].exists():
        write_cache(file, pickles.dump(key, settings))
    return settings
