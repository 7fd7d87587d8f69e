"""Recognises links and archives, and whether anything else rides along with them."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from orchestrator.compilers.compile_line import OBJECTS, names_source, without_launcher
from orchestrator.compilers.names import COMPILER
from orchestrator.ninja.shell import Simple

_ARCHIVER = re.compile(r"(?:.*-)?(?:ar|ranlib)(?:-[\d.]+)?")
_LINKER = re.compile(r"cc|cxx|\+\+|fortran|^ld")
_LINKER_RULE = re.compile(r"_LINKER(_|$)")  # CMake's and Meson's. Under it, a wrapper may have any name.
_SYMLINKERS = ("cmake_symlink_library", "cmake_symlink_executable")


@dataclass(frozen=True)
class LinkLine:
    pure: bool  # no PRE_LINK or POST_BUILD command, and no source
    compiles: bool  # It is given a source, which may use the clock.
    ends: tuple[int, ...]  # in the command's text, where each command of the link proper ends
    driver: Simple | None  # the compiler that links, if one does
    appends: bool  # to an archive that may be there already


def parse(
    chain: Sequence[Simple],
    outputs: Collection[str],
    arguments: Callable[[Simple], list[str]],
    rule: str,
) -> LinkLine | None:
    """`outputs` are absolute. `arguments` gives a command's words with its response files expanded."""

    def makes_output(simple: Simple, names: Sequence[str]) -> bool:
        return any(posixpath.normpath(posixpath.join(simple.folder, name)) in outputs for name in names)

    driver, is_linker_rule = None, _LINKER_RULE.search(rule)
    ends: list[int] = []
    expanded: list[str] = []  # the driver's words
    pure, cleared, appends = True, False, False
    for simple in chain:
        words = without_launcher(simple.words)
        program = posixpath.basename(words[0])
        may_link = is_linker_rule or COMPILER.fullmatch(program) or _LINKER.search(program)
        if simple.literal and not driver and may_link and _links(words, expanded := arguments(simple)):
            linking = makes_output(simple, [words[words.index("-o") + 1]])
            driver = simple if linking else None
        else:
            tool = bool(_ARCHIVER.fullmatch(program)) or simple.cmake_tool() in _SYMLINKERS
            linking = simple.literal and tool and makes_output(simple, words[1:])
            if linking and _ARCHIVER.fullmatch(program) and "ranlib" not in program:
                appends |= not cleared
        if linking:
            ends.append(simple.end)
        elif simple.literal and _clears(simple) and makes_output(simple, words[-1:]):
            cleared |= simple.cmake_tool() != "touch"
        else:
            pure = False
    if not ends:
        return None
    compiles = bool(driver and names_source(expanded))
    return LinkLine(pure and not compiles, compiles, tuple(ends), driver, appends)


def _links(words: Sequence[str], arguments: Sequence[str]) -> bool:
    if "-o" not in words[:-1] or not {"-c", "-E", "-S", "-M", "-ptx", "-cubin"}.isdisjoint(words):
        return False
    return any(word.endswith(OBJECTS) for word in arguments if word != words[words.index("-o") + 1])


def _clears(simple: Simple) -> bool:
    """CMake removes an archive before it makes it, and touches it afterwards."""
    return simple.cmake_tool() in ("rm", "remove", "touch") or simple.program == "rm"
