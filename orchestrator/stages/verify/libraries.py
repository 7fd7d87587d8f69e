"""Checks a package's run paths, and that each library which it needs is accounted for."""

import os
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from orchestrator.errors import OrchError
from orchestrator.execute.host_view import within
from orchestrator.package.elf import Elf
from orchestrator.stages.context import Context
from orchestrator.wire.messages import Verify

# Every Linux has these. The driver's libraries must never be in a package.
_OF_ANY_SYSTEM = re.compile(
    r"(ld-linux[\w-]*|ld64|lib(c|m|mvec|dl|rt|pthread|util|nsl|resolv|anl|gcc_s|stdc\+\+|atomic|z))\.so[.\d]*"
)
_OF_THE_DRIVER = ("libcuda.so*", "libnvidia-*")
_NAMED = 8


@dataclass(frozen=True)
class Needs:
    external: list[str]
    absent: list[str]  # external by the config's word, and not on this machine


def check_run_paths(context: Context, binaries: Mapping[str, Elf]) -> None:
    paths = [(name, os.path.normpath(path)) for name, elf in binaries.items() for path in elf.run_paths]
    workspace = [f"{context.root}/{name}" for name in ("src", "build", "home")]
    if leaks := [f"  {name}: {path}" for name, path in paths if within(path, workspace)]:
        raise OrchError(
            "\n".join(
                ["a run path leads into the build's workspace, which users do not have", *leaks[:_NAMED]]
            ),
            "Use $ORIGIN in INSTALL_RPATH and package installed files, or set `package.repair`.",
        )
    if dangling := sorted({path for _, path in paths if within(path, ["/orch"])}):
        context.recorder.note(f"The package has the run path {dangling[0]}, which only Orch's builds have.")


def check_needs(
    context: Context, binaries: Mapping[str, Elf], packaged: Collection[str], on_system: Collection[str]
) -> Needs:
    """Unless the config lists what is external, any library of this system may be, and is named."""
    asked = context.request.verify or Verify()
    search = context.environment.variables.get("LD_LIBRARY_PATH", "").split(":")
    external, absent, missing = set(), set(), []
    for name, elf in binaries.items():
        folders = [
            each for each in (*elf.run_paths, *search) if each[:1] == "/" and not within(each, [context.root])
        ]
        for library in elf.needed:
            if library in packaged or _OF_ANY_SYSTEM.fullmatch(library):
                continue
            is_here = library in on_system or any(
                context.files.digest(f"{each}/{library}") for each in folders
            )
            is_named = any(fnmatchcase(library, pattern) for pattern in (*asked.external, *_OF_THE_DRIVER))
            if is_named or (is_here and not asked.strict):
                external.add(library)
                absent.update([library] * (not is_here))
            else:
                missing.append(f"  {name} needs {library}")
    if missing:
        raise OrchError(
            "\n".join(
                ["a needed library is neither in the package nor named as external", *missing[:_NAMED]]
            ),
            "Package it, set `package.repair`, or list it in `verify.external` in orch.toml.",
        )
    return Needs(sorted(external), sorted(absent))


def names_in(paths: Collection[str]) -> set[str]:
    return {posixpath.basename(path) for path in paths if ".so" in path}
