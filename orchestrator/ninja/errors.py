"""Errors that point into a manifest."""

from typing import NamedTuple

from orchestrator.errors import OrchError

_EXCERPT_WIDTH = 100


class ManifestError(OrchError):
    """A Ninja file is malformed, or describes a graph that cannot be built."""


class Line(NamedTuple):
    """One statement's text, `$`-newline continuations included, and where it starts."""

    file: str
    number: int
    text: str

    @property
    def where(self) -> str:
        return f"{self.file}:{self.number}"

    def error(self, offset: int, cause: str, remedy: str = "") -> ManifestError:
        """An error with a caret under `text[offset]`."""
        number = self.number + self.text.count("\n", 0, offset)
        start = self.text.rfind("\n", 0, offset) + 1
        before, after = self.text[start:offset], self.text[offset:].partition("\n")[0]
        half = _EXCERPT_WIDTH // 2
        before = printable(before if len(before) <= half else "..." + before[-half:])
        after = printable(after if len(after) <= half else after[:half] + "...")
        heading = printable(f"{self.file}:{number}:{offset - start + 1}: {cause}")
        return ManifestError(
            f"{heading}\n  {before}{after}\n  {' ' * len(before)}^",
            printable(remedy) or "Correct the manifest, or the project that generates it.",
        )


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal does not obey them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
