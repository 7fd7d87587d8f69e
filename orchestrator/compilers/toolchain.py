"""Asks a compiler driver what finally runs, and where it looks for headers."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.compilers import clang_config
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.process import Finished
from orchestrator.store.digests import digest_text

Runner = Callable[[Sequence[str]], Finished]

_PLAIN_WRAPPER = re.compile(
    rb'#!\s*\S*(?:/|/env\s+)(?:ba|da)?sh\s+(?:#[^\n]*\s+)*exec\s+([\'"]?)/[^\n$`;&|<>]+\1\s+"\$@"\s*'
)
_OF_THIS_MACHINE = re.compile(
    r"/(libc|libm|libdl|libpthread|librt|ld-[\w-]+)\.so[.\d]*$|/(glibc-hwcaps|tls|haswell|avx512_1|x86_64|aarch64)/"
)
_TEMPORARY = re.compile(r"/tmp/[^\s\"']+")
_CUDA_PROGRAMS = ("nvcc", "nvcc.profile", "ptxas", "cudafe++", "fatbinary", "nvlink")


@dataclass(frozen=True)
class Toolchain:
    family: str  # gcc, clang or nvcc; empty if it is none of them
    tools: dict[str, str]  # each program's digest, by path; empty where a search for one must find nothing
    fingerprint: str
    search: tuple[str, ...] = ()
    transparent: bool = True  # no script stands between the command and the compiler
    preprocessor: str = ""  # the family that expands its macros
    name: str = ""  # for people
    native: tuple[str, ...] = ()  # the flags that -march=native came to, if they are known
    takes_seed: bool = False  # as nvcc: it has --frandom-seed
    takes_threads: bool = False  # and --threads


def find_program(name: str, folder: str, path: str, files: Files) -> str:
    """Where a shell in `folder` would find a program; empty if it would not."""
    return next((place for place, digest in _tried(name, folder, path, files) if digest), "")


def _tried(name: str, folder: str, path: str, files: Files) -> Iterator[tuple[str, str]]:
    """Each place where it would look, with the digest of what is there."""
    for entry in [""] if "/" in name else path.split(":"):
        yield (place := posixpath.join(folder, entry, name)), (digest := files.digest(place))
        if digest:
            return


class Prober:
    def __init__(self, run: Runner, files: Files, folder: str, path: str) -> None:
        self._run = run
        self._files = files
        self._folder = folder
        self._path = path

    def compiler(self, driver: str, language: str, flags: Sequence[str]) -> Toolchain:
        """`flags` are those that choose programs, a target or the built-in search path."""
        if language == "cu":
            return self._nvcc(driver, flags)
        empty = ["-c", "-x", language, "/dev/null", "-o", "/dev/null"]
        result = self._run([driver, *flags, "-v", *empty])
        text = result.output
        family = "clang" if "clang version" in text else "gcc" if "COLLECT_GCC=" in text else ""
        if result.status or not family:
            return self._describe("", [driver], [])
        listed = re.search(r"search starts here:\n(.*)End of search list", text, re.DOTALL)
        search = re.findall(r"^ (\S.*)$", listed[1] if listed else "", re.MULTILINE)
        search += re.findall(r'^ignoring nonexistent directory "(.*)"$', text, re.MULTILINE)
        commands = re.findall(r'^ ("[^"]+"|\S+)( -.*)$', text, re.MULTILINE)
        programs = [driver, *re.findall(r"^COLLECT_GCC=(.*)$", text, re.MULTILINE)]
        programs += [program.strip('"') for program, _ in commands]
        programs += re.findall(r"^Reading specs from (.*)$", text, re.MULTILINE)
        programs += self._libraries([driver, *flags, *empty])
        for config in re.findall(r"^Configuration file: (.*)$", text, re.MULTILINE):
            clang_config.expand(config, self._text, programs)
        # The inner commands spell out what `-march=native` and a wrapper's own flags came to.
        facts = re.findall(r"^.*(?:gcc|clang) version .*$", text, re.MULTILINE)
        facts += [_TEMPORARY.sub("", arguments) for _, arguments in commands]
        version = re.search(r"(?:gcc|clang) version ([\d.]+)", text)
        name = f"{posixpath.basename(driver)} {version[1] if version else ''}".strip()
        inner = (
            commands[0][1]
            if commands and family == "gcc" and any("=native" in flag for flag in flags)
            else ""
        )
        native = tuple(
            word
            for found in re.findall(r' "?(-m[^\s"]+|--param[ =]"?[^\s"]+)', inner)
            for word in found.replace('"', "").split()
        )
        return replace(self._describe(family, programs, facts, search), name=name, native=native)

    def _libraries(self, argv: Sequence[str]) -> list[str]:
        """Where the loader looks for the compiler's. The C library is left out: workers may have another."""
        tried = re.findall(
            r"\t *trying file=(.*)$", self._run(["env", "LD_DEBUG=libs", *argv]).output, re.MULTILINE
        )
        return [path for path in dict.fromkeys(tried) if not _OF_THIS_MACHINE.search(path)]

    def _nvcc(self, driver: str, flags: Sequence[str]) -> Toolchain:
        result = self._run([driver, *flags, "--dryrun", "-c", "-x", "cu", "/dev/null", "-o", "/tmp/probe.o"])
        settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", result.output, re.MULTILINE))
        preprocess = re.search(r"^#\$ ((?:\"[^\"\n]*\"|[^\s\"=])+) .*-E ", result.output, re.MULTILINE)
        if result.status or not preprocess or "_HERE_" not in settings:
            return self._describe("", [driver], [])
        host = self.compiler(preprocess[1].replace('"', ""), "c++", [])
        programs = [driver, *(f"{settings['_HERE_']}/{name}" for name in _CUDA_PROGRAMS), *host.tools]
        programs += [
            f"{settings.get('CICC_PATH')}/cicc",
            f"{settings.get('NVVMIR_LIBRARY_DIR')}/libdevice.10.bc",
        ]
        includes = f"{settings.get('INCLUDES')} {settings.get('SYSTEM_INCLUDES')}"
        search = [*re.findall(r'"(?:-I)?(/[^"]+)"', includes), *host.search]
        facts = [host.fingerprint, *sorted(set(re.findall(r"__CUDA_ARCH_LIST__=\S+", result.output)))]
        version = ".".join(re.findall(r"__CUDACC_VER_M(?:AJ|IN)OR__=(\d+)", result.output)[:2])
        described = self._describe("nvcc" if host.family else "", programs, facts, search)
        options = self._run([driver, "--help"]).output
        return replace(
            described,
            name=f"nvcc {version} with {host.name}",
            takes_seed="--frandom-seed" in options,
            takes_threads="--threads" in options,
            preprocessor=host.family,
        )

    def _describe(
        self,
        family: str,
        programs: Sequence[str],
        facts: Sequence[str],
        search: Sequence[str] = (),
    ) -> Toolchain:
        tools: dict[str, str] = {}
        for program in filter(None, programs):
            tools.update(_tried(program, self._folder, self._path, self._files))
        fingerprint = digest_text(*filter(None, tools.values()), *facts)
        transparent = not any(is_opaque_script(self._files, path) for path in tools)
        return Toolchain(family, tools, fingerprint, tuple(search), transparent, family)

    def _text(self, path: str) -> str | None:
        return os.fsdecode(self._files.read(path)) if self._files.digest(path) else None


def is_opaque_script(files: Files, path: str) -> bool:
    """Whether it is a script that does more than start another program."""
    entry = files.entry(path)
    if not entry or not entry.is_file or entry.size > 1 << 18:
        return False
    text = files.read(path)
    return text.startswith(b"#!") and not _PLAIN_WRAPPER.fullmatch(text)
