"""The programs that Orch needs: from PATH if new enough, else from conda-forge, once per user."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import ClusterError
from orchestrator.store.folders import cache_folder

if TYPE_CHECKING:
    from orchestrator.host.conda import Environment

Version = tuple[int, ...]

_ANSWER_SECONDS = 20
_NAMES_A_TOOLKIT = (
    "CUDA_PATH",
    "CUDA_HOME",
    "CUDAToolkit_ROOT",
    "CUDA_TOOLKIT_ROOT_DIR",
    "CMAKE_TOOLCHAIN_FILE",
)


@dataclass(frozen=True)
class _Program:
    package: str
    floor: str
    feature: str = ""  # a pattern that its --help must match
    avoid_from: str = ""  # install this version or a later one only if nothing older will do


_PROGRAMS = {
    "redis-server": _Program("redis-server", "6.2"),
    "sccache": _Program("sccache", "0.10", feature=r"Redis:\s+true"),
    "bwrap": _Program("bubblewrap", "0.11"),
    "strace": _Program("strace", "6.1"),
    "ninja": _Program("ninja", "1.10"),
    # CMake 4 refuses projects, and vendored dependencies, written for versions before 3.5.
    "cmake": _Program("cmake", "3.20", avoid_from="4"),
    "git": _Program("git", "2.30"),
}


def find(wanted: Mapping[str, str], path: str) -> dict[str, Path]:
    """The absolute path of each wanted program, installing those that `path` lacks.

    `wanted` maps a name to its minimum version; "" or a lower one means Orch's own floor.
    Installing blocks, and needs a thread with no running event loop.
    """
    found, missing = {}, {}
    for name, minimum in wanted.items():
        if program := at_hand(name, minimum, path):
            found[name] = program
        else:
            missing[name] = minimum
    return (found | _install(missing, path)) if missing else found


def at_hand(name: str, minimum: str, path: str) -> Path | None:
    """It installs nothing."""
    return on_path(name, minimum, path) or _installed(name, minimum, path)


def on_path(name: str, minimum: str, path: str) -> Path | None:
    """The first program of this name in `path` that runs and is new enough."""
    least = _least(name, minimum)
    for folder in filter(None, path.split(os.pathsep)):
        program = os.path.join(folder, name)
        if os.access(program, os.X_OK) and _version(name, program, path) >= least:
            # A link leads out of the folder that a sandbox mounts, so follow it, unless the name
            # would change: Debian's redis-server is redis-check-rdb, which acts on its name.
            real = Path(program).resolve()
            return real if real.name == name else Path(program).absolute()
    return None


def pins_compilers(toolchain: Iterable[str]) -> bool:
    """A `toolchain` of build tools alone leaves the installed compilers in place."""
    return any(not re.match(r"(cmake|patchelf|make|git)(?![\w.-])", spec) for spec in toolchain)


def require_cuda(config: str, variables: Mapping[str, str], defines: Mapping[str, str], where: str) -> None:
    stated = {name.partition(":")[0]: value for name, value in {**variables, **defines}.items() if value}
    named = stated.get("CMAKE_CUDA_COMPILER") or stated.get("CUDACXX") or ""
    if not named and not stated.keys().isdisjoint(_NAMES_A_TOOLKIT):
        return
    program = named if os.path.exists(named) else (named.replace(";", " ").split() or ["nvcc"])[0]
    if not program.startswith("/orch/") and not shutil.which(program, path=variables.get("PATH", "")):
        raise ClusterError(
            f"{config} needs a CUDA toolkit, and there is no {program}"
            + (f" on {where}" if "/" not in program else ""),
            "Put the toolkit's bin folder there, set CUDACXX, or pin `toolchain` in orch.toml. "
            "The config cpu-linux needs none.",
        )


def environment(name: str, minimum: str = "") -> "Environment":
    """What to ask conda-forge for."""
    from orchestrator.host.conda import Environment

    program = _PROGRAMS[name]
    spec = f"{program.package}>={_text(_least(name, minimum))}"
    preferred = (f"{program.package}<{program.avoid_from}",) if program.avoid_from else ()
    return Environment(name, (spec,), preferred)


def _installed(name: str, minimum: str, path: str) -> Path | None:
    least, avoided = _least(name, minimum), _parse(_PROGRAMS[name].avoid_from)
    # The oldest that will do, so that a later installation never changes a project's program.
    for version, program in sorted(_installations(name, path)):
        if version >= least and not least < avoided <= version:
            return program
    return None


def _installations(name: str, path: str) -> Iterator[tuple[Version, Path]]:
    with suppress(OSError):
        for program in (cache_folder() / "programs").glob(f"{name}-*/bin/{name}"):
            yield _version(name, str(program), path), program


def _install(missing: Mapping[str, str], path: str) -> dict[str, Path]:
    from orchestrator.host import conda

    # A prefix each, so that a program's path does not depend on what else was missing.
    environments = [environment(name, minimum) for name, minimum in missing.items()]
    prefixes = conda.provide(environments, cache_folder() / "programs", cache_folder() / "downloads")
    programs = {name: prefix / "bin" / name for name, prefix in prefixes.items()}
    for name, program in programs.items():
        if _version(name, str(program), path) < _least(name, missing[name]):
            raise ClusterError(
                f"the {name} from {conda.CHANNEL} does not run: {program}",
                f"Delete {prefixes[name]} to have it installed again, or install {name} yourself on PATH.",
            )
    return programs


def _version(name: str, program: str, path: str) -> Version:
    """Below every minimum if the program fails or lacks what Orch needs."""
    real = os.path.realpath(program)
    try:
        status = os.stat(real)
    except OSError:
        return ()
    signature = [real, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    note = cache_folder() / "versions" / f"{name}-{status.st_dev}-{status.st_ino}.json"
    # A torn or unwritable note only means asking the program again.
    with suppress(OSError, ValueError):
        match json.loads(note.read_bytes()):
            case [noted, str(text)] if noted == signature:
                return _parse(text)
    try:
        version = _ask(name, program, path)
    except (OSError, subprocess.SubprocessError):
        return ()
    with suppress(OSError):
        if _answers_for_itself(name, real):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(json.dumps([signature, _text(version)]), "utf-8")
    return version


def _answers_for_itself(name: str, real: str) -> bool:
    """False for a shim, which picks a program anew each time: a script, or a link to snap or mise."""
    with open(real, "rb") as file:
        return file.read(4) == b"\x7fELF" and os.path.basename(real).startswith(name.partition("-")[0])


def _ask(name: str, program: str, path: str) -> Version:
    def output(flag: str) -> str:
        return subprocess.check_output(
            [program, flag],
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_ANSWER_SECONDS,
            errors="replace",
        )

    feature = _PROGRAMS[name].feature
    if feature and not re.search(feature, output("--help")):
        return ()
    # The first word is the program's name, which may hold a digit: "cmake3 version 3.26.5".
    return _parse(re.sub(r"^\D\S*", "", output("--version")))


def _least(name: str, minimum: str) -> Version:
    return max(_parse(minimum), _parse(_PROGRAMS[name].floor))


def _parse(text: str) -> Version:
    """The first version in `text`, without trailing zeros, so that 3.28 equals 3.28.0."""
    found = re.search(r"\d{1,9}(\.\d{1,9}){0,3}", text)
    return tuple(map(int, re.sub(r"(\.0+)+$", "", found[0]).split("."))) if found else ()


def _text(version: Version) -> str:
    return ".".join(map(str, version))
