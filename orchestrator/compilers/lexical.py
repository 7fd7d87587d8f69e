"""One lexical look at a source file, for what a depfile cannot say.

It errs on the side of finding too much: a name in an inactive branch costs at most a needless compile.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from orchestrator.compilers import stamps
from orchestrator.compilers.stamps import Stamps
from orchestrator.sandbox.files import Files
from orchestrator.store.digests import digest_bytes

_SPLICE = re.compile(rb"\\[ \t]*\n")
_INCLUDE = re.compile(rb'include(?:_next)?\s*+(\(?)\s*+(?:<([^>\n]+)>|"([^"\n]+)")')
_COMPUTED_INCLUDE = re.compile(rb"#[ \t]*include(?:_next)?[ \t]+[A-Za-z_]")
_COMPUTED_PROBE = re.compile(rb"__has_include(?:_next)?\s*\(\s*[A-Za-z_]")
_DEFINES_A_PROBE = re.compile(rb"define[ \t]+(\w+).{0,500}?__has_include")
# Where it is neither called nor tested for, a macro stands for it.
_UNCALLED_PROBE = re.compile(
    rb"(\b(?:(?:el)?ifn?def|undef|defined)[\s(]++)?__has_include(?:_next)?\b(?!\s*\()"
)
_DIRECTIVE = re.compile(rb"[#:][ \t]*(?:define|if|elif)\b.*")  # `%:` is a `#` too
_MENTION = re.compile(
    rb'[<"]([\w./+-]+|[^<>"\n\0]{1,255}\.\w+)(?=[>"])|'
    rb"\(\s*([\w/+-]+\.(?:h|in|cuh)\w*)\s*\)"  # to be quoted by a macro
)
_PASSES_A_NAME = re.compile(rb"define[ \t]+\w+\([^)\n]+\).{0,500}?\([ \t]*<[^<>\n]+>[ \t]*\)")
# As in `__has_include(STRING(NAME.h))` and `#define HAS(x) __has_include(<x.h>)`.
_ASSEMBLED_PROBE = re.compile(
    rb"__has_include(?:_next)?\s*\(\s*\w+\s*\(|"
    rb"define[ \t]+\w+\([^)\n]+\).{0,500}?__has_include(?:_next)?\s*\(\s*[<#]"
)
# A name counts only if it ends as it began. Any other is put together by the compiler or the assembler.
_EMBED = re.compile(
    rb'(?:(?i:\.incbin)|\(\s*incbin(?=\s*\))|(?i:\.include)(?=\s+\\?")|'
    rb"#[ \t]*embed|__has_embed\s*\()(?!\w)\s*"
    rb'(?:(\\?")([^"\\\n]+)\1|<([^>\n]+)>)?'
)
# As the preprocessor reads them, an unclosed quote takes the rest of its line. What the file never
# closes was misread, and stays as code.
_TOKEN = re.compile(
    rb"(?=[\"'/\dRuUL])(?:"  # Most characters start none.
    rb'(?P<string>"(?:[^"\\\n]|\\.)*+"|\b(?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)")|'
    rb"(?P<comment>//[^\n]*|/\*.*?\*/)|"
    rb"\b\d(?:'?\w|\.)*+|'(?:[^'\\\n]|\\.)*+'?|"
    rb'"[^\n]*|/\*.*|\b(?:u8|[uUL])?R"[^\s()\\]{0,16}\(.*)',
    re.DOTALL,
)
_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_DEFINITION = re.compile(rb"\n[ \t]*+#[ \t]*define\b(?:.*\\\n)*.*")
_INDENTATION = re.compile(rb"\n[ \t]*")
_PRAGMA_OF_A_MACRO = re.compile(
    rb'ragma(?:\s+|\s*\(\s*")(?:pack|unroll|clang\s+loop|GCC\s+unroll)[^\n/]*?\b[A-Z_][A-Z\d_]*\b'
)
# Stripping comments is slow. Only a file with one of these, or with the clock, needs it.
_RARE_WORDS = (b"incbin", b".include", b"__has_include")
_EMBED_AS_A_WORD = re.compile(rb"embed(?!\w)")
_C_EMBED = re.compile(rb"#[ \t]*embed\b|__has_embed\s*\(")
_COMMENT_IN_INCLUDE = re.compile(rb"#[ \t]*+(?:include(?:_next)?[ \t]*+)?/\*")
_ONCE = re.compile(rb"pragma[ \t]+once")
_REMEMBERED = 1_500_000  # names, with ten more for each file: at most about 50 MB
TIMESTAMP = "__TIMESTAMP__"
_NO_MACROS: frozenset[str] = frozenset()
PREDEFINED = "stdc-predef.h"  # GCC includes it unasked.


@dataclass(frozen=True, slots=True)
class Marks:
    includes: tuple[str, ...]
    quoted: tuple[str, ...]  # those that are first looked for beside this file
    probes: tuple[str, ...]  # names in `__has_include`
    mentions: tuple[str, ...]  # names in macros, which a computed probe may use
    embeds: tuple[str, ...]  # `.incbin`, `#embed` and `.include`
    embeds_any: bool  # also under a name that is put together
    computes_include: bool
    computes_probe: bool
    passes_name: bool  # from one macro to another, as in `#define HAS_OP(x) HAS(<ops/x.h>)`
    hides_a_name: bool  # as in `#if __has_include(CONFIG)`
    clock: frozenset[str]  # the macros of the clock that it mentions
    layout: str  # a digest of the text but for its macros, which says where each token stands
    once: bool
    hides_macro: bool  # in a pragma, where clang expands it and its preprocessor does not
    stamps: Stamps | None

    is_unsure: bool = False  # The file was being written, so nothing is known of it.

    @property
    def is_unusual(self) -> bool:
        """Whether it bears on how the rest of a compile's text is to be read."""
        computes = self.computes_include or self.computes_probe or self.passes_name or self.hides_a_name
        return computes or self.embeds_any or bool(self.clock) or self.is_unsure


