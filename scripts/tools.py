"""Install what the tests or the images need from conda-forge, and expose it in FOLDER/bin."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.errors import ClusterError, OrchError
from orchestrator.host import conda, programs
from orchestrator.host.conda import Environment
from orchestrator.store.folders import cache_folder

# sccache 0.11 cannot drive nvcc 13.3.
CUDA = "cuda-version>=13.0,<13.3"
CUOBJDUMP = Environment("cuobjdump", ("cuda-cuobjdump", CUDA))
# rclone is the tests' S3 server.
ALWAYS = (
    *(Environment(name, (name,)) for name in ("actionlint", "docker-compose", "grpcurl", "jq", "rclone")),
    CUOBJDUMP,
)
UNLESS_ON_PATH = ("redis-server", "sccache", "bwrap", "strace", "ninja", "git", "cmake")
# cuda-nvcc without the host compiler that it would pull in.
NVCC = Environment("nvcc", ("cuda-nvcc-impl", "cuda-cudart-static", CUDA))
HOST_COMPILER = Environment("host-compiler", ("gxx=13",))
MODULES = Environment("modules", ("gcc=14", "gxx=14", "gfortran=14", "nasm", "cmake>=3.28,<4"))


def install(environments: list[Environment], folder: Path) -> dict[str, Path]:
    # Beside bin/, so that a sandbox that mounts the parent of a PATH entry sees where its links lead.
    return conda.provide(environments, folder / "prefixes", cache_folder() / "downloads")


def expose(folder: Path, entries: dict[str, Path | str]) -> None:
    """Make `folder` hold exactly these links (paths) and scripts (text), while others may be using it."""
    folder.mkdir(exist_ok=True)
    for name, wanted in entries.items():
        entry, fresh = folder / name, folder.parent / f".{name}.{os.getpid()}"
        if isinstance(wanted, Path):
            if entry.resolve() == wanted.resolve():
                continue
            fresh.symlink_to(os.path.relpath(wanted, folder))
        else:
            if entry.is_file() and entry.read_bytes() == os.fsencode(wanted):
                continue
            fresh.write_bytes(os.fsencode(wanted))
            fresh.chmod(0o755)
        fresh.replace(entry)
    for entry in folder.iterdir():
        if entry.name not in entries:
            entry.unlink()


def nvcc_wrapper(folder: Path) -> str:
    """A script, because nvcc looks for its toolkit beside the path that started it."""
    nvcc = install([NVCC], folder)[NVCC.name] / "bin/nvcc"
    start = f'exec {shlex.quote(str(nvcc))} "$@"\n'
    if not compile_error(nvcc):
        return f"#!/bin/sh\n{start}"
    host = install([HOST_COMPILER], folder)[HOST_COMPILER.name] / "bin/g++"
    if error := compile_error(nvcc, f"-ccbin={host}"):
        raise ClusterError(f"{nvcc} cannot compile:\n{error}", "Install CUDA 13.0 to 13.2 with nvcc on PATH.")
    return f"#!/bin/sh\nexport NVCC_CCBIN={shlex.quote(str(host))}\n{start}"


def compile_error(nvcc: Path, *flags: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.cu").write_text("__global__ void probe() {}\n", "utf-8")
        result = subprocess.run(
            [nvcc, *flags, "-c", "probe.cu"], cwd=scratch, capture_output=True, errors="replace"
        )
    return f"{result.stderr}exit status {result.returncode}" if result.returncode else ""


def path_without(folder: Path) -> str:
    return os.pathsep.join(entry for entry in os.get_exec_path() if Path(entry).resolve() != folder / "bin")


def lacking_programs(folder: Path, *more: Environment) -> dict[str, Path | str]:
    path = path_without(folder)
    lacking = [programs.environment(name) for name in UNLESS_ON_PATH if not programs.on_path(name, "", path)]
    return {name: prefix / "bin" / name for name, prefix in install([*more, *lacking], folder).items()}


def install_tools(folder: Path) -> None:
    entries = lacking_programs(folder, *ALWAYS)
    if not shutil.which("nvcc", path=path_without(folder)):
        entries["nvcc"] = nvcc_wrapper(folder)
    expose(folder / "bin", entries)


def install_programs(folder: Path) -> None:
    expose(folder / "bin", lacking_programs(folder))


def install_nvcc(folder: Path) -> None:
    expose(folder / "bin", {"nvcc": nvcc_wrapper(folder)})


def install_modules_toolchain(folder: Path) -> None:
    prefix = install([MODULES], folder)[MODULES.name]
    expose(
        folder / "bin", {name: prefix / "bin" / name for name in ("gcc", "g++", "gfortran", "nasm", "cmake")}
    )


def install_for_demo(folder: Path) -> None:
    """Orch itself installs the rest."""
    expose(folder / "bin", {"cuobjdump": install([CUOBJDUMP], folder)[CUOBJDUMP.name] / "bin/cuobjdump"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.set_defaults(install=install_tools)
    for flag, other, words in (
        ("--modules", install_modules_toolchain, "a toolchain for C++20 modules, Fortran and NASM"),
        ("--programs", install_programs, "what Orch itself runs"),
        ("--nvcc", install_nvcc, "a CUDA compiler"),
        ("--demo", install_for_demo, "what the demo needs"),
    ):
        parser.add_argument(
            flag, dest="install", action="store_const", const=other, help=f"install only {words}"
        )
    arguments = parser.parse_args()
    try:
        arguments.install(arguments.folder.resolve())
    except OrchError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
