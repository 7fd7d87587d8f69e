"""Recognises a compile by its arguments: one source in, one object out."""

import posixpath
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.compilers import clang_config, nvcc
from orchestrator.compilers.names import COMPILER
from orchestrator.ninja import shell

OBJECTS = (".o", ".obj", ".gch", ".pch")
LAUNCHERS = ("ccache", "sccache")

_LANGUAGES = {
    **dict.fromkeys((".c", ".h"), "c"),
    **dict.fromkeys((".cc", ".cpp", ".cxx", ".c++", ".cp", ".C", ".CPP", ".hh", ".hpp", ".hxx"), "c++"),
    **dict.fromkeys((".S", ".sx"), "assembler-with-cpp"),
    ".s": "assembler",
    ".cu": "cu",
}
_SEARCH = ("-I", "-isystem", "-iquote", "-idirafter", "-cxx-isystem", "--include-path", "--system-include")
_OUTPUT = ("-o", "--output-file")
_JOINED_OUTPUT = re.compile(r"-o[^=]+\.o")
_FORCED = ("-include", "-imacros", "--pre-include")
# These choose programs, a target or the built-in search path.
_SELECTING = (
    "-B",
    "--sysroot",
    "-isysroot",
    "-target",
    "--target",
    "--gcc-toolchain",
    "-ccbin",
    "--compiler-bindir",
)
_SELECTING_ALONE = re.compile(
    r"-m(32|64|x32)|-nostdinc.*|-stdlib=.*|-f(no-)?integrated-as|--?specs=.*|-.*=native"
)
_DEPFILE = ("-MF", "-MT", "-MQ", "--dependency-output", "--dependency-target-name")
_DEPFILE_ALONE = re.compile(r"-M?MD|-MP|-Wp,-M?MD,.*|--generate-(nonsystem-)?dependencies-with-compile")
# Each names a file that the compile writes beside its object.
_SIDE_FILES = (
    "-MJ",
    "--serialize-diagnostics",
    "-aux-info",
    "--time",
    "--fdevice-time-trace",
    "-fdevice-time-trace",
)
_OF_GCC_AND_CLANG = """
    -x -D -U -L -l -Xclang -Xassembler -Xpreprocessor -Xlinker -Xarch_host -Xarch_device -Xcuda-ptxas -mllvm
    --param -wrapper -include-pch -iprefix -iwithprefix -iwithprefixbefore -imultilib -dumpbase
    -dumpbase-ext -dumpdir -specs -resource-dir -ivfsoverlay -isystem-after -iwithsysroot
"""
_OF_NVCC = """
    --x --std -std --define-macro --undefine-macro --library --library-path --optimize --machine --threads
    -t --compiler-options -Xcompiler --ptxas-options -Xptxas --nvlink-options -Xnvlink --linker-options
    -Xcudafe --archive-options -Xarchive -Xfatbin -Xcicc --generate-code -gencode --gpu-architecture -arch
    --gpu-code -code --relocatable-device-code -rdc --archiver-binary -arbin --libdevice-directory -ldir
    --entries -e --target-directory -target-dir --optimization-info -opt-info --Ofast-compile -Ofc
    --host-linker-script -hls --brief-diagnostics -brief-diag --jump-table-density -jtd --diag_suppress
    --Werror -Werror=
"""
_OF_NVCC_WITH_ONE_DASH_OR_TWO = """
    cudart cudadevrt dopt maxrregcount ftz prec-div prec-sqrt fmad default-stream split-compile sanitize
    split-compile-extended ftemplate-depth ftemplate-backtrace-limit diag-error diag-suppress diag-warn
    keep-dir static-global-template-stub device-entity-has-hidden-visibility device-stack-protector
    compress-mode frandom-seed
"""
_TAKES_VALUE = frozenset(
    (
        *(*_SEARCH, *_FORCED, *_SELECTING, *_DEPFILE, *_OUTPUT, *_SIDE_FILES, "--config"),
        *f"{_OF_GCC_AND_CLANG} {_OF_NVCC}".split(),
        *(dashes + name for name in _OF_NVCC_WITH_ONE_DASH_OR_TWO.split() for dashes in ("-", "--")),
    )
)
_JOINED = ("-isystem", "-iquote", "-idirafter", "-I", "-MF", "-MT", "-MQ", "-MJ", "-B", "-D", "-U", "-x")
_FORWARDING = ("-Xcompiler", "--compiler-options", "-Xpreprocessor", "-Xassembler", "-Xclang")
_PASSING = {"-Wp,": "-Xpreprocessor", "-Wa,": "-Xassembler", "-Wl,": "-Xlinker"}
_NVCC_WERRORS = re.compile(
    r"(,?(all-warnings|cross-execution-space-call|reorder|[\w-]+-(declarations|launch|this)))+"
)
_NOT_AN_OBJECT = frozenset(("-E", "-S", "-M", "-MM", "-dlink", "--device-link", "-ptx", "-cubin", "-fatbin"))
_COMPILES = frozenset(("-c", "--compile", "-dc", "--device-c"))
_MODULES = re.compile(r"-fmodules|-fmodule-(file|output|header).*|-fprebuilt-module-path.*|--precompile")
_HAS_LINES = re.compile(
    r"-g(?!0$|encode|no-).*|-G|--debug|--device-debug|-lineinfo|--generate-line-info|-fsanitize.*|-flto.*"
)
# These write files beside the object whose names no one flag gives.
_SCATTERS = re.compile(
    r"-f(callgraph-info|dump-|time-trace|opt-info|save-optimization|plugin|pass-plugin|modules-ts).*|"
    r"--?save-temps.*|--?keep.*|-wrapper|-Wa,-a.*"
)
# With these, the text that -E prints lacks macros or lines that the object depends on.
_ALTERS_PREPROCESSED = re.compile(
    r"-d[a-zA-Z]*[DIMNU][a-zA-Z]*|--dump|-P|--no-line.*|-MM?|--(user-)?dependencies|--?traditional.*|"
    r"-[f-](directives-only|preprocessed|debug-cpp|debug-macro)|-debug-info-macro|"
    r"-f(rewrite-(includes|imports)|keep-system-includes|minimize-whitespace)"
)
# sccache 0.11 also loses these flags' side files, or does not hash the files that they read.
_BEYOND_SCCACHE = re.compile(
    rf"{_SCATTERS.pattern}|{_ALTERS_PREPROCESSED.pattern}|"
    r"--coverage|-f(test-coverage|profile-|auto-profile|stack-usage).*|-gsplit-dwarf.*|"
    r"-Winvalid-pch|-include-pch|--objdir-as-tempdir|-objtemp|--config|-ivfsoverlay"
)
_MAX_RESPONSE_DEPTH = 16


