"""Configures each project for CUDA 12.4, and compiles a few of its kernels for sm_80. It needs no GPU.

What is installed or compiled stays, so a second run only checks the objects again.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.frameworks.system import WORK
from benchmarks.sheet import Sheet, fill
from orchestrator.config import starters
from orchestrator.errors import OrchError
from tests.support.driver import Driver, run, write_files

_HERE = Path(__file__).parent
_FOLDER = WORK / "gpu"
_PIP = (sys.executable, "-m", "pip")
# Debian's sources lack these two. NVIDIA's wheels hold their headers, at the versions that ONNX Runtime pins.
_HEADERS = ("nvidia-cutlass==3.5.1.0", "nvidia-cudnn-frontend==1.7.0")
_FRONTEND_CMAKE = """add_library(cudnn_frontend INTERFACE)
target_include_directories(cudnn_frontend INTERFACE include)
"""
_TORCH = ("torch==2.6.0", "ninja", "numpy", "packaging", "psutil", "setuptools", "wheel")  # for CUDA 12.4


def _once(folder: Path, make: Callable[[Path], None]) -> Path:
    """`make` fills the empty folder. If it was interrupted, it starts again."""
    mark = folder.with_name(f"{folder.name}.done")
    if not (mark.exists() and folder.exists()):
        print(f"Setting up {folder}", flush=True)
        mark.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        mark.touch()
    return folder


def _install_headers(folder: Path) -> None:
    wheels = ("--only-binary", ":all:", "--python-version", "3.12")  # One has no wheel for 3.13.
    run([*_PIP, "install", "--no-deps", "--no-compile", *wheels, "--target", ".", *_HEADERS], folder)


def _install_torch(folder: Path) -> None:
    run([sys.executable, "-m", "venv", "."], folder)
    run(["bin/pip", "install", "--no-compile", "--no-cache-dir", *_TORCH], folder)
    # A build cannot write here, so this leaves the bytecode of what it imports.
    run(["bin/python", "-I", "-c", "import torch.utils.cpp_extension"], folder)


@dataclass(frozen=True)
class Framework:
    """A CMake project from Debian. Ninja is asked for the kernels' objects alone."""

    name: str
    objects: str  # the folder in the build tree that mirrors the checkout
    kernels: tuple[str, ...]

    def prepare(self) -> Path:
        return _once(_FOLDER / self.name, self._clone)

    @property
    def options(self) -> list[str]:
        targets = [f"{self.objects}/{kernel}.o" for kernel in self.kernels]
        if self.name == "pytorch":
            return ["--env", f"KERNELS={' '.join(targets)}"]
        return [f"--target={target}" for target in targets]

    @property
    def path(self) -> str:
        return os.environ["PATH"]

    def _clone(self, folder: Path) -> None:
        headers = _once(_FOLDER / "headers", _install_headers)
        run(["git", "clone", "--quiet", WORK / self.name, "."], folder)
        shutil.copytree(headers / "cutlass_library/source", folder / "third_party/cutlass")
        shutil.copytree(headers / "include", folder / "third_party/cudnn_frontend/include")
        write_files(folder, {"third_party/cudnn_frontend/CMakeLists.txt": _FRONTEND_CMAKE})


@dataclass(frozen=True)
class Extension:
    """A torch extension from PyPI. Its setup.py runs, less the other sources and architectures."""

    name: str
    requirement: str
    kernels: tuple[str, ...]

    def prepare(self) -> Path:
        _once(_FOLDER / "torch", _install_torch)
        folder = _once(_FOLDER / self.name, self._download)
        script = re.sub(
            r'^ +"(csrc/\S+\.(?:cu|cpp))",\n',
            lambda line: line[0] if line[1] in self.kernels else "",
            (folder / "setup.py.original").read_text(),
            flags=re.MULTILINE,
        )
        # causal-conv1d has no setting for its architectures.
        other = r'cc_flag\.append\("-gencode"\)\s+cc_flag\.append\("arch=compute_(?!80)\w+,code=\w+"\)'
        return write_files(folder, {"setup.py": re.sub(other, "pass", script)})

    @property
    def options(self) -> list[str]:
        return []

    @property
    def path(self) -> str:
        return f"{_FOLDER}/torch/bin:{os.environ['PATH']}"

    def _download(self, folder: Path) -> None:
        """With no backend to ask for metadata, pip fails at once and leaves the unpacked source."""
        scratch = folder / "scratch"
        run([sys.executable, "-m", "venv", "--without-pip", scratch], folder)
        options = ["--no-deps", "--no-binary", ":all:", "--no-build-isolation", "--use-pep517", "--no-clean"]
        done = subprocess.run(
            [*_PIP, "--python", scratch / "bin/python", "download", *options, self.requirement],
            cwd=scratch,
            env=os.environ | {"TMPDIR": str(scratch)},
            capture_output=True,
            text=True,
        )
        script = next(scratch.glob("pip-download-*/*/setup.py"), None)
        if not script:
            raise OrchError(f"pip did not fetch {self.requirement}:\n{done.stderr[-3000:]}")
        for each in script.parent.iterdir():
            each.rename(folder / each.name)
        shutil.rmtree(scratch)
        (folder / "setup.py").rename(folder / "setup.py.original")


