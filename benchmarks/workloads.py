"""Real projects to build, fetched from the package registries into a cache outside the repository.

`python -m benchmarks.workloads [NAME ...]` fetches them and prints where they are.
Some write into their source tree: configure a `copy`, never what `fetch` returns.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import platformdirs
from filelock import FileLock

from orchestrator.errors import OrchError, UsageError

CACHE = platformdirs.user_cache_path("orch-workloads")

_TOOLS = (
    "cmake==3.31.10",
    "meson==1.9.2",
    "meson-python==0.18.0",
    "nanobind==2.12.0",
    "patchelf==0.17.2.4",
    "pybind11==3.0.1",
)
# What a minimal CUDA toolkit lacks: each wheel, and its folder that holds include/ and lib/.
_NVIDIA = {
    "cublas": ("nvidia-cublas==13.0.2.14", "nvidia/cu13"),
    "nccl": ("nvidia-nccl-cu13==2.28.9", "nvidia/nccl"),
    "nvml": ("nvidia-nvml-dev==13.0.87", "nvidia/cu13"),
}


@dataclass(frozen=True)
class Sdist:
    """A source distribution on PyPI."""

    name: str
    version: str


@dataclass(frozen=True)
class DebianSource:
    """An installed Debian package that holds a source tree."""

    package: str
    folder: str


@dataclass(frozen=True)
class Workload:
    name: str
    origin: Sdist | DebianSource
    subfolder: str = "."  # the one with CMakeLists.txt or meson.build
    system: Literal["cmake", "meson"] = "cmake"
    # -D options. `options` fills in {python}, {nanobind}, and {NAME} for each of `nvidia`.
    defines: Mapping[str, str] = field(default_factory=dict)
    debian: tuple[str, ...] = ()
    nvidia: tuple[str, ...] = ()
    needs_tools: bool = False  # Meson, nanobind or a CMake newer than 3.25: see `environment`


_GOOGLETEST = DebianSource("googletest", "/usr/src/googletest")
_LIGHTGBM = Sdist("lightgbm", "4.7.0")

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("googletest", _GOOGLETEST, defines={"gtest_build_samples": "ON"}),
        Workload(
            "googletest-all",
            _GOOGLETEST,
            defines={"gtest_build_samples": "ON", "gtest_build_tests": "ON", "gmock_build_tests": "ON"},
        ),
        Workload("lightgbm", _LIGHTGBM, defines={"BUILD_CLI": "OFF"}, needs_tools=True),
        Workload(
            "lightgbm-cuda",
            _LIGHTGBM,
            defines={
                "BUILD_CLI": "OFF",
                "USE_CUDA": "ON",
                "BUILD_WITH_SHARED_NCCL": "ON",
                "NCCL_ROOT": "{nccl}",
                # One of its targets includes nccl.h without asking for NCCL's folder.
                "CMAKE_CXX_FLAGS": "-I{nccl}/include",
                "CMAKE_CUDA_FLAGS": "-I{nccl}/include",
                "CMAKE_CUDA_ARCHITECTURES": "80",
            },
            nvidia=("nccl",),
            needs_tools=True,
        ),
        Workload(
            "onnx",
            Sdist("onnx", "1.24.0"),
            defines={
                "ONNX_BUILD_PYTHON": "ON",
                "ONNX_USE_PROTOBUF_SHARED_LIBS": "ON",
                "FETCHCONTENT_FULLY_DISCONNECTED": "ON",
                "Python_EXECUTABLE": "{python}",
                "nanobind_DIR": "{nanobind}",
            },
            debian=("protobuf-compiler", "libprotobuf-dev", "libprotoc-dev"),
            needs_tools=True,
        ),
        Workload("contourpy", Sdist("contourpy", "1.3.3"), system="meson", needs_tools=True),
        Workload(
            "z3",
            Sdist("z3-solver", "4.15.4.0"),
            subfolder="core",
            defines={
                "Z3_BUILD_PYTHON_BINDINGS": "ON",
                "Z3_BUILD_TEST_EXECUTABLES": "ON",
                "Z3_INCLUDE_GIT_HASH": "OFF",
                "Z3_INCLUDE_GIT_DESCRIBE": "OFF",
                "Z3_ENABLE_EXAMPLE_TARGETS": "OFF",
            },
        ),
        Workload(
            "llama-cpp-python",
            Sdist("llama-cpp-python", "0.3.38"),
            defines={
                "GGML_CUDA": "ON",
                "GGML_NATIVE": "OFF",
                "GGML_CUDA_NO_VMM": "ON",
                "CMAKE_LIBRARY_PATH": "{cublas}/lib",
                "CMAKE_CUDA_FLAGS": "-I{cublas}/include -I{nvml}/include",
                "CMAKE_CUDA_ARCHITECTURES": "80",
            },
            nvidia=("cublas", "nvml"),
        ),
    )
}


def fetch(name: str) -> Path:
    """The root of the workload's source tree in the cache. Also gets all else that it needs."""
    workload = _workload(name)
    _require_debian(workload.debian)
    options(name)
    environment(name)
    match workload.origin:
        case Sdist() as origin:
            return sdist(origin)
        case DebianSource(package, source):
            _require_debian([package])
            return _cached(package, lambda folder: shutil.copytree(source, folder, symlinks=True))