@dataclass(frozen=True, slots=True)
class CompileLine:
    """Paths are absolute."""

    argv: tuple[str, ...]  # with response files expanded, and with no launcher and no depfile flags
    driver: str
    wrapped: bool  # other programs stand before or inside the driver
    source: str
    output: str
    language: str
    search: tuple[str, ...]
    forced: tuple[str, ...]  # names of `-include`
    defines: tuple[str, ...]
    named: tuple[str, ...]  # whatever else in the flags could be a file
    selecting: tuple[str, ...]
    uses_modules: bool
    has_lines: bool
    beyond_sccache: bool
    scatters_files: bool
    reads_profiles: bool  # from a folder, where the compiler picks the file
    is_random: bool  # GCC names LTO's sections at random, unless it is given a seed


def without_launcher(words: Sequence[str]) -> Sequence[str]:
    """`[env CCACHE_X=y] ccache cc ...` becomes `cc ...`."""
    for position, word in enumerate(words[:-1]):
        if posixpath.basename(word) in LAUNCHERS:
            return without_launcher(words[position + 1 :])
        if posixpath.basename(word) not in ("env", "cmake", "-E") and not word.startswith(
            ("CCACHE_", "SCCACHE_")
        ):
            break
    return words


def expand(words: Sequence[str], read: Callable[[str], str | None], depth: int = 0) -> list[str]:
    """Replace each `@file`, `-Wl,@file` and `--options-file file` that `read` can supply with its words."""
    expanded: list[str] = []
    for word in words:
        if ",@" in word and (passing := _PASSING.get(word[:4])):  # The inner program reads that file.
            inner = expand(word.split(",")[1:], read, depth)
            if not any(each.startswith("@") for each in inner):
                expanded += (each for passed in inner for each in (passing, passed))
                continue
        flag, _, joined = word.partition("=")
        follows = bool(expanded) and expanded[-1] in ("--options-file", "-optf")
        if follows:
            name = word
        elif flag in ("--options-file", "-optf"):
            name = joined
        else:
            name = word[1:] if word[:1] == "@" else ""
        text = read(name) if name and depth < _MAX_RESPONSE_DEPTH else None
        if text is None:
            expanded.append(word)
        else:
            expanded[len(expanded) - follows :] = expand(shell.words_of(text), read, depth + 1)
    return expanded


