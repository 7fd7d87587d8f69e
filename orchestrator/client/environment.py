"""What a build takes from the submitting shell: its programs, its Python and its compiler settings."""

import os
import re
import sys
from collections.abc import Container, Sequence
from pathlib import Path

from orchestrator.config.resolved import Config
from orchestrator.config.shell_variables import Chosen
from orchestrator.host import network, programs, python
from orchestrator.host.mounts import Mounts
from orchestrator.wire.messages import Environment

_SOURCE = "/orch/src"
_PYTHON = "/orch/python"


def capture(
    config: Config, shell: Chosen, checkout: Path, paths: Container[str], outside: Sequence[str]
) -> tuple[Environment, dict[str, str]]:
    """The build's environment and its -D options, both with the checkout's paths as the build sees them."""
    variables, is_pinned = shell.variables | network.settings(), programs.pins_compilers(config.toolchain)
    variables = {"LANG": "C.UTF-8", "PATH": os.environ.get("PATH", os.defpath), **variables, **config.env}
    folders = list(dict.fromkeys(map(os.path.abspath, filter(None, variables["PATH"].split(os.pathsep)))))
    path = os.pathsep.join(folders)
    if config.cuda and not is_pinned:
        programs.require_cuda(config.name, {**variables, "PATH": path}, config.cmake, "PATH")
    found = programs.find({"cmake": config.cmake_minimum, "ninja": ""}, path)
    mounts = Mounts()
    mounts.paths.update(config.mounts)
    mounts.add_search_path(path)
    for program in found.values():
        mounts.add_installed(str(program))
    for target in outside:
        mounts.add(target)
    active = None if config.python or config.requires else python.active(path)
    prefix = _adopt(active, folders, variables, mounts) if active else ""
    variables["PATH"] = os.pathsep.join(folders)
    variables = {name: _rebased(value, checkout, paths) for name, value in sorted(variables.items())}
    defines = {name: _rebased(value, checkout, paths) for name, value in config.cmake.items()}
    for value in (*variables.values(), *defines.values()):
        mounts.add_named_in(value)
    packages = active.packages if active else ""
    cmake, ninja = str(found["cmake"]), str(found["ninja"])
    version, mounted = active.version if active else "", tuple(sorted(mounts.paths))
    return Environment(
        variables, mounted, prefix, packages, cmake, ninja, "", version, shell.for_scripts
    ), defines


def for_remote(
    config: Config, shell: Chosen, checkout: Path, paths: Container[str]
) -> tuple[Environment, dict[str, str]]:
    """This shell's programs and flags mean nothing on another machine, so only its options go."""
    variables, defines = (
        {name: _rebased(value, checkout, paths) for name, value in table.items()}
        for table in (shell.variables | config.env, config.cmake)
    )
    return Environment(
        {"LANG": "C.UTF-8", **variables}, config.mounts, for_scripts=shell.for_scripts
    ), defines


def private_python(config: Config, remote: bool) -> str:
    """The version of the build's own Python environment; empty if it uses this shell's."""
    if config.python or not (remote or config.requires):
        return config.python
    active = python.active(os.environ.get("PATH", os.defpath))
    return active.version if active else "{}.{}".format(*sys.version_info)


def _adopt(active: python.Python, folders: list[str], variables: dict[str, str], mounts: Mounts) -> str:
    """Show the environment at one fixed path, so that its headers have the same names for every user."""
    for folder in (active.prefix, active.base, os.path.realpath(active.base), *active.folders):
        mounts.add(folder)
    if active.user_base:
        variables.setdefault("PYTHONUSERBASE", active.user_base)
    if active.prefix in ("/usr", "/usr/local") or not mounts.add(active.prefix):
        return ""
    at = folders.index(active.found_in)
    is_own = os.path.realpath(active.found_in) == os.path.realpath(
        f"{active.prefix}/bin"
    )  # or it holds shims
    folders[at : at + is_own] = [f"{_PYTHON}/bin"]
    if active.prefix != active.base:
        variables.setdefault("VIRTUAL_ENV", _PYTHON)
    elif os.path.isdir(f"{active.prefix}/conda-meta"):
        variables.setdefault("CONDA_PREFIX", _PYTHON)
    return active.prefix


def _rebased(value: str, checkout: Path, paths: Container[str]) -> str:
    """A path in the checkout names the workspace's copy, unless it is one that was not sent."""

    def replace(match: re.Match[str]) -> str:
        below = match[1] or ""
        name = os.path.normpath(below).strip("/")
        sent = name in ("", ".") or name in paths or not os.path.lexists(checkout / name)
        return _SOURCE + below if sent else match[0]

    spellings = [str(checkout)]
    if (shell := os.environ.get("PWD", "")) and os.path.realpath(shell) == str(checkout):
        spellings.append(shell)
    start = r"""(?:(?<![\w./~-])|(?<=-[ILB])|(?<=-isystem))"""
    pattern = rf"""{start}(?:{"|".join(map(re.escape, spellings))})(/[^\s;:,="']*)?(?![^\s;:,="'])"""
    return re.sub(pattern, replace, value)
