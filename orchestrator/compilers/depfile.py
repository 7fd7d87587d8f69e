"""Depfiles: the Makefile rules in which a compiler lists what it read."""

import re
from collections.abc import Callable, Collection
from functools import partial

_SEPARATOR = re.compile(r":(?:[ \t]|$)")
# Backslashes pair up, so a blank is part of a name only after an odd number of them.
_NAME = re.compile(r"(?:[^\\ \t]++|\\.?)++")
_ESCAPE = re.compile(r"(\\++)([ \t#:]?)|\$\$")


def parse_depfile(text: str, exists: Callable[[str], object] | None = None) -> list[str]:
    """The prerequisites of all rules: in order, unescaped, each once, spelled as the compiler did.

    `exists` settles a name that can be read in several ways.
    Raises ValueError for text that is not a list of rules.
    """
    if "\0" in text:
        raise ValueError("the depfile holds a NUL character")
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    names: list[str] = []
    for rule in text.replace("\\\n", " ").split("\n"):
        if not rule or rule[0] == "#" or (rule[-1] == ":" and " " not in rule and "\t" not in rule):
            continue
        separator = _SEPARATOR.search(rule)
        if separator and rule[: separator.start()].strip(" \t"):
            names += _names(rule[separator.end() :], exists)
        elif rule.strip(" \t"):
            raise ValueError(f"expected 'target: prerequisites' in the depfile, got {rule[:80]!r}")
    return list(dict.fromkeys(filter(None, names)))


def _names(text: str, exists: Callable[[str], object] | None) -> list[str]:
    if "\\" in text or "$" in text:
        return [name for escaped in _NAME.findall(text) for name in _readings(escaped, exists)]
    # Not split(): a no-break space or a form feed is part of a name.
    return text.replace("\t", " ").split(" ")


def _readings(escaped: str, exists: Callable[[str], object] | None) -> list[str]:
    """Compilers disagree on whether they escape a colon and a dollar sign."""
    usual = _ESCAPE.sub(partial(_unescape, ()), escaped)
    if not (exists and ("\\:" in escaped or "$$" in escaped)):
        return [usual]
    others = (_ESCAPE.sub(partial(_unescape, kept), escaped) for kept in ([":"], ["$"], [":", "$"]))
    return list(filter(exists, (usual, *others))) or [usual]


def _unescape(kept: Collection[str], escape: re.Match[str]) -> str:
    backslashes, following = escape.groups()
    if escape[0][-1] in kept:
        return escape[0]
    if backslashes is None:
        return "$"
    if following in (" ", "\t"):
        return "\\" * (len(backslashes) // 2) + following
    return escape[0][1:] if following else escape[0]
