"""Depfiles: the Makefile rules in which a compiler lists what it read."""

import re

_SEPARATOR = re.compile(r":(?:[ \t]|$)")
# Backslashes pair up, so a blank is part of a name only after an odd number of them.
_NAME = re.compile(r"(?:[^\\ \t]++|\\.?)++")
_ESCAPE = re.compile(r"(\\++)([ \t#:]?)|\$\$")


def parse_depfile(text: str) -> list[str]:
    """The prerequisites of all rules: in order, unescaped, each once, spelled as the compiler did.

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
            names += _names(rule[separator.end() :])
        elif rule.strip(" \t"):
            raise ValueError(f"expected 'target: prerequisites' in the depfile, got {rule[:80]!r}")
    return list(dict.fromkeys(filter(None, names)))


def _names(text: str) -> list[str]:
    if "\\" in text or "$" in text:
        return [_ESCAPE.sub(_unescape, name) for name in _NAME.findall(text)]
    # Not split(): a no-break space or a form feed is part of a name.
    return text.replace("\t", " ").split(" ")


def _unescape(escape: re.Match[str]) -> str:
    backslashes, following = escape.groups()
    if backslashes is None:
        return "$"
    if following in (" ", "\t"):
        return "\\" * (len(backslashes) // 2) + following
    # `\:` is a colon, as in ninja: some compilers escape it, and no name is likely to hold the pair.
    return escape[0][1:] if following else escape[0]