_PROJECTS: tuple[Framework | Extension, ...] = (
    Framework(
        "onnxruntime",
        "CMakeFiles/onnxruntime_providers_cuda.dir/orch/src",
        (
            "onnxruntime/core/providers/cuda/generator/range_impl.cu",
            "onnxruntime/core/providers/cuda/math/clip_impl.cu",
            "onnxruntime/core/providers/cuda/nn/shrink_impl.cu",
            "onnxruntime/core/providers/cuda/tensor/gather_impl.cu",
            "onnxruntime/core/providers/cuda/tensor/gelu_impl.cu",
        ),
    ),
    Framework(
        "pytorch",
        "caffe2/CMakeFiles/torch_cuda.dir/__",
        (
            "aten/src/ATen/native/cuda/ActivationHardshrinkKernel.cu",
            "aten/src/ATen/native/cuda/CopysignKernel.cu",
            "aten/src/ATen/native/cuda/FillKernel.cu",
            "aten/src/ATen/native/cuda/RenormKernel.cu",
            "aten/src/ATen/native/cuda/StepKernel.cu",
        ),
    ),
    Extension(
        "flash-attention",
        "flash-attn==2.8.3",
        (
            "csrc/flash_attn/src/flash_fwd_hdim32_bf16_causal_sm80.cu",
            "csrc/flash_attn/src/flash_fwd_hdim32_fp16_causal_sm80.cu",
        ),
    ),
    Extension(
        "causal-conv1d",
        "causal-conv1d==1.5.2",
        ("csrc/causal_conv1d_fwd.cu", "csrc/causal_conv1d_update.cu"),
    ),
)


def _configure(folder: Path) -> None:
    starter = starters.find(folder)
    ours = "".join((_HERE / f"{name}-gpu.toml").read_text() for name in ("pinned", folder.name))
    (folder / "orch.toml").write_text((starter.text if starter else "") + ours)


def _compiles(cluster: Driver, folder: Path) -> dict[str, Any]:
    """Each source's latest real compile. A build that finds its object current has none."""
    found: dict[str, Any] = {}
    for build in reversed(cluster.run("builds", "--json", "--limit", "1000").json):
        if build["checkout"] == str(folder):
            attempts = cluster.run("logs", build["id"], "--json").json
            found |= {each["step"]: each for each in attempts if each["outcome"] == "ran"}
    return found


def _architectures(cluster: Driver, build: str, kernel: str) -> set[str]:
    """Those of the machine code in the kernel's object. PTX does not count."""
    pattern = shlex.quote(f"*/{kernel.removesuffix('.cu')}.*o")
    command = f"find /orch/src /orch/build -path {pattern} -exec cuobjdump --list-elf {{}} ';'"
    return set(re.findall(r"\.(sm_\w+)\.cubin", cluster.run("shell", build, "-c", command).stdout))


def _compile(sheet: Sheet, cluster: Driver, project: Framework | Extension) -> None:
    folder = project.prepare()
    _configure(folder)
    build = cluster.submit(folder, "--config", "kernels", *project.options, PATH=project.path).json["id"]
    compiles = _compiles(cluster, folder)
    for kernel in project.kernels:
        architectures = _architectures(cluster, build, kernel)
        cost = "from the cache"
        if attempt := compiles.get(kernel):
            memory, reserved = attempt["memory"] >> 20, attempt["reserved"] >> 20
            cost = f"{attempt['seconds']:4.0f} s, {memory:5} MiB, {reserved:5} reserved"
        code = " ".join(sorted(architectures)) or "no machine code"
        sheet.row(f"{Path(kernel).name:42}", f"{code}  {cost}", architectures == {"sm_80"})


def measure(sheet: Sheet) -> None:
    projects = {project.name: project for project in _PROJECTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=projects, help=", ".join(projects))
    names = parser.parse_args().names or projects
    with Driver(_FOLDER / "home", {"ORCH_SLOTS": "1"}) as cluster:
        for name in names:
            print(name, flush=True)
            try:
                _compile(sheet, cluster, projects[name])
            except OrchError as error:
                sheet.row("error", str(error), False)


if __name__ == "__main__":
    sys.exit(fill(measure))
