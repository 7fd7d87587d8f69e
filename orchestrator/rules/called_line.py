"""Reads a call of a compiler by make or setuptools: is it a probe, and what depfile does it want?"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.compilers.compile_line import CompileLine, depfile_options
from orchestrator.sandbox.host_view import within

_PROBE_FOLDER = re.compile(r"/(CMakeFiles|meson-private)/")
_PROBE_FILE = re.compile(r"(^|/)conftest|^-$|^/dev/")
_WORK = re.compile(r"-c|--compile|-dc|--device-c|-MM?|-o.*|--output-file.*")
_ESCAPED = re.compile(r"[ \t#]")
# With these, the compiler may print or write something that no job brings back.
_TELLS_MORE = re.compile(r"@.*|-v|--verbose|-###|--?dryrun|-H|-ftime-report.*|-Wp,-M(?!M?D,[^,]+$).*")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
DEPFILE_VARIABLES = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES")


def is_probe(words: Sequence[str], folder: str) -> bool:
    """Too short to be worth a slot. One that reads a pipe could also wait for the slot's holder."""
    return (
        bool(_PROBE_FOLDER.search(f"{folder}/"))
        or any(map(_PROBE_FILE.search, words))
        or not any(map(_WORK.fullmatch, words))
    )


def is_probe_of_a_file(words: Sequence[str], folder: str) -> bool:
    """As autoconf's, Meson's and those by which CMake tells compilers apart."""
    is_known = _PROBE_FOLDER.search(f"{folder}/") or any("conftest" in word for word in words)
    reads_a_pipe = any(word == "-" or word.startswith(("/dev/", "/proc/")) for word in words)
    return bool(is_known) and not reads_a_pipe and any(word.endswith(_SOURCES) for word in words)


def tells_more(words: Sequence[str]) -> bool:
    return any(map(_TELLS_MORE.fullmatch, words))


@dataclass(frozen=True)
class Depfile:
    path: str
    targets: str
    has_system_headers: bool
    has_phonies: bool  # a rule for each header, so that make survives its removal

    def text(self, reads: Iterable[str], folder: str, system: Sequence[str]) -> str:
        """The first read is the source. Paths in `folder` are made relative."""
        source, *headers = (
            _escaped(path.removeprefix(f"{folder}/") if folder else path)
            for number, path in enumerate(reads)
            if not number or self.has_system_headers or not within(path, system)
        )
        rule = " \\\n ".join([f"{self.targets}: {source}", *headers])
        return "".join(f"{line}\n" for line in (rule, *(f"{name}:" for name in headers if self.has_phonies)))


def depfile_of(words: Sequence[str], line: CompileLine, family: str) -> Depfile | None:
    options = depfile_options(words)
    asking = [flag for flag, _ in options if re.match(r"-MM?D$|-Wp,|--generate", flag)]
    if not asking or line.language == "assembler":
        return None
    output = next(
        (words[at + 1] for at, word in enumerate(words) if word in ("-o", "--output-file")), line.output
    )
    paths = [flag.split(",")[2] for flag in asking if flag.startswith("-Wp,")]
    if paths and family == "gcc":  # Its preprocessor knows nothing of -o.
        output = f"{posixpath.splitext(posixpath.basename(line.source))[0]}.o"
    paths += (value for flag, value in options if flag in ("-MF", "--dependency-output"))
    targets = [
        _escaped(value) if flag == "-MQ" else value
        for flag, value in options
        if flag in ("-MT", "-MQ", "--dependency-target-name")
    ]
    return Depfile(
        paths[-1] if paths else f"{posixpath.splitext(output)[0]}.d",
        " ".join(targets) or _escaped(output),
        not any("-MMD" in flag or "nonsystem" in flag for flag in asking),
        ("-MP", "") in options,
    )


def _escaped(path: str) -> str:
    return _ESCAPED.sub(r"\\\g<0>", path.replace("$", "$$"))
