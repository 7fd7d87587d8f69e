"""Puts Orch's stand-ins in a workspace, and says how a command finds them."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from orchestrator.sandbox.tracer import LIBRARY
from orchestrator.wire.messages import BuildRequest, Package
from orchestrator.workspace.execution_root import ExecutionRoot

_NINJA = """#!/bin/sh
scratch=${{ORCH_SCRATCH:-/run/orch}}
case $PWD in */CMakeFiles/*) scratch=;; esac
[ -S "$scratch/ninja.sock" ] || exec {real} "$@"
exec {python} -I -S {script} {real} "$scratch" "$@"
"""
# For a script that runs CMake and knows nothing of CMAKE_ARGS.
_CMAKE = """#!/bin/sh
cmake={own}
[ -x "$cmake" ] || cmake={found}
defines=$ORCH_DEFINES
unset ORCH_DEFINES
for word; do
  case $word in -E|-P|-N|--build|--install|--open|--workflow|--version|--help*|--find-package) defines=;; esac
done
eval "set -- \\"\\$@\\" $defines"
exec "$cmake" "$@"
"""
# A random folder's name would be in each compile's command. Real mktemp decides where the folder lies.
_MKTEMP = """#!/bin/sh
made=$(command -p mktemp "$@") || exit
letters=XXXXXXXXXX
for word; do
  case $word in
    -u|--dry-run|--suffix*) letters=; break;;
    *XXX) letters=${word##*[!X]};;
    *XXX*) letters=;;
  esac
done
if [ -d "$made" ] && [ -n "$letters" ]; then
  start=${made%$(echo "$letters" | tr X '?')} number=0
  while [ $((number += 1)) -lt 1000 ]; do
    numbered=$start$(printf "%0${#letters}d" $number)
    if mkdir -m 700 "$numbered" 2>/dev/null; then rmdir "$made"; made=$numbered; break; fi
  done
fi
printf '%s\\n' "$made"
"""
_JOBS = re.compile(r" ?(-j\d*|--jobserver-\S+)(?!\S)")
_OF_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_", "HOME")
_NOT_EXPORTED = (*_OF_THE_SHELL, "PATH", "PYTHONPATH", "TMPDIR", "LANG", "CC", "CXX")


def install(root: ExecutionRoot) -> None:
    environment, folder = root.environment, root.workspace.root / "bin"
    words = {
        "real": environment.ninja,
        "python": os.path.realpath(sys.executable),
        "script": f"{root.path}/bin/stand_in.py",
        "own": f"{root.path}/python/bin/cmake" if root.request.python else "",
        "found": environment.cmake,
    }
    quoted = {name: shlex.quote(word) for name, word in words.items()}
    files = {
        **dict.fromkeys(("ninja", "ninja-build"), os.fsencode(_NINJA.format(**quoted))),
        "command/cmake": os.fsencode(_CMAKE.format(**quoted)),
        "command/mktemp": _MKTEMP.encode(),
        "site/orch_setuptools.py": Path(__file__).with_name("parallel_setuptools.py").read_bytes(),
        "stand_in.py": Path(__file__).with_name("ninja_stand_in.py").read_bytes(),
        "runner.py": Path(__file__).with_name("runner.py").read_bytes(),
        "site/sitecustomize.py": Path(__file__).with_name("python_start.py").read_bytes(),
    }
    root.workspace.replace_unindexed(folder, files)


def for_own_command(root: ExecutionRoot, defines: Mapping[str, str], jobs: int) -> dict[str, str]:
    """Backends look in many places before PATH."""
    own, variables, request = f"{root.path}/bin", root.environment.variables, root.request
    flags = shlex.join(f"-D{name}={value}" for name, value in defines.items())
    added = {
        **_exported(root),
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_MAKE_PROGRAM": root.ninja,
        "NINJA": root.ninja,
        "PATH": f"{own}/command:{variables['PATH']}",
        "PYTHONPATH": _python_path(root),
        "TMPDIR": f"{root.build_folder}/tmp",
        "SKBUILD_BUILD_DIR": variables.get("SKBUILD_BUILD_DIR", f"{root.build_folder}/skbuild"),
        "CMAKE_ARGS": f"{variables.get('CMAKE_ARGS', '')} {flags}".strip(),
        "ORCH_DEFINES": flags,
        "ORCH_JOBS": str(jobs),
    }
    if packs_wheels(request):
        added["ORCH_WHEELS"] = f"{root.build_folder}/dist/" if request.backend else "/dist/"
    if "CMAKE_BUILD_TYPE" in defines:  # scikit-build-core drops it from CMAKE_ARGS.
        added["SKBUILD_CMAKE_BUILD_TYPE"] = defines["CMAKE_BUILD_TYPE"]
    return added


def packs_wheels(request: BuildRequest) -> bool:
    """Whether Orch packs each wheel of the project's own command again."""
    package = request.package or Package()
    return not (request.artifacts or package.kind == "archive" or package.folder or package.command)


def for_packing(root: ExecutionRoot) -> dict[str, str]:
    return {"PYTHONPATH": _python_path(root), "ORCH_WHEELS": "/dist/"}


def _python_path(root: ExecutionRoot) -> str:
    return ":".join(filter(None, [f"{root.path}/bin/site", root.environment.variables.get("PYTHONPATH")]))


def of_caller(root: ExecutionRoot, variables: Mapping[str, str]) -> dict[str, str]:
    """A caller's environment, less what Orch and the shell put there."""
    kept = {
        name: value
        for name, value in sorted(variables.items())
        if name not in _OF_THE_SHELL and not name.startswith("ORCH_")
    }
    for name, value in _exported(root).items() if not root.depth else ():
        if kept.get(name) == value:  # Or each changed option would change every compile's key.
            del kept[name]
    if variables.get("HOME", "") not in ("", f"{root.path}/home"):
        kept["HOME"] = variables["HOME"]
    if kept.get("TMPDIR") == f"{root.build_folder}/tmp":
        del kept["TMPDIR"]
    if preloaded := " ".join(
        each for each in kept.pop("LD_PRELOAD", "").split() if not each.endswith(LIBRARY)
    ):
        kept["LD_PRELOAD"] = preloaded
    if "MAKELEVEL" in kept:  # How many jobs make has is Orch's choice.
        kept.update((name, _JOBS.sub("", kept[name])) for name in ("MAKEFLAGS", "MFLAGS") if name in kept)
    for name in kept.keys() & {"PATH", "PYTHONPATH"}:
        others = [
            each for each in kept.pop(name).split(":") if not f"{each}/".startswith(f"{root.path}/bin/")
        ]
        kept |= {name: ":".join(others)} if others else {}
    return kept


def _exported(root: ExecutionRoot) -> dict[str, str]:
    """A project's own script often takes its options from the environment."""
    request = root.request
    defines = request.defines if request.command or request.backend not in ("", "mesonpy") else {}
    named = {name.partition(":")[0]: root.for_commands(value) for name, value in defines.items()}
    return {name: value for name, value in named.items() if name.isidentifier() and name not in _NOT_EXPORTED}