def parse(words: Sequence[str], folder: str) -> CompileLine | None:
    if _COMPILES.isdisjoint(words[1:]) or not _NOT_AN_OBJECT.isdisjoint(words):
        return None
    lead = 1
    while not words[lead].startswith("-") and posixpath.splitext(words[lead])[1] not in _LANGUAGES:
        lead += 1
    if "=" in words[0] or (lead > 1 and not COMPILER.fullmatch(posixpath.basename(words[lead - 1]))):
        return None
    options = list(_options(words[lead:]))
    sources = [value for flag, value, _ in options if not flag]
    outputs = [value for flag, value, _ in options if flag in _OUTPUT]
    if len(sources) != 1 or len(outputs) != 1 or not outputs[0].endswith(OBJECTS):
        return None
    stated = [value.removesuffix("-header") for flag, value, _ in options if flag == "-x"]
    language = stated[-1] if stated else _LANGUAGES.get(posixpath.splitext(sources[0])[1], "")
    if "nvcc" in posixpath.basename(words[lead - 1]) and language in ("c", "c++"):
        language = "cu"  # only what is asked of the toolchain: nvcc still drives the compile
    elif language == "c" and not stated and "++" in words[lead - 1]:
        language = "c++"
    kept = [
        option for option in options if option[0] not in _DEPFILE and not _DEPFILE_ALONE.fullmatch(option[0])
    ]
    flags = [*kept, *_options([word for option in kept for word in _forwarded(*option[:2])])]

    def values(names: Sequence[str]) -> list[str]:
        return [value for flag, value, _ in flags if flag in names]

    def uses(pattern: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(flag) for flag, _, _ in flags)

    folders = [
        part for value in values(_SEARCH) for part in (value.split(",") if language == "cu" else [value])
    ]
    ordinary = (*_SEARCH, *_OUTPUT, *_SIDE_FILES, "-D", "-U", "-x", "-std", "-gencode", "--generate-code")
    named = [
        piece
        for flag, value, raw in flags
        if flag not in ordinary and value != sources[0] and not flag.endswith(("prefix-map", "random-seed"))
        if not flag.startswith("-fdeps-")
        for piece in shell.pieces(raw[-1])
        if "." in piece or "/" in piece or flag.startswith(("-fprofile", "-specs", "--specs", "-fsanitize-"))
    ]
    return CompileLine(
        argv=(*words[:lead], *(word for *_, raw in kept for word in raw)),
        driver=words[lead - 1],
        wrapped=lead > 1 or "-wrapper" in words,
        source=posixpath.join(folder, sources[0]),
        output=posixpath.join(folder, outputs[0]),
        language=language,
        search=tuple(sys.intern(posixpath.join(folder, name)) for name in folders),
        forced=tuple(values(_FORCED)),
        defines=tuple(values(["-D", "--define-macro"])),
        named=tuple(posixpath.join(folder, name) for name in (*words[: lead - 1], *named)),
        selecting=tuple(
            word
            for flag, value, raw in kept
            if flag in _SELECTING
            or (flag == "--config" and "/" not in value)
            or _SELECTING_ALONE.fullmatch("=".join(raw))
            for word in raw
        ),
        uses_modules=uses(_MODULES),
        is_random=uses(re.compile("-flto")) and not uses(re.compile("-frandom-seed|--coverage|-fprofile-.*")),
        has_lines=uses(_HAS_LINES),
        scatters_files=uses(_SCATTERS) or bool(values(_SIDE_FILES)),
        beyond_sccache=uses(_BEYOND_SCCACHE)
        or bool(values(_SIDE_FILES))
        or language.startswith("assembler")
        or outputs[0].endswith("ch"),
        reads_profiles=any(
            flag in ("-fprofile-use", "-fauto-profile", "-fbranch-probabilities", "-fprofile-instr-use")
            and not value.endswith((".gcda", ".profdata", ".afdo"))
            for flag, value, _ in flags
        ),
    )


def depfile_options(words: Sequence[str]) -> list[tuple[str, str]]:
    """The flags that `parse` leaves out, with their values."""
    found = ((flag, value) for flag, value, _ in _options(words[1:]))
    return [(flag, value) for flag, value in found if flag in _DEPFILE or _DEPFILE_ALONE.fullmatch(flag)]


