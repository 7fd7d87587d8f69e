"""Recognises links and archives, and whether anything else rides along with them."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from orchestrator.compilers.depfile import parse_depfile
from orchestrator.rules.compile_line import COMPILER, OBJECTS, names_source, without_launcher
from orchestrator.rules.shell import Simple

_ARCHIVER = re.compile(r"(?:.*-)?(?:ar|ranlib)(?:-[\d.]+)?")
_LINKER = re.compile(r"cc|cxx|\+\+|fortran|^ld")
_LINKER_RULE = re.compile(r"_LINKER(_|$)")  # CMake's and Meson's. Under it, a wrapper may have any name.
_THIN = re.compile(r"--thin|-?[a-zA-Z]*T[a-zA-Z]*")
_SYMLINKERS = ("cmake_symlink_library", "cmake_symlink_executable")


@dataclass(frozen=True)
class LinkLine:
    pure: bool  # no PRE_LINK or POST_BUILD command, and no source
    compiles: bool  # It is given a source, whose headers no linker lists.
    ends: tuple[int, ...]  # in the command's text, where each command of the link proper ends
    driver: Simple | None  # the compiler that links, if one does
    candidates: tuple[str, ...]  # where each -l library could be, given the -L folders
    folders: tuple[str, ...]  # where it searches, before the linker's own folders
    thin: bool  # an archive that only names its members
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
    pure, cleared, thin, appends = True, False, False, False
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
                thin |= any(_THIN.fullmatch(word) for word in words[1:3])
                appends |= not cleared
        if linking:
            ends.append(simple.end)
        elif simple.literal and _clears(simple) and makes_output(simple, words[-1:]):
            cleared |= simple.cmake_tool() != "touch"
        else:
            pure = False
    if not ends:
        return None
    folders, names = _search(expanded, driver.folder) if driver else ((), ())
    candidates = tuple(posixpath.join(folder, name) for folder in folders for name in names)
    compiles = bool(driver and names_source(expanded))
    return LinkLine(pure and not compiles, compiles, tuple(ends), driver, candidates, folders, thin, appends)


def read_dependencies(text: str) -> list[str]:
    """GNU ld puts one name on a line and, unlike other linkers, escapes nothing. Returns both readings."""
    lines = text.partition("\n\n")[0].splitlines()[1:]
    names = [line.removesuffix("\\").strip() for line in lines]
    try:
        return [*names, *parse_depfile(text)]
    except ValueError:
        return names


def _links(words: Sequence[str], arguments: Sequence[str]) -> bool:
    if "-o" not in words[:-1] or not {"-c", "-E", "-S", "-M", "-ptx", "-cubin"}.isdisjoint(words):
        return False
    return any(word.endswith(OBJECTS) for word in arguments if word != words[words.index("-o") + 1])


def _clears(simple: Simple) -> bool:
    """CMake removes an archive before it makes it, and touches it afterwards."""
    return simple.cmake_tool() in ("rm", "remove", "touch") or simple.program == "rm"


def _search(arguments: Sequence[str], folder: str) -> tuple[tuple[str, ...], list[str]]:
    """The -L folders, and the names that the -l libraries could have."""
    words = [
        word.replace("--library-path=", "-L").replace("--library=", "-l")
        for argument in arguments
        for word in (argument.split(",")[1:] if argument.startswith("-Wl,") else [argument])
        if word != "-Xlinker"
    ]

    def values(flag: str) -> list[str]:
        pairs = zip(words, [*words[1:], ""], strict=True)
        return [word[2:] or following for word, following in pairs if word.startswith(flag)]

    names = [
        file
        for name in values("-l")
        for file in ([name[1:]] if name[:1] == ":" else [f"lib{name}.so", f"lib{name}.a"])
    ]
    return tuple(posixpath.join(folder, place) for place in values("-L")), names
