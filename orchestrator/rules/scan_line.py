"""Recognises the scan for C++20 modules that CMake 3.28 and later runs before each compile.

It reads what the compile would, so it is keyed and placed as one.
"""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.ninja.shell import Simple

_REDIRECTED = 'exec "$@" > "$0"'


@dataclass(frozen=True)
class Scan:
    compile: list[str]  # the words of a compile of the same source
    output: str  # as the command names it
    scanner: tuple[str, ...] = ()  # clang's, and its own arguments

    def argv(self, compile: Sequence[str]) -> tuple[str, ...]:
        """From the compile's, as Orch would run that."""
        if self.scanner:
            return ("/bin/sh", "-c", _REDIRECTED, self.output, *self.scanner, "--", *compile)
        words = ["-E" if word == "-c" else word for word in compile]
        words[words.index("-o") + 1] = "/dev/null"  # Nothing reads the preprocessed text.
        return tuple(words)


def parse(chain: Sequence[Simple], words: list[str], command: str) -> Scan | None:
    """`words` are those of the chain's first command, with its response files expanded."""
    if len(chain) == 1 and chain[0].literal and "-E" in words and "-o" in words[:-1]:
        outputs = [word.partition("=")[2] for word in words if word.startswith("-fdeps-file=")]
        compile = ["-c" if word == "-E" else word for word in words]
        compile[words.index("-o") + 1] = "scanned.o"
        return Scan(compile, outputs[-1]) if outputs else None
    if len(chain) == 2 and posixpath.basename(words[0]).startswith("clang-scan-deps") and "--" in words[:-3]:
        first, move, at = chain[0], chain[1], words.index("--")
        before = command[: first.starts[-1]].rstrip()
        is_plain = before.endswith(">") and not any(sign in before[:-1] for sign in "$`*?|;<>")
        if is_plain and move.literal and move.words[:-1] == ["mv", words[-1]]:
            return Scan(words[at + 1 : -1], move.words[-1], tuple(words[:at]))
    return None
