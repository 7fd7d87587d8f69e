"""Finds a header's stamps: the macros that hold a commit's id, as in `#define BUILD "main, 4b86034"`.

They change with each commit, and most sources that include them do not use them.
"""

import re
from collections.abc import Container
from dataclasses import dataclass

from orchestrator.store.digests import digest_bytes, digest_text

# No character of the string can end it, or a comment around it, or start a trigraph.
_STRING_MACRO = re.compile(rb'define[ \t]+(\w+)[ \t]+"([^"*?\\\x00-\x1f\x7f-\xff]{7,2000})"[ \t]*$', re.M)
_ID = re.compile(rb"[0-9a-f]{7}")
_HASH_SIGN = re.compile(rb"[ \t]*#[ \t]*")
_RAW_STRING = re.compile(rb'\b(?:u8|[uUL])?R"')
_SPLICES = (b"\\", b"??/")
_MOST = 8  # A header with more is a table of digests.


@dataclass(frozen=True, slots=True)
class Stamps:
    strings: tuple[tuple[str, str], ...]  # with their names
    rest: str  # a digest of the text around them

    def digest_without(self, unused: Container[str]) -> str:
        return digest_text(self.rest, *("" if name in unused else text for name, text in self.strings))


def find(text: bytes) -> Stamps | None:
    """Each line of the text ends in a newline alone."""
    found = [each for each in _STRING_MACRO.finditer(text) if _ID.search(each[2])]
    if not found or len(found) > _MOST or _RAW_STRING.search(text):
        return None
    if not all(_starts_directive(text, each.start()) for each in found):
        return None
    edges = [0, *(edge for each in found for edge in each.span(2)), len(text)]
    pieces = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    strings = tuple((each[1].decode(), each[2].decode()) for each in found)
    return Stamps(strings, digest_text(*map(digest_bytes, pieces)))


def _starts_directive(text: bytes, place: int) -> bool:
    above, _, start = text[:place].rpartition(b"\n")
    return bool(_HASH_SIGN.fullmatch(start)) and not above.rstrip(b" \t\f\v\0").endswith(_SPLICES)