def with_output(words: Sequence[str]) -> list[str]:
    """With no -o, a compiler names the object after the source."""
    options = list(_options(words[1:]))
    sources = [value for flag, value, _ in options if not flag]
    if len(sources) != 1 or any(flag in _OUTPUT or flag.startswith("-o") for flag, _, _ in options):
        return [
            part
            for word in words
            for part in (("-o", word[2:]) if _JOINED_OUTPUT.fullmatch(word) else (word,))
        ]
    return [*words, "-o", f"{posixpath.splitext(posixpath.basename(sources[0]))[0]}.o"]


def names_source(words: Sequence[str]) -> bool:
    return any(
        flag == "-x" if flag else posixpath.splitext(value)[1] in _LANGUAGES
        for flag, value, _ in _options(words[1:])
    )


def with_nvcc_variables(line: CompileLine, variables: Mapping[str, str], folder: str) -> CompileLine | None:
    """nvcc takes further flags from its environment, and they may name files or ask for line numbers."""
    before, after = map(shell.words_of, nvcc.added_flags(variables))
    if not before and not after:
        return line
    lead = line.argv.index(line.driver) + 1
    whole = parse([*line.argv[:lead], *before, *line.argv[lead:], *after], folder)
    return whole and replace(whole, argv=line.argv, selecting=line.selecting)


def with_config_files(
    line: CompileLine, folder: str, read: Callable[[str], str | None]
) -> CompileLine | None:
    """clang puts their options first. One with no folder is left to the toolchain's probe."""
    if not any(word.startswith("--config") for word in line.argv):
        return line
    lead, files = line.argv.index(line.driver) + 1, list[str]()
    paths = (value for flag, value, _ in _options(line.argv[lead:]) if flag == "--config" and "/" in value)
    options = [
        word for path in paths for word in clang_config.expand(posixpath.join(folder, path), read, files)
    ]
    whole = parse([*line.argv[:lead], *options, *line.argv[lead:]], folder)
    return whole and replace(whole, argv=line.argv, named=(*whole.named, *files))


def with_used_macros_hashed(argv: Sequence[str], has_lines: bool) -> tuple[str, ...] | None:
    """For GCC under sccache, which hashes each -D beside the preprocessed text, but no -Xpreprocessor.

    GCC puts those after every -D, so they go first. Its specs may look for a reserved name, which so stays.
    -dU puts each macro that is expanded or tested in the text, which so tells the branches that were taken.
    With `has_lines` the line markers do that, and -g3 needs all macros. None if the flags may show.
    """
    options = list(_options(argv[1:]))
    if any("record" in flag or flag in ("-specs", "--specs", "-fverbose-asm") for flag, _, _ in options):
        return None
    moved = [] if has_lines else ["-Xpreprocessor", "-dU"]
    kept: list[str] = []
    for flag, value, raw in options:
        if flag in ("-D", "-U") and value[:1].isalpha() and raw[0][2:3] != "=":
            moved += ["-Xpreprocessor", flag + value]
        else:
            kept += raw
    return (argv[0], *moved, *kept)


def preprocessing(argv: Sequence[str]) -> tuple[str, ...]:
    """The command that prints the preprocessed source."""
    kept = (raw for flag, _, raw in _options(argv[1:]) if flag not in (*_OUTPUT, "-c", "--compile"))
    return (argv[0], *(word for raw in kept for word in raw), "-E")


def _options(words: Sequence[str]) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each option as its flag, its value and its words. An input has no flag."""
    pending = list(reversed(words))
    while pending:
        word = pending.pop()
        if not word.startswith("-"):
            yield "", word, (word,)
        elif pending and (
            word in _TAKES_VALUE or (word == "-Werror" and _NVCC_WERRORS.fullmatch(pending[-1]))
        ):
            value = pending.pop()
            yield word, value, (word, value)
        elif word.startswith(_JOINED):
            flag = next(flag for flag in _JOINED if word.startswith(flag))
            yield flag, word[len(flag) :].removeprefix("="), (word,)
        else:
            flag, _, value = word.partition("=")
            yield (word, "", (word,)) if word.startswith(("-Wp,", "-Wa,")) else (flag, value, (word,))


def _forwarded(flag: str, value: str) -> list[str]:
    """The words that an option hands on to the host compiler, the preprocessor or the assembler."""
    if flag.startswith(("-Wp,", "-Wa,")):
        return flag.split(",")[1:]
    return [word for word in re.split(r'[,\s"]+', value) if word] if flag in _FORWARDING else []
