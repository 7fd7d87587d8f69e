"""Tokens, and how one vouches for a coordinator's self-made certificate."""

import hashlib
import hmac
import os
import re

from orchestrator.errors import UsageError

CERTIFICATE_NAME = "orch-coordinator"
_PINNED = re.compile(r"(orch_[cw]_[0-9a-f]{32})\.([0-9a-f]{40})")


def from_environment() -> str:
    token = os.environ.get("ORCH_TOKEN", "").strip()
    if token and not re.fullmatch(r"[ -~]{1,1024}", token):
        raise UsageError("ORCH_TOKEN is too long, or is not plain ASCII", "Copy the token again.")
    return token


def split(token: str) -> tuple[str, str]:
    """The secret, and the pin if there is one."""
    found = _PINNED.fullmatch(token)
    return (found[1], found[2]) if found else (token, "")


def pin_of(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()[:40]


def proof(token: str, public_key: bytes) -> str:
    """An operator's own token holds no pin. The certificate then shows that its maker knew the token."""
    return hashlib.scrypt(token.encode(), salt=public_key, n=1 << 14, r=8, p=1, dklen=20).hex()


def same(one: str, other: str) -> bool:
    """In a time that says nothing of either, not even its length."""
    return hmac.compare_digest(hashlib.sha256(one.encode()).digest(), hashlib.sha256(other.encode()).digest())
