"""The embedded cluster's settings, which come from the environment."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.host import resources
from orchestrator.store.digests import digest_file, digest_text

_MAX_SLOTS = 4096


@dataclass(frozen=True)
class Options:
    slots: int
    sandbox: bool
    idle_seconds: int

    @classmethod
    def from_environment(cls) -> "Options":
        sandbox = os.environ.get("ORCH_SANDBOX", "").strip().lower()
        if sandbox not in ("", "on", "1", "off", "0"):
            raise UsageError(f"ORCH_SANDBOX is {sandbox[:40]!r}", "Set it to on or off, or unset it.")
        return cls(
            slots=_number("ORCH_SLOTS", resources.cores(), _MAX_SLOTS),
            sandbox=sandbox not in ("off", "0"),
            idle_seconds=_number("ORCH_IDLE_SECONDS", 900, 10**9),
        )

    def identity(self) -> str:
        """Changes with Orch's code, whatever its version number says, and with what a setting was set to."""
        specs = filter(None, map(find_spec, ("orchestrator", "workers")))
        sources = sorted(path for spec in specs for path in Path(spec.origin or "").parent.rglob("*.py"))
        return digest_text(os.environ.get("ORCH_SLOTS", ""), str(self.sandbox), *map(digest_file, sources))


def _number(name: str, default: int, most: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
        raise UsageError(
            f"{name} is {text[:40]!r}", f"Set it to a whole number from 1 to {most:,}, or unset it."
        )
    return int(text or default)