class Scanner:
    """Scans each text once. Safe in a thread."""

    def __init__(self) -> None:
        self._by_digest: dict[str, Marks] = {}
        self._names = 0
        self.of_defines = lru_cache(maxsize=256)(_of_defines)

    def knows(self, digest: str) -> bool:
        return digest in self._by_digest

    def marks_of(self, files: Files, path: str, digest: str) -> Marks:
        if marks := self._by_digest.get(digest):
            return marks
        try:
            text = files.read(path)
        except OSError:
            text = b""
        if digest_bytes(text) != digest:  # A command that writes the workspace itself is at work.
            return replace(EMPTY, is_unsure=True)
        if self._names >= _REMEMBERED:
            self._by_digest, self._names = {}, 0
        marks = scan(text)
        self._names += 10 + sum(map(len, (marks.includes, marks.quoted, marks.probes, marks.mentions)))
        return self._by_digest.setdefault(digest, marks)

    def marks_of_all(self, files: Files, paths: Sequence[str], digests: Sequence[str]) -> list[Marks]:
        """For those of the paths that are files."""
        return [
            known or self.marks_of(files, path, digest)
            for path, digest, known in zip(paths, digests, map(self._by_digest.get, digests), strict=True)
            if digest
        ]


def hides_a_name(marks: Sequence[Marks]) -> bool:
    """Whether a compile of these texts may probe for a file that they do not spell out."""
    return any(each.hides_a_name for each in marks) or (
        any(each.passes_name for each in marks) and any(each.computes_probe for each in marks)
    )


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    """A set would take eight times the memory."""
    return tuple(sorted(set(names)))


def _of_defines(defines: tuple[str, ...]) -> Marks:
    """The values of a command's `-D`, which reach the compiler as a source's text does."""
    macros = (define.partition("=") for define in defines)
    # Without its name: `-D__DATE__=0` does not use the clock.
    lines = (f"#define _{''.join(head.partition('(')[1:])} {value}" for head, _, value in macros)
    return scan(os.fsencode("\n".join(lines)))


