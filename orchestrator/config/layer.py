"""What one source of settings (a built-in, a preset, a table, the command line) says, and how they stack."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Layer:
    """None, or a missing entry, leaves the setting to the layers below."""

    cmake: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    targets: tuple[str, ...] | None = None
    pass_env: tuple[str, ...] | None = None
    artifacts: tuple[str, ...] | None = None
    mounts: tuple[tuple[str, str], ...] | None = None  # Each with the file and line that names it.
    cluster_paths: tuple[str, ...] | None = None
    cuda_archs: tuple[str, ...] | None = None
    cuda_archs_as: Mapping[str, str] = field(default_factory=dict)
    toolchain: tuple[str, ...] | None = None
    python: tuple[str, ...] | None = None
    requires: tuple[str, ...] | None = None
    codegen: Mapping[str, float] = field(default_factory=dict)
    codegen_for: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    cmake_minimum: str = ""
    command: str | None = None
    package: Mapping[str, Any] = field(default_factory=dict)
    verify: Mapping[str, Any] = field(default_factory=dict)
    test: Mapping[str, Any] = field(default_factory=dict)

    def over(self, base: "Layer") -> "Layer":
        """Tables merge and lists are replaced."""
        cmake = {variable(key): (key, value) for key, value in base.cmake.items()}
        if self.cuda_archs is not None:
            cmake.pop(ARCHITECTURES, None)
        if self.cuda_archs:
            cmake[ARCHITECTURES] = (ARCHITECTURES, ";".join(self.cuda_archs))
        cmake.update((variable(key), (key, value)) for key, value in self.cmake.items())
        # The first matching pattern wins, so this layer's go before those it inherits.
        patterns = {**self.codegen_for, **base.codegen_for}
        return Layer(
            cmake=dict(cmake.values()),
            env={**base.env, **self.env},
            targets=_either(self.targets, base.targets),
            pass_env=_either(self.pass_env, base.pass_env),
            artifacts=_either(self.artifacts, base.artifacts),
            mounts=_either(self.mounts, base.mounts),
            cluster_paths=_either(self.cluster_paths, base.cluster_paths),
            cuda_archs_as={**base.cuda_archs_as, **self.cuda_archs_as},
            toolchain=_either(self.toolchain, base.toolchain),
            python=_either(self.python, base.python),
            requires=_either(self.requires, base.requires),
            codegen={**base.codegen, **self.codegen},
            codegen_for={p: {**base.codegen_for.get(p, {}), **self.codegen_for.get(p, {})} for p in patterns},
            cmake_minimum=newest(self.cmake_minimum, base.cmake_minimum),
            command=_either(self.command, base.command),
            package={} if self.package.get("kind") == "none" else {**base.package, **self.package},
            verify={**base.verify, **self.verify},
            test={**base.test, **self.test},
        )

    def value_of(self, name: str) -> str | None:
        return next((value for key, value in self.cmake.items() if variable(key) == name), None)


ARCHITECTURES = "CMAKE_CUDA_ARCHITECTURES"


def variable(key: str) -> str:
    """The NAME of NAME or NAME:TYPE."""
    return key.partition(":")[0]


def newest(*versions: str) -> str:
    return max(versions, key=lambda version: [int(part) for part in version.split(".") if part])


def _either(own: T | None, inherited: T | None) -> T | None:
    return inherited if own is None else own
