"""The lexical layer of manifests and dyndep files: lines, bindings, `build` headers, `$` escapes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.ninja.errors import Line

_NAME = r"[A-Za-z0-9_.-]++"
_GAP = r"(?: ++|\$\n)*+"
_PATHS = r"((?:[^:|$]++|\$.)*+)"

WORD = re.compile(rf"({_NAME}){_GAP}")
_BINDING = re.compile(rf"{_GAP}(?:({_NAME}){_GAP}(={_GAP})?)?")
_PATH_LIST = re.compile(_PATHS, re.DOTALL)
_PATH = re.compile(r"(?: |\$\n)++|((?:[^$ ]++|\$\n *+|\$.)++)")
_ESCAPE = re.compile(rf"\$(?:([A-Za-z0-9_-]+)|\{{({_NAME})\}}|([$ :])|(\n *))?")
_STRAY = re.compile(r"^(?! *+#)[^\r\n]*+\r|\0", re.MULTILINE)
_VERSION = re.compile(r"([0-9]{1,9})?[^.]*\.?([0-9]{1,9})?")
# Everything is optional, so that a bad header matches up to its mistake.
_HEADER = re.compile(
    rf"{_PATHS}(?:\|(?![|@]){_PATHS})?"
    rf"(?:(:){_GAP}(?:({_NAME}){_PATHS}(?:\|(?![|@]){_PATHS})?(?:\|\|{_PATHS})?(?:\|@{_PATHS})?)?)?",
    re.DOTALL,
)
# The groups of a `build` header.
OUTPUTS, IMPLICIT_OUTPUTS, _COLON, RULE, INPUTS, IMPLICIT_INPUTS, ORDER_ONLY, VALIDATIONS = range(1, 9)

Block = list[tuple[int, str]]  # a statement's indented lines, numbered


class Template(NamedTuple):
    """Text with holes: `parts` alternates literals and the variables in `names`, a literal first and last."""

    parts: tuple[str, ...]
    names: tuple[str, ...]

    def fill(self, values: Sequence[str]) -> str:
        parts = list(self.parts)
        parts[1::2] = values
        return "".join(parts)


def statements(file: str, text: str) -> Iterator[tuple[Line, Block]]:
    """Each statement with its indented lines. A blank line ends them; a comment does not."""
    line: Line | None = None
    block: Block = []
    for numbered in _logical_lines(file, text):
        content = numbered[1].lstrip(" ")
        if content and content[0] == "#":
            continue
        if content and line and numbered[1][0] == " ":
            block.append(numbered)
            continue
        if line:
            if content.startswith("\t"):
                keyword(Line(file, *numbered))  # names the tab, not the binding that it hid
            yield line, block
            block = []
        line = Line(file, *numbered) if content else None
    if line:
        yield line, block


def _logical_lines(file: str, text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number. A continued line comes whole, with its `$`-newlines."""
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if ("\r" in text or "\0" in text) and (stray := _STRAY.search(text)):
        raise Line(file, 1, text).error(stray.end() - 1, "unexpected control character")
    lines = text.split("\n")
    if unfinished := lines.pop():
        raise Line(file, len(lines) + 1, unfinished).error(
            len(unfinished), "unexpected end of file", "End the last line with a newline."
        )
    numbered = enumerate(lines, 1)
    return _join_continued(file, numbered) if "$\n" in text else numbered


def _join_continued(file: str, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    for number, text in lines:
        if text.endswith("$") and not text.lstrip(" ").startswith("#"):
            pieces = [text]
            while (len(text) - len(text.rstrip("$"))) % 2:
                following = next(lines, None)
                if following is None:
                    whole = "\n".join(pieces)
                    raise Line(file, number, whole).error(len(whole), "unexpected end of file")
                text = following[1]
                pieces.append(text)
            text = "\n".join(pieces)
        yield number, text


def keyword(line: Line) -> tuple[str, int]:
    """The word that opens a statement, and where the rest starts."""
    if word := WORD.match(line.text):
        return word[1], word.end()
    if line.text.startswith("\t"):
        raise line.error(0, "tabs are not allowed", "Indent with spaces.")
    raise line.error(0, "unexpected indent" if line.text.startswith(" ") else "expected a statement")


def binding(line: Line) -> tuple[str, int]:
    """The name in `name = value`, and where the value starts."""
    match = _BINDING.match(line.text)
    assert match
    if not match[2]:
        raise line.error(match.end(), "expected '='" if match[1] else "expected a variable name")
    return match[1], match.end()


def header(line: Line, start: int) -> re.Match[str]:
    """The path lists and the rule of a `build` line, as the groups named above."""
    match = _HEADER.match(line.text, start)
    assert match
    if match[RULE] is None:
        raise line.error(match.end(), "expected a rule name" if match[_COLON] else "expected ':'")
    expect_end(line, match.end())
    return match


def path_list(line: Line, start: int) -> list[tuple[int, Template]]:
    """The paths that make up the rest of the line."""
    match = _PATH_LIST.match(line.text, start)
    assert match
    expect_end(line, match.end())
    return paths(line, start, match.end())


def paths(line: Line, start: int, end: int) -> list[tuple[int, Template]]:
    """Each path between two offsets, with its own offset."""
    return [(m.start(), template(line, *m.span())) for m in _PATH.finditer(line.text, start, end) if m[1]]


def expect_end(line: Line, offset: int) -> None:
    if offset < len(line.text):
        raise line.error(offset, f"expected the end of the line, got '{line.text[offset]}'")


def template(line: Line, start: int, end: int) -> Template:
    text = line.text
    parts: list[str] = []
    literal: list[str] = []
    for escape in _ESCAPE.finditer(text, start, end):
        if escape.lastindex is None:
            raise line.error(escape.start(), "bad $-escape", "Write a literal $ as $$.")
        literal.append(text[start : escape.start()])
        start = escape.end()
        if name := escape[1] or escape[2]:
            parts += "".join(literal), name
            literal.clear()
        elif escape[3]:
            literal.append(escape[3])
    literal.append(text[start:end])
    parts.append("".join(literal))
    return Template(tuple(parts), tuple(parts[1::2]))


def version(text: str) -> tuple[int, int]:
    match = _VERSION.match(text)
    assert match
    return int(match[1] or 0), int(match[2] or 0)
