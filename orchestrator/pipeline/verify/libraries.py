"""Checks a package's run paths, and that a user's loader would find each library that it needs."""

import os
import platform
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from orchestrator.errors import OrchError
from orchestrator.observe.recorder import Recorder
from orchestrator.package import tags
from orchestrator.package.elf import Elf
from orchestrator.pipeline.verify import loader
from orchestrator.pipeline.verify.environment import TestEnvironment
from orchestrator.pipeline.verify.loader import Loaded
from orchestrator.sandbox.host_view import ADDED, is_visible, within
from orchestrator.sandbox.threads import in_thread
from orchestrator.wire.messages import Verify
from orchestrator.workspace.execution_root import ExecutionRoot

# Every Linux has these. The driver's libraries must never be in a package.
_OF_ANY_SYSTEM = re.compile(
    r"(ld-linux[\w-]*|ld64|lib(c|m|mvec|dl|rt|pthread|util|nsl|resolv|anl|gcc_s|stdc\+\+|atomic|z))\.so[.\d]*"
)
_OF_THE_DRIVER = ("libcuda.so*", "libnvidia-*")
_OF_THE_TOOLKIT = re.compile(
    r"lib(cu(blas|dart|dnn|fft|file|pti|rand|solver|sparse)|nccl|npp|nv[A-Za-z]+)\w*\.so.*"
)
_NAMED = 8


@dataclass
class Needs:
    external: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)  # external by the config's word, and not on this machine
    # By extension module: installed libraries that the loader would not find for it, with what it finds
    # instead, if anything. Its import works only if a package loads those first.
    unreached: dict[str, dict[str, str]] = field(default_factory=dict)
    providers: dict[str, str] = field(default_factory=dict)  # the top package of each installed library


def check_run_paths(root: ExecutionRoot, recorder: Recorder, binaries: Mapping[str, Elf]) -> None:
    paths = [(name, os.path.normpath(path)) for name, elf in binaries.items() for path in elf.run_paths]
    workspace = [f"{root.path}/{name}" for name in ("src", "build", "home")]
    _refuse(
        "a run path leads into the build's workspace, which users do not have",
        [f"{name}: {path}" for name, path in paths if within(path, workspace)],
        "Use $ORIGIN in INSTALL_RPATH and package installed files, or set `package.repair`.",
    )
    if dangling := sorted({path for _, path in paths if within(path, [root.path])}):
        recorder.note(f"The package has the run path {dangling[0]}, which only Orch's builds have.")


class Libraries:
    def __init__(self, asked: Verify, binaries: Mapping[str, Elf], platforms: str) -> None:
        """Unless the config or a tag says what is external, the distribution's and CUDA's may be."""
        self._patterns = (*asked.external, *_OF_THE_DRIVER)
        self._promised = tags.system_libraries(platforms)
        self._is_strict = asked.strict or self._promised is not None
        self._binaries = {name: elf for name, elf in binaries.items() if elf.machine == platform.machine()}

    async def with_external(self, test_env: TestEnvironment) -> TestEnvironment:
        """Adds the folders in which the build found the libraries that are declared external."""
        declared = [name for name, elf in self._binaries.items() if any(map(self._may_be_added, elf.needed))]
        as_built = test_env.as_built()
        answers = await loader.ask(as_built, list(map(test_env.installed, declared)))
        found = {path for each in answers for name, path in each.places.items() if self._may_be_added(name)}
        direct = sorted(path for path in found if _is_added(test_env, path))
        indirect = (path for each in await loader.ask(as_built, direct) for path in each.places.values())
        added = [*direct, *(path for path in indirect if _is_added(test_env, path))]
        folders = list(dict.fromkeys(os.path.dirname(os.path.normpath(path)) for path in added))
        if not folders:
            return test_env
        mounts = (
            *test_env.environment.mounts,
            *folders,
            *(os.path.dirname(os.path.realpath(each)) for each in added),
        )
        variables = {**test_env.environment.variables, "LD_LIBRARY_PATH": ":".join(folders)}
        return replace(
            test_env, environment=replace(test_env.environment, mounts=mounts, variables=variables)
        )

    async def check(self, test_env: TestEnvironment) -> Needs:
        needs = Needs(providers=await in_thread(test_env.libraries))
        missing, unloadable = list[str](), list[str]()
        answers = await loader.ask(test_env, list(map(test_env.installed, self._binaries)))
        for (name, elf), loaded in zip(self._binaries.items(), answers, strict=True):
            unreached = {
                library: path
                for library, path in loaded.places.items()
                if library in needs.providers
                and not test_env.holds(path)
                and not _OF_ANY_SYSTEM.fullmatch(library)
            }
            for library in elf.needed:
                if not self._accounts_for(library, loaded, test_env, needs):
                    missing.append(f"{name} needs {library}")
            if elf.loader and ".so" not in posixpath.basename(name):
                unloadable += (f"{name} {each}" for each in self._obstacles(elf, loaded, unreached))
            elif elf.is_module and unreached:
                needs.unreached[name] = unreached
        _refuse(
            "a needed library is neither in the package nor named as external",
            missing,
            "Package it, as `package.repair` does for a wheel, or list it in `verify.external` in orch.toml.",
        )
        _refuse(
            "a program of the package would not start",
            unloadable,
            "Set its INSTALL_RPATH from $ORIGIN, such as $ORIGIN/../lib. "
            "If users put that library on the loader's path, list it in `verify.external` in orch.toml.",
        )
        return needs

    def _accounts_for(self, library: str, loaded: Loaded, test_env: TestEnvironment, needs: Needs) -> bool:
        path = loaded.places.get(library)  # The loader lists a file once, though it has two names.
        if (
            path is None
            or test_env.holds(path)
            or library in needs.providers
            or _OF_ANY_SYSTEM.fullmatch(library)
        ):
            return True
        is_allowed = library in (self._promised or ()) or not self._is_strict
        if self._is_declared(library) or (
            path and (self._may_be_added(library) or (is_allowed and _is_stock(path)))
        ):
            needs.external.add(library)
            needs.absent.update(() if path else [library])
            return True
        return False

    def _obstacles(self, elf: Elf, loaded: Loaded, unreached: Mapping[str, str]) -> list[str]:
        lacking = [name for name, path in loaded.places.items() if not path or name in unreached]
        return [
            *(f"does not find {name}" for name in lacking if not self._is_declared(name)),
            *(f"needs {version}, which this system's libraries lack" for version in loaded.missing_versions),
            *([] if _is_stock(elf.loader) else [f"needs the loader {elf.loader}"]),
        ]

    def _is_declared(self, library: str) -> bool:
        return any(fnmatchcase(library, pattern) for pattern in self._patterns)

    def _may_be_added(self, library: str) -> bool:
        return self._is_declared(library) or (
            not self._is_strict and bool(_OF_THE_TOOLKIT.fullmatch(library))
        )


def _is_stock(path: str) -> bool:
    """Whether the distribution has put it there."""
    return is_visible(path := os.path.normpath(path), ()) and not within(path, ADDED)


def _is_added(test_env: TestEnvironment, path: str) -> bool:
    return (
        bool(path)
        and not test_env.holds(path)
        and not (_is_stock(path) and _is_stock(os.path.realpath(path)))
    )


def _refuse(cause: str, cases: Sequence[str], remedy: str) -> None:
    if cases:
        raise OrchError("\n  ".join([cause, *cases[:_NAMED]]), remedy)
