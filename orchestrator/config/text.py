"""Reading a settings file within limits, and quoting it back in a message."""

from collections.abc import Iterable
from pathlib import Path

from orchestrator.errors import UsageError

MAX_BYTES = 1 << 20
MAX_NESTING = 32
MAX_ANCESTORS = 64


def read_settings(path: Path, label: str) -> str:
    try:
        if not path.is_file():
            raise UsageError(f"{label} is missing, or is not a file", "Restore it, or remove what names it.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {label}: {error.strerror}", "Make it readable.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{label} is larger than {MAX_BYTES >> 20} MiB", "Shorten it.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{label}:{line}: this is not UTF-8 text", "Save the file as UTF-8.") from None


def quoted(value: object) -> str:
    """A user's value for a message: short, and with no control character left to reach a terminal."""
    text = repr(value)
    return text if len(text) <= 200 else text[:197] + "..."


def printable(text: str) -> str:
    return text if text.isprintable() else quoted(text)


def suggest(wrong: str, valid: Iterable[str], plural: str) -> str:
    """A remedy that names the nearest valid word, then all of them."""
    import difflib

    words = sorted(set(valid))
    nearest = difflib.get_close_matches(wrong[:100].lower(), words[:1000], n=1)
    nearest = nearest or [word for word in words if wrong and word.startswith(wrong)]
    listed = ", ".join(map(printable, words[:30])) + (", ..." if len(words) > 30 else "")
    return (f"Did you mean {quoted(nearest[0])}? " if nearest else "") + f"The {plural} are: {listed}."
