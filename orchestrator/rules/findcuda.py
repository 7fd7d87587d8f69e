"""Recognises the steps of CMake's old FindCUDA module: a script that runs nvcc."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.ninja.shell import Simple


@dataclass(frozen=True)
class CudaScript:
    source: str
    nvcc: str
    selecting: tuple[str, ...]
    search: tuple[str, ...]
    depend_file: str  # both an output and the list of what nvcc read
    is_native: bool  # its flags ask for the CPU of whichever machine runs it
    flags: str


def parse(chain: Sequence[Simple], read: Callable[[str], str | None]) -> CudaScript | None:
    last = chain[-1]
    if last.program != "cmake" or last.words[-2:-1] != ["-P"]:
        return None
    if not any(word.startswith("generated_file:STRING=") for word in last.words):
        return None
    if any(simple.cmake_tool() != "make_directory" for simple in chain[:-1]):
        return None
    script = read(posixpath.join(last.folder, last.words[-1])) or ""

    def setting(name: str) -> str:
        found = re.search(
            rf'^set\({name} (?:"(.*?)"|\[==\[(.*?)\]==\]|(.*?))\)(?: #.*)?$', script, re.M | re.S
        )
        return "".join(found.groups("")) if found else ""

    source, nvcc, depend_file = (
        setting("source_file"),
        setting("CUDA_NVCC_EXECUTABLE"),
        setting("cmake_dependency_file"),
    )
    if not (source and nvcc and depend_file):
        return None
    flags = setting("CUDA_NVCC_FLAGS")
    stated = re.search(r"(?:-ccbin|--compiler-bindir)[=; ]+([^; ]+)", flags)
    host = stated[1] if stated else setting("CUDA_HOST_COMPILER")
    search = [*setting("CUDA_NVCC_INCLUDE_DIRS").split(";"), *re.findall(r"(?:^|[; ])-I([^; ]+)", flags)]
    return CudaScript(
        source,
        nvcc.split(";")[-1],
        ("-ccbin", host) if host else (),
        tuple(posixpath.join(last.folder, folder) for folder in search if folder),
        posixpath.normpath(depend_file),
        bool(re.search(r"-m(arch|tune|cpu)=native", script)),
        f"{flags};{setting('nvcc_flags')}",
    )
