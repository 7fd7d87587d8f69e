"""Completes a request's environment with what the coordinator supplies: programs, a toolchain, a Python."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.host import network, pinned, programs, python
from orchestrator.host.mounts import Mounts
from orchestrator.sandbox.sandbox import PYTHON, TOOLCHAIN, Sandbox
from orchestrator.wire.messages import BuildRequest, Environment

_COMPILERS = {
    "CC": ("*-mingw32-gcc", "*-conda-linux-gnu-clang", "clang", "*-conda-linux-gnu-gcc"),
    "CXX": ("*-mingw32-g++", "*-conda-linux-gnu-clang++", "clang++", "*-conda-linux-gnu-g++"),
    "CUDACXX": ("nvcc",),
}


def complete(
    request: BuildRequest, networked: bool, sandbox: Sandbox, locks: Path, tell: Callable[[str], None]
) -> tuple[BuildRequest, str]:
    """Also returns the interpreter for a private Python, if one is wanted. May install; blocks."""
    asked = request.environment
    mounts = Mounts()
    environment = _own(request, mounts) if networked else replace(asked, toolchain="")
    variables = dict(environment.variables)
    first = []
    interpreter = ""
    if request.python:
        interpreter = _interpreter(request.python, variables.get("PATH", ""), locks, tell)
        mounts.add_installed(interpreter)
        first.append(f"{PYTHON}/bin")
        variables["VIRTUAL_ENV"] = PYTHON
        environment = replace(environment, python="", packages=" ".join([interpreter, *request.requires]))
    if borrowed := request.borrowed:
        environment = replace(environment, packages=f"{environment.packages} {borrowed.packages}")
        for folder in borrowed.mounts:
            mounts.add(folder)
    if request.toolchain:
        prefix = pinned.install(
            "toolchain", request.toolchain, locks, tell, TOOLCHAIN if sandbox.has_overlays else ""
        )
        first.append(f"{TOOLCHAIN}/bin")
        if (prefix / "bin/cmake").exists():
            environment = replace(environment, cmake=f"{sandbox.seen_at(TOOLCHAIN, prefix)}/bin/cmake")
        if not (compilers := _compilers(prefix)) and programs.pins_compilers(request.toolchain):
            tell("`toolchain` holds no compiler that Orch knows, so the installed ones are used.")
        hints = {name: path for name, path in _hints(prefix).items() if name not in variables}
        variables = compilers | hints | variables
        environment = replace(environment, for_scripts=(*environment.for_scripts, *hints))
        environment = replace(environment, toolchain=str(prefix))
    variables["PATH"] = ":".join(dict.fromkeys([*first, *variables.get("PATH", os.defpath).split(":")]))
    mounts.paths.update(environment.mounts)
    environment = replace(
        environment,
        variables=dict(sorted(variables.items())),
        mounts=tuple(sorted(mounts.paths)),
        python_version=request.python or asked.python_version or "{}.{}".format(*sys.version_info),
    )
    return replace(request, environment=environment), interpreter


def interpreter_for(request: BuildRequest, locks: Path, tell: Callable[[str], None], version: str) -> str:
    """May install; blocks."""
    return _interpreter(version, request.environment.variables.get("PATH", ""), locks, tell)


def _own(request: BuildRequest, mounts: Mounts) -> Environment:
    """A client on another machine names only variables and mounts. The programs are the coordinator's."""
    asked = request.environment
    for mount in asked.mounts:
        if not (os.path.isabs(mount) and os.path.exists(mount) and mounts.add(mount)):
            raise UsageError(
                f"the coordinator has no {mount[:200]}, or does not mount it",
                "Correct `mounts` in orch.toml.",
            )
    is_pinned = programs.pins_compilers(request.toolchain)
    own = {
        name: os.environ[name] for name in ("PATH", *([] if is_pinned else _COMPILERS)) if name in os.environ
    }
    variables = network.settings() | own | asked.variables
    found = programs.find({"cmake": request.cmake_minimum, "ninja": ""}, variables.get("PATH", os.defpath))
    mounts.add_search_path(variables.get("PATH", ""))
    for value in (*map(str, found.values()), *variables.values(), *request.defines.values()):
        mounts.add_named_in(value)
    if request.cuda and not is_pinned:
        programs.require_cuda(request.config, variables, request.defines, "the coordinator's PATH")
    return Environment(
        variables, cmake=str(found["cmake"]), ninja=str(found["ninja"]), for_scripts=asked.for_scripts
    )


def _interpreter(version: str, path: str, locks: Path, tell: Callable[[str], None]) -> str:
    if not re.fullmatch(r"3\.\d{1,3}(\.\d{1,3})?t?", version):
        raise UsageError(f"{version[:40]!r} is not a Python version", 'Write it as "3.12".')
    number, is_free_threaded = version.removesuffix("t"), version.endswith("t")
    name = "python" + ".".join(number.split(".")[:2]) + ("t" if is_free_threaded else "")
    specs = (f"python={number}", "pip", *(["python-freethreading"] if is_free_threaded else []))
    candidates = [sys.executable, *(os.path.join(folder, name) for folder in path.split(":"))]
    usable = filter(None, (python.base_for_environments(program, version) for program in candidates))
    return next(usable, "") or str(pinned.install("python", specs, locks, tell) / "bin" / name)


def _hints(prefix: Path) -> dict[str, str]:
    """conda-forge lays CUDA out otherwise than NVIDIA does, and scripts look where these variables say."""
    hints = {}
    if headers := sorted(prefix.glob("targets/*/include/cuda.h")):
        hints["CUDA_INC_PATH"] = headers[-1].parent
    if (prefix / "include/cudnn.h").exists():
        hints |= dict.fromkeys(("CUDNN_PATH", "CUDNN_ROOT"), prefix)
    return {name: str(TOOLCHAIN / path.relative_to(prefix)) for name, path in hints.items()}


def _compilers(prefix: Path) -> dict[str, str]:
    variables = {}
    for variable, patterns in _COMPILERS.items():
        if found := [path for pattern in patterns for path in sorted((prefix / "bin").glob(pattern))]:
            # CMake would look for clang-scan-deps under the same prefix, which no package gives it.
            plain = found[0].with_name(found[0].name.removeprefix(f"{os.uname().machine}-conda-linux-gnu-"))
            best = plain if "clang" in plain.name and plain.exists() else found[0]
            variables[variable] = f"{TOOLCHAIN}/bin/{best.name}"
    if "CUDACXX" in variables and "CXX" in variables:
        variables["CUDAHOSTCXX"] = variables["NVCC_CCBIN"] = variables["CXX"]
    return variables
