"""Sizes and ages as flags and variables give them, and the caps on what a coordinator keeps."""

import os
import re
from dataclasses import dataclass

from orchestrator import units
from orchestrator.config import values
from orchestrator.errors import UsageError

DISK = "50G"
KEEP = "30d"
_LEAST_MEMORY = 64 << 20


@dataclass(frozen=True)
class Caps:
    disk: int
    keep_seconds: float
    sccache: int | None  # None: the default for its kind of store


def size(flag: str, text: str, zero: bool = False) -> int:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d{1,9})?) ?([KMGT])(?:i?B)?", text.strip(), re.IGNORECASE)
    if zero and text.strip() == "0":
        return 0
    if not found or not (zero or float(found[1])):
        raise UsageError(f"{flag} is {text[:40]!r}", "Give up to six digits and a unit, such as 512M or 16G.")
    return int(float(found[1]) * 1024 ** ("KMGT".index(found[2].upper()) + 1))


def memory(flag: str, text: str, usable: int) -> tuple[int, str]:
    """`usable` unless `text` says otherwise, and a warning if that is more."""
    asked = size(flag, text) if text else usable
    if asked < _LEAST_MEMORY:
        raise UsageError(f"{flag} is {text[:40]!r}, in which no compiler can run", "Give 64M or more.")
    warning = (
        f"{flag} is more than the {units.size(usable)} that Orch may use here: the kernel may kill steps."
    )
    return asked, warning if asked > usable else ""


def age(flag: str, text: str) -> float:
    """A bare 30 is refused: read as seconds, it would empty the cache of someone who meant days."""
    try:
        seconds = values.seconds(text)
        if not seconds or text.strip()[-1].isalpha():
            return seconds
    except ValueError:
        pass
    raise UsageError(f"{flag} is {text[:40]!r}", "Give an age with its unit, such as 12h or 30d.")


def second_run_after() -> float:
    name = "ORCH_SECOND_RUN_AFTER"
    return age(name, os.environ.get(name, "").strip() or "10s")


def store(text: str) -> tuple[str, bool]:
    """The URL of sccache's store, empty for Orch's own, and whether compiles use sccache at all."""
    return ("", False) if text.strip().lower() == "off" else (text, True)


def wants_sandbox() -> bool:
    setting = os.environ.get("ORCH_SANDBOX", "").strip().lower()
    if setting not in ("", "on", "1", "off", "0"):
        raise UsageError(f"ORCH_SANDBOX is {setting[:40]!r}", "Set it to on or off, or unset it.")
    return setting not in ("off", "0")
