"""The embedded cluster's settings, which come from the environment."""

import os
from dataclasses import dataclass
from importlib.util import find_spec

from orchestrator import logs
from orchestrator.config import caps
from orchestrator.errors import UsageError
from orchestrator.host import resources
from orchestrator.store.digests import digest_file, digest_text
from orchestrator.wire.trust import split_address

_MAX_SLOTS = 4096


@dataclass(frozen=True)
class Options:
    slots: int
    memory: int
    sandbox: bool
    idle_seconds: int
    second_run_after: float
    caps: caps.Caps
    cache: str
    sccache: bool
    metrics: str
    warning: str

    @classmethod
    def from_environment(cls) -> "Options":
        logs.level()
        cache_size, metrics, memory = map(_text, ("ORCH_CACHE_SIZE", "ORCH_METRICS", "ORCH_MEMORY"))
        try:
            split_address(metrics or "localhost:0")
        except UsageError:
            raise UsageError(
                f"ORCH_METRICS is {metrics[:40]!r}", "Set it to HOST:PORT, or unset it."
            ) from None
        cache, sccache = caps.store(_text("ORCH_CACHE"))
        if cache and not cache.startswith(("redis://", "rediss://", "s3://")):
            raise UsageError(
                "ORCH_CACHE is not a store's URL",
                "Set it to redis://HOST[:PORT], s3://BUCKET or off, or unset it.",
            )
        usable, warning = caps.memory("ORCH_MEMORY", memory, resources.memory())
        return cls(
            caps=caps.Caps(
                caps.size("ORCH_DISK", _text("ORCH_DISK") or caps.DISK),
                caps.age("ORCH_KEEP", _text("ORCH_KEEP") or caps.KEEP),
                caps.size("ORCH_CACHE_SIZE", cache_size) if cache_size else None,
            ),
            cache=cache,
            sccache=sccache,
            metrics=metrics,
            slots=_number("ORCH_SLOTS", resources.cores(), _MAX_SLOTS),
            memory=usable,
            warning=warning,
            sandbox=caps.wants_sandbox(),
            idle_seconds=_number("ORCH_IDLE_SECONDS", 900, 10**9),
            second_run_after=caps.second_run_after(),
        )

    def identity(self) -> str:
        """Changes with Orch's code, whatever its version number says, and with what a setting was set to."""
        specs = filter(None, map(find_spec, ("orchestrator", "workers")))
        folders = (row for spec in specs for row in os.walk(os.path.dirname(spec.origin or "")))
        sources = sorted(
            f"{top}/{name}" for top, _, names in folders for name in names if name.endswith((".py", ".c"))
        )
        keys = (value for name, value in sorted(os.environ.items()) if name.startswith("AWS_"))
        settings = (
            *map(_text, ("ORCH_SLOTS", "ORCH_MEMORY", "ORCH_ROOT")),
            str(self.sandbox),
            str(self.caps),
            self.cache,
            str(self.sccache),
            self.metrics,
        )
        return digest_text(
            *settings, *(keys if self.cache.startswith("s3:") else ()), *map(digest_file, sources)
        )


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _number(name: str, default: int, most: int) -> int:
    text = _text(name)
    if text and not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
        raise UsageError(
            f"{name} is {text[:40]!r}", f"Set it to a whole number from 1 to {most:,}, or unset it."
        )
    return int(text or default)
