"""The named tokens of a networked coordinator. It keeps only their hashes."""

import hashlib
import json
import re
import secrets
import time
from pathlib import Path

from orchestrator.errors import ClusterError, UsageError
from orchestrator.store.folders import write_private
from orchestrator.wire.messages import Token

ADMIN, BUILD, VIEW, WORKER = ROLES = ("admin", "build", "view", "worker")
_FORMAT = 1
_NAME = re.compile(r"\w[\w.@+-]{0,63}", re.ASCII)
_MOST_TOKENS = 10_000


class TokenStore:
    def __init__(self, folder: Path, pin: str = "") -> None:
        """`pin` vouches for the coordinator's self-made certificate."""
        self._path = folder / "tokens.json"
        self._pin = pin
        self._by_hash: dict[str, Token] = {}
        if self._path.exists():
            try:
                stored = json.loads(self._path.read_bytes())
                if stored["format"] != _FORMAT:
                    raise ValueError
                self._by_hash = {digest: Token(*row) for digest, row in stored["tokens"].items()}
            except (ValueError, KeyError, TypeError, AttributeError):
                raise ClusterError(
                    f"{self._path} is damaged, or a newer Orch wrote it",
                    "Delete it, and make the tokens again.",
                ) from None

    def find(self, secret: str) -> Token | None:
        return self._by_hash.get(_hash(secret))

    def listed(self) -> list[Token]:
        return sorted(self._by_hash.values(), key=lambda each: each.name)

    def create(self, name: str, role: str) -> Token:
        if not _NAME.fullmatch(name):
            raise UsageError(f"{name[:80]!r} cannot name a token", "Use up to 64 letters, digits and ._@+-")
        if role not in ROLES:
            raise UsageError(f"{role[:40]!r} is not a role", f"Choose from {', '.join(ROLES)}.")
        if any(each.name == name for each in self._by_hash.values()):
            raise UsageError(
                f"there is a token named {name} already", "Revoke it first, or choose another name."
            )
        if len(self._by_hash) >= _MOST_TOKENS:
            raise UsageError(f"there are {_MOST_TOKENS:,} tokens already", "Revoke some.")
        secret, made = f"orch_{'w' if role == WORKER else 'c'}_{secrets.token_hex(16)}", time.time()
        self._save({**self._by_hash, _hash(secret): Token(name, role, made)})
        return Token(name, role, made, f"{secret}.{self._pin}".rstrip("."))

    def revoke(self, name: str) -> Token:
        if not (found := next((each for each in self._by_hash.values() if each.name == name), None)):
            raise UsageError(f"there is no token named {name[:80]!r}", "`orch token list` lists them.")
        self._save({digest: each for digest, each in self._by_hash.items() if each is not found})
        return found

    def _save(self, by_hash: dict[str, Token]) -> None:
        rows = {digest: [each.name, each.role, each.created] for digest, each in by_hash.items()}
        write_private(self._path, json.dumps({"format": _FORMAT, "tokens": rows}))
        self._by_hash = by_hash


def _hash(secret: str) -> str:
    """A secret is random, so it needs no salt and no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()
