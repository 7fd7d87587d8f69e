"""The line of each key in a TOML file, which tomllib does not keep."""

import re
import tomllib
from collections.abc import Iterable

from orchestrator.config.text import MAX_NESTING
from orchestrator.errors import UsageError

_TOKEN = re.compile(
    r"""
      \#[^\n]*
    | "{3} (?: [^"\\] | \\. | "(?!"") )*+ "{0,5}
    | '{3} (?: [^'] | '(?!'') )*+ '{0,5}
    | " (?: [^"\\\n] | \\[^\n] )*+ "?
    | ' [^'\n]*+ '?
    | [\w-]+
    | [][{}=,\n]
    """,
    re.VERBOSE | re.DOTALL,
)


class KeyLines:
    """Also refuses deep nesting, before tomllib spends its stack or quadratic time on it."""

    def __init__(self, text: str, label: str) -> None:
        self._label = label
        self._lines: dict[tuple[str, ...], int] = {}
        table: tuple[str, ...] = ()
        path = table
        brackets: list[tuple[str, tuple[str, ...]]] = []
        line, in_key, in_header = 1, True, False
        for match in _TOKEN.finditer(text):
            token = match[0]
            if token == "\n" and not brackets:
                table = path if in_header else table
                path, in_key, in_header = table, True, False
            elif token == "[" and in_key and not brackets:
                path, in_header = (), True
            elif token in ("[", "{"):
                brackets.append((token, path))
                in_key = token == "{"
            elif token in ("]", "}") and brackets:
                path, in_key = brackets.pop()[1], False
            elif token == "," and brackets:
                path, in_key = brackets[-1][1], brackets[-1][0] == "{"
            elif token == "=":
                in_key = False
            elif in_key and token[0] not in "#]},\n":
                path = (*path, _unquoted(token))
                self._lines.setdefault(path, line)
            if max(len(path), len(brackets)) > MAX_NESTING:
                raise UsageError(
                    f"{label}:{line}: keys or brackets nest deeper than {MAX_NESTING} levels", "Flatten them."
                )
            line += token.count("\n")

    def where(self, *path: str) -> str:
        """FILE:LINE of the key, or of the nearest table above it that is written down."""
        return f"{self._label}:{line}" if (line := self._line(path)) else self._label

    def _line(self, path: Iterable[str]) -> int | None:
        found: tuple[str, ...] = ()
        for key in path:
            spellings = [(*found, key), (*found, key.replace("_", "-")), (*found, key.replace("-", "_"))]
            if not (written := [spelling for spelling in spellings if spelling in self._lines]):
                break
            found = written[0]
        return self._lines.get(found)


def _unquoted(token: str) -> str:
    if token[0] not in "\"'":
        return token
    try:
        return str(tomllib.loads(f"key = {token}")["key"])
    except tomllib.TOMLDecodeError:
        return token
