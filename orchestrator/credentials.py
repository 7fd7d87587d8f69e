"""Finds values that look like credentials, and masks them in text that Orch keeps or shows."""

import re
from collections.abc import Iterator

MASKED = "***"
_NAME = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|(API|ACCESS|PRIVATE|LICEN[CS]E)KEY|"
    r"(^|_)(KEYS?|PASS|PWD|PAT|AUTH|AUTHORIZATION|PRIVATE|SESSION|DSN|WEBHOOK|SIG|SIGNATURE)(_|$)",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIRS?|ROOT|LIBRAR(Y|IES))$", re.IGNORECASE)
_NAMES_A_PROPERTY = re.compile(
    r"_(SIZE|LEN|LENGTH|BITS|BYTES|COUNT|MAX|MIN|LIMIT|TIMEOUT|TYPE|KIND|MODE|FORMAT|VERSION|LEVEL|"
    r"BACKEND|PROVIDER|METHOD|SCHEME|ALGO|ALGORITHM|IMPL)$",
    re.IGNORECASE,
)
_SWITCH = re.compile(r"\d{0,3}|on|off|true|false|yes|no", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)(?!\[)(?:(?<=http://)|(?<=https://)|(?=[^/\s@]{0,200}:))[^/\s]{1,1000}(?=@)")
_TOKEN = re.compile(
    r"\b(?:gh[opsu]_|github_pat_|glpat-|hf_|pypi-|sk-|xox[abp]-|orch_[cw]_)(?=[\w-]{0,200}[\dA-Z])[\w-]{20,}|"
    r"\b(?:AKIA|ASIA)[A-Z\d]{16}\b|(?<=Bearer )[\w.~+/=-]{8,}|"
    r"(?<=PRIVATE KEY-----)[\s\w+/=\\]{16,}"
)
_SETTING = re.compile(
    r"(?<![\w-])(?:-D|--?|(?<=[?&])|(?=[A-Z\d_]{1,100}[:=]))(?P<name>\w[\w-]{0,100})(?::[A-Z]{1,20})?="
)
_VALUE = re.compile(
    r"""(?:"(?:[^"\\\n]|\\.){0,1000}"|\\{1,8}"[^"\n]{0,1000}"|'[^'\n]{0,1000}'|[^\s&;"'`])"""
    r"""(?:[^\s&;"'`]{0,2000}[^\s&;"'`,])?"""
)


def is_credential(name: str, value: str) -> bool:
    """`USE_AUTH=1` is only a switch."""
    is_named = _is_suspect(name) and not _SWITCH.fullmatch(value)
    return bool(is_named or _LOGIN.search(value) or _TOKEN.search(value))


def masked(text: str) -> str:
    """For credentials that show what they are: by their form, or by the name before them."""
    pieces, reached = [], 0
    for start, end in sorted(spans_in(text)):
        if start >= reached:
            pieces += [text[reached:start], MASKED]
        reached = max(reached, end)
    return "".join([*pieces, text[reached:]])


def spans_in(text: str) -> Iterator[tuple[int, int]]:
    if "://" in text:
        yield from (found.span() for found in _LOGIN.finditer(text))
    yield from (found.span() for found in _TOKEN.finditer(text))
    reached = 0
    for found in _SETTING.finditer(text):
        is_named = found.end() > reached and _names_a_secret(found["name"])
        value = is_named and not text.startswith("/orch/", found.end()) and _VALUE.match(text, found.end())
        if value and is_secret_setting(found["name"], value[0].strip("\\\"'")):
            reached = value.end()
            yield value.span()


def is_secret_setting(name: str, value: str) -> bool:
    return _names_a_secret(name) and not value.startswith("/orch/") and not _SWITCH.fullmatch(value)


def _names_a_secret(name: str) -> bool:
    return _is_suspect(name) and not _NAMES_A_PLACE.search(name.replace("-", "_"))


def _is_suspect(name: str) -> bool:
    name = name.replace("-", "_")
    return bool(_NAME.search(name)) and not _NAMES_A_PROPERTY.search(name)
