"""Writes text that users and their builds supplied, so that it stays text."""

import json
import re
import sys

_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Without colours, and with every other control character spelled out."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return plain(text).replace("\n", "\\n")


def tell(text: str) -> None:
    """Progress and diagnostics."""
    print(plain(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """What the command was asked for."""
    print(plain(text), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(rows: list[list[str]]) -> str:
    rows = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