def sdist(origin: Sdist) -> Path:
    return _cached(f"{origin.name}-{origin.version}", lambda folder: _unpack(origin, folder))


def copy(name: str, destination: Path) -> Path:
    """Copy the source tree to `destination`. Returns the folder to configure."""
    shutil.copytree(fetch(name), destination, symlinks=True)
    return destination / _workload(name).subfolder


def options(name: str) -> dict[str, str]:
    """The workload's -D options, with the paths of what they name."""
    workload = _workload(name)
    places = {library: nvidia(library) for library in workload.nvidia}
    if workload.needs_tools:
        places["python"] = tools() / "bin/python"
        places["nanobind"] = next(tools().glob("lib/python*/site-packages/nanobind/cmake"))
    return {key: value.format_map(places) for key, value in workload.defines.items()}


def defines(name: str) -> list[str]:
    return [f"-D{key}={value}" for key, value in options(name).items()]


def environment(name: str) -> dict[str, str]:
    """The environment in which the workload configures and builds."""
    if not _workload(name).needs_tools:
        return dict(os.environ)
    return {**os.environ, "PATH": os.pathsep.join([str(tools() / "bin"), *os.get_exec_path()])}


def configure(name: str, source: Path, build: Path) -> None:
    """Write `build`/build.ninja for a `copy` of the workload."""
    if _workload(name).system == "meson":
        command = ["meson", "setup", str(build), str(source)]
    else:
        command = ["cmake", "-GNinja", "-S", str(source), "-B", str(build)]
    _run([*command, *defines(name)], environment(name))


def tools() -> Path:
    """A virtual environment with a recent CMake, Meson, patchelf and the binding libraries."""

    def install(folder: Path) -> None:
        _run([sys.executable, "-m", "venv", str(folder)])
        _run([str(folder / "bin/pip"), "install", "--only-binary=:all:", *_TOOLS])

    return _cached("tools", install, stamp=" ".join(_TOOLS))


def nvidia(library: str) -> Path:
    """The folder with include/ and lib/ from NVIDIA's wheel of `library`."""
    requirement, prefix = _NVIDIA[library]

    def install(folder: Path) -> None:
        pip = str(tools() / "bin/pip")
        _run([pip, "install", "--only-binary=:all:", "--no-deps", "--target", str(folder), requirement])
        # The wheels are made for loading; the linker looks for the name without a version.
        for shared in sorted((folder / prefix).glob("lib/*.so.*")):
            link = shared.with_name(shared.name.partition(".so.")[0] + ".so")
            if not link.exists():
                link.symlink_to(shared.name)

    return _cached(requirement.replace("==", "-"), install) / prefix


def _workload(name: str) -> Workload:
    if name not in WORKLOADS:
        raise UsageError(f"unknown workload {name!r}", f"Choose from {', '.join(WORKLOADS)}.")
    return WORKLOADS[name]


def _cached(name: str, make: Callable[[Path], object], stamp: str = "") -> Path:
    """Made in place, since an environment cannot move; a marker tells a finished folder from a broken one."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder, marker = CACHE / name, CACHE / f".{name}.done"
    with FileLock(CACHE / f".{name}.lock"):
        if not (folder.is_dir() and marker.exists() and marker.read_text() == stamp):
            marker.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            marker.write_text(stamp)
    return folder


def _unpack(sdist: Sdist, folder: Path) -> None:
    """pip runs an sdist's metadata hook, which can be a whole build. With no backend it stops just before."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        _run([sys.executable, "-m", "venv", "--without-pip", f"{scratch}/bare"])
        command = [str(tools() / "bin/pip"), "--python", f"{scratch}/bare/bin/python", "download"]
        command += ["--no-deps", "--no-build-isolation", "--use-pep517", "--no-clean", "--dest", scratch]
        command += ["--no-binary", sdist.name, f"{sdist.name}=={sdist.version}"]
        done = subprocess.run(command, env={**os.environ, "TMPDIR": scratch}, capture_output=True, text=True)
        unpacked = list(Path(scratch).glob("pip-download-*/*/PKG-INFO"))
        if len(unpacked) != 1 or "BackendUnavailable" not in done.stdout + done.stderr:
            raise OrchError(
                f"cannot fetch {sdist.name} {sdist.version}:\n{done.stderr[-2000:]}",
                "Check that pip can reach PyPI.",
            )
        unpacked[0].parent.rename(folder)


def _require_debian(packages: Sequence[str]) -> None:
    for package in packages:
        query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", package]
        if (
            not shutil.which(query[0])
            or b"installed" not in subprocess.run(query, capture_output=True).stdout.split()
        ):
            raise UsageError(
                f"the Debian package {package} is not installed", f"Run: apt-get install {' '.join(packages)}"
            )


def _run(command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
    try:
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    except FileNotFoundError as error:
        raise UsageError(f"{command[0]} is not installed", "Install it, or put it on PATH.") from error
    if done.returncode:
        raise OrchError(f"`{' '.join(command)}` failed:\n{done.stdout[-3000:]}")


def main() -> int:
    try:
        for name in sys.argv[1:] or WORKLOADS:
            print(f"{name:18}{fetch(name)}", flush=True)
    except OrchError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