def scan(text: bytes) -> Marks:
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    layout = digest_bytes(_DEFINITION.sub(_blank_lines, b"\n" + text)[1:].rstrip())
    stamped = stamps.find(text)
    text = _SPLICE.sub(b"", text)
    is_rare = any(map(text.lower().__contains__, _RARE_WORDS)) or _EMBED_AS_A_WORD.search(text)
    code = bare = b""
    if is_rare or any(each.search(text) for each in (_PRAGMA_OF_A_MACRO, _CLOCK, _COMMENT_IN_INCLUDE)):
        code = _without("comment", text)
        bare = _without("string", code) if b"__has_include" in code or _CLOCK.search(code) else b""
        text += b"\n" + code  # Both count: `<a//b.h>` only looks like a comment.
    found = [
        (call, sys.intern(os.fsdecode(angled or quoted)), quoted)
        for call, angled, quoted in _INCLUDE.findall(text)
    ]
    directives = b"\n".join(_DIRECTIVE.findall(text))
    embeds = [os.fsdecode(quoted or angled) for _, quoted, angled in _EMBED.findall(code)]
    return Marks(
        includes=_distinct(name for call, name, _ in found if not call),
        quoted=_distinct(name for call, name, quoted in found if quoted and not call),
        probes=_distinct(name for call, name, _ in found if call),
        mentions=_distinct(os.fsdecode(quoted or plain) for quoted, plain in _MENTION.findall(directives)),
        embeds=_distinct(filter(None, embeds)),
        embeds_any=bool(embeds),
        computes_include=bool(_COMPUTED_INCLUDE.search(text)),
        computes_probe=bool(_COMPUTED_PROBE.search(text)) or not all(_UNCALLED_PROBE.findall(bare)),
        passes_name=bool(_PASSES_A_NAME.search(directives)),
        hides_a_name=_tests_a_macro(directives)
        or bool(_ASSEMBLED_PROBE.search(bare) or _C_EMBED.search(code)),
        clock=frozenset(map(bytes.decode, _CLOCK.findall(bare))) or _NO_MACROS,
        layout=layout,
        once=bool(_ONCE.search(text)),
        hides_macro=bool(_PRAGMA_OF_A_MACRO.search(code)),
        stamps=stamped,
    )


def count_of(name: str, text: bytes) -> int:
    """How often the word stands in the text, be it in a comment or a string."""
    text = _SPLICE.sub(b"", text.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    return len(re.findall(rb"\b%b\b" % name.encode(), text)) if name.encode() in text else 0


def _tests_a_macro(directives: bytes) -> bool:
    """Also through a macro that stands for `__has_include`, if this text defines it or its name tells."""
    if b"include" not in directives.lower():
        return False
    names = b"|".join([rb"(?i:\w*has_?include\w*)", *_DEFINES_A_PROBE.findall(directives)])
    return bool(re.search(rb"(?m)^.[ \t]*(?:el)?if\b.*\b(?:%b)\s*\(\s*[A-Za-z_]" % names, directives))


def _blank_lines(definition: re.Match[bytes]) -> bytes:
    """What only looks like a definition, at the end of a comment or a raw string, may have code after it."""
    text = definition[0]
    has_code = text.count(b"*/") > text.count(b"/*") or b')"' in text
    return text if has_code else b"".join(_INDENTATION.findall(text))  # -Wmisleading-indentation reads that.


def defining_lines(text: bytes) -> set[int]:
    """The numbers of those that a layout leaves out."""
    text = b"\n" + text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines, line, reached = set[int](), 0, 0
    for found in _DEFINITION.finditer(text):
        line += text.count(b"\n", reached, found.start())
        lines.update(range(line + 1, line + 1 + found[0].count(b"\n")))
        reached = found.start()
    return lines


def _without(kind: str, text: bytes) -> bytes:
    return _TOKEN.sub(lambda match: b" " if match[kind] else match[0], text)


EMPTY = scan(b"")
