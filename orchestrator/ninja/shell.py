"""Reads a shell command far enough to see its programs and their arguments."""

import posixpath
import re
import sys
from dataclasses import dataclass

_TOKEN = re.compile(r"""(&&)|((?:[^\s'"\\;&|<>()`]+|\\.|'[^']*'|"(?:[^"\\]+|\\.)*+")++)|\S|\n""", re.DOTALL)
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]+|\\.)*+)\"""", re.DOTALL)
_ESCAPED = re.compile(r'\\([$`"\\])')
_SPECIAL = re.compile(r"""[\\'"$*?~#]""")
_EXPANDS = re.compile(r"[$`*?]|^[~#]")


@dataclass(frozen=True)
class Simple:
    """One command of an `a && b && c` chain."""

    words: list[str]
    folder: str  # after the chain's `cd`s so far
    starts: tuple[int, ...]  # the offset of each word
    end: int  # the offset of its last character, plus one
    literal: bool  # the shell would pass exactly these words, and do nothing else

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0])

    def cmake_tool(self) -> str:
        """The X of `cmake -E X`."""
        return (
            self.words[2] if self.program == "cmake" and self.words[1:2] == ["-E"] and self.words[2:] else ""
        )


def split(command: str, folder: str) -> list[Simple]:
    """The chain's commands, without each `:` and plain `cd`."""
    chain = []
    words: list[str] = []
    starts: list[int] = []
    literal, end = True, 0
    for token in _TOKEN.finditer(f"{command} &&"):
        if word := token[2]:
            if _SPECIAL.search(word):
                literal = literal and not _expands(word)
                word = _QUOTED.sub(_unquote, word)
            words.append(sys.intern(word))  # Thousands of commands have the same flags.
            starts.append(token.start())
            end = token.end()
        elif not token[1]:
            literal = False
        else:
            if literal and len(words) == 2 and words[0] == "cd":
                folder = posixpath.normpath(posixpath.join(folder, words[1]))
            elif words and (words != [":"] or not literal):
                chain.append(Simple(words, folder, tuple(starts), end, literal))
            words, starts, literal = [], [], True
    return chain


def words_of(response_file: str) -> list[str]:
    """Compilers quote their response files as the shell would, and expand nothing."""
    words = re.findall(r"""(?:[^\s'"\\]+|\\.|'[^']*'|"(?:[^"\\]+|\\.)*+")++""", response_file, re.DOTALL)
    return [_QUOTED.sub(_unquote, word) for word in words]


def pieces(word: str) -> list[str]:
    """What in an argument could be a file's name: `-Wl,--version-script=x.map` holds `x.map`."""
    found = dict.fromkeys([word, *re.split("[=,;]", word)])
    return [piece.removeprefix("@") for piece in found if piece[:1] not in "-"]


def _unquote(match: re.Match[str]) -> str:
    return match[1] or match[2] or _ESCAPED.sub(r"\1", match[3] or "")


def _expands(word: str) -> bool:
    def bare(match: re.Match[str]) -> str:
        return "$" if re.search("[$`]", _ESCAPED.sub("", match[3] or "")) else "_"

    return bool(_EXPANDS.search(_QUOTED.sub(bare, word)))
