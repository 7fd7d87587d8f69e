"""Run what Orch builds on this machine's GPU.

`python -m benchmarks.device [NAME ...]` exits with 1 if a kernel gives a wrong answer, or none.
"""

import argparse
import os
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.real_projects import HEADING, TRAIN_LIGHTGBM, audit, report
from benchmarks.subjects import copy_example
from orchestrator.errors import OrchError
from orchestrator.host import resources
from tests.support.driver import Driver, Result, run, write_files
from tests.support.machines import Network

_MAIN = """
#include <cstdio>
#include "value.h"
__global__ void kernel(int* out) { *out = %s; }
int main() {
  int *on_device, value = 0;
  cudaMalloc(&on_device, sizeof value);
  kernel<<<1, 1>>>(on_device);
  if (cudaError_t error = cudaGetLastError()) return std::fprintf(stderr, "%%s", cudaGetErrorName(error));
  cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost);
  std::printf("%%d", value);
}
"""
_KERNELS = {
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.20)
project(kernels CXX CUDA)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY out)
add_executable(plain plain.cu)
add_executable(linked linked.cu far.cu)
set_target_properties(linked PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
add_subdirectory(old)
""",
    "old/CMakeLists.txt": """
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ../out)
find_package(CUDA REQUIRED)
cuda_add_executable(old ../plain.cu)
""",
    "plain.cu": _MAIN % "VALUE",
    "linked.cu": "__device__ int far();" + _MAIN % "far()",
    "far.cu": '#include "value.h"\n__device__ int far() { return VALUE; }\n',
}
_TORCH = {
    "setup.py": """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="twice", version="1", ext_modules=[CUDAExtension("twice", ["module.cpp", "twice.cu"])],
      cmdclass={"build_ext": BuildExtension})
""",
    "twice.cu": """
__global__ void kernel(float* x) { x[threadIdx.x] *= 2; }
void launch(float* x, int count) { kernel<<<1, count>>>(x); }
""",
    "module.cpp": """
#include <torch/csrc/utils/pybind.h>
void launch(float* x, int count);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("twice", [](at::Tensor x) { launch(x.data_ptr<float>(), x.numel()); return x; });
}
""",
    "orch.toml": """
[config.gpu-linux]
command = "python setup.py bdist_wheel"
verify.external = ["libtorch*", "libc10*", "libcudart*"]
""",
}


def _passed(name: str, what: str, result: Result) -> Result:
    report(name, what, result)
    if result.json["verify"]["gpu"] != "passed":
        raise OrchError(f"{what}: the GPU check did not run")
    return result


def check_kernels(orch: Driver, scratch: Path) -> None:
    """Only device code sees the edit, so a stale object of either tier shows as a wrong number."""

    def checkout(value: int, architecture: str = "native") -> Path:
        header = f"#ifdef __CUDA_ARCH__\n#define VALUE {value}\n#else\n#define VALUE 0\n#endif\n"
        command = f"for each in plain linked old; do test $(./$each) = {value} || exit; done"
        config = f'[config.gpu-linux]\ncuda-archs = ["{architecture}"]\nartifacts = ["build/out/*"]\n'
        files = {**_KERNELS, "value.h": header, "orch.toml": f"{config}verify.gpu = '{command}'\n"}
        return write_files(scratch / "kernels", files)

    def build(what: str, value: int, *flags: str) -> Result:
        return _passed("kernels", what, orch.submit(checkout(value), "--config=gpu-linux", *flags))

    build("cold", 1)
    build("device-only edit", 2)
    if build("edit undone", 1).steps("compile").ran:
        raise OrchError("the action cache missed")
    audit("kernels", orch, checkout(1), "--config=gpu-linux")
    other = "80-real" if resources.devices()[0][1] == "75" else "75-real"
    result = orch.run("submit", checkout(1, other), "--config=gpu-linux")
    if result.status != 1 or "cudaErrorNoKernelImageForDevice" not in result.stderr:
        raise OrchError(f"a build for {other} did not fail its GPU check:\n{result.stderr}")
    print(f"kernels        a build for {other} fails its GPU check", flush=True)
    orch.run("cache", "prune", "--actions")
    if not (result := build("from sccache", 2, "--clean")).json["cache"]["sccache_hits"]:
        raise OrchError(f"sccache missed:\n{result.stderr}")


def check_example(orch: Driver, scratch: Path) -> None:
    source = copy_example(scratch / "example")
    _passed("example", "cold", orch.submit(source, "--config=gpu-linux"))


def check_cluster(_: Driver, scratch: Path) -> None:
    """The check must find the one worker that may use the device."""
    source = copy_example(scratch / "example")
    with Network(scratch / "network") as network:
        network.coordinator(isolated=False)
        network.worker("cpu", "--slots=2", "--no-cuda", CUDA_VISIBLE_DEVICES="")
        network.worker("gpu", "--slots=2")
        result = _passed("cluster", "cold", network.client.submit(source, "--config=gpu-linux"))
        attempts = network.client.run("logs", result.json["id"], "--json").json
        if (places := {each["worker"] for each in attempts if each["step"].endswith("on a GPU")}) != {"gpu"}:
            raise OrchError(f"the GPU check ran on {places}")


def check_tests(_: Driver, scratch: Path) -> None:
    """Only a test with the label sees the device, and a wrong kernel fails it."""
    listing = """
    cmake_minimum_required(VERSION 3.20)
    project(tested CUDA)
    enable_testing()
    add_executable(plain plain.cu)
    add_test(kernel sh -c "test $(./plain) = 7")
    add_test(blind sh -c "! ./plain")
    set_tests_properties(kernel PROPERTIES LABELS gpu)
    """
    config = '[config.gpu-linux]\ncuda-archs = ["native"]\ntest.gpu-labels = ["gpu"]\n'
    files = {"CMakeLists.txt": listing, "plain.cu": _KERNELS["plain.cu"], "orch.toml": config}
    with Network(scratch / "network") as network:
        network.coordinator(isolated=False)
        network.worker("cpu", "--slots=2", "--no-cuda", CUDA_VISIBLE_DEVICES="")
        network.worker("gpu", "--slots=2")
        for value, failed in ((7, []), (8, ["kernel"])):
            source = write_files(scratch / "tested", files | {"value.h": f"#define VALUE {value}\n"})
            result = network.client.run("test", source, "--config=gpu-linux", "--json")
            if result.json.get("tests") != {"passed": 2 - len(failed), "skipped": 0, "failed": failed}:
                raise OrchError(f"with {value} in the kernel:\n{result.stderr}")
            report("tests", f"{len(failed)} fail, as due", result)


def check_torch(orch: Driver, scratch: Path) -> None:
    """The `python` on PATH must have a PyTorch with CUDA."""
    number = resources.devices()[0][1]
    architecture = f"--env=TORCH_CUDA_ARCH_LIST={number[:-1]}.{number[-1]}"
    result = orch.submit(write_files(scratch / "twice", _TORCH), "--config=gpu-linux", architecture)
    report("torch", "cold", result)
    if result.json["local_compiles"] or result.steps("compile").ran != 2:
        raise OrchError(f"not every compile ran on a worker: {result.json}")
    zipfile.ZipFile(result.json["artifacts"][0]["path"]).extractall(scratch / "site")
    task = "import torch, twice; assert twice.twice(torch.tensor([1.0, 2.0]).cuda()).tolist() == [2, 4]"
    run(["python", "-c", task], scratch / "site")


def check_lightgbm(orch: Driver, scratch: Path) -> None:
    options, path = workloads.options("lightgbm-cuda"), workloads.environment("lightgbm-cuda")["PATH"]
    options["CMAKE_CUDA_ARCHITECTURES"] = resources.devices()[0][1]
    flags = ["--config=gpu-linux", "--target=_lightgbm", f"--out={scratch / 'out'}"]
    flags += [f"-D{key}={value}" for key, value in options.items()]
    source = workloads.copy("lightgbm-cuda", scratch / "source")
    report("lightgbm", "cold", orch.submit(source, *flags, PATH=path))
    libraries = f"LD_LIBRARY_PATH={options['NCCL_ROOT']}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"
    run(["env", libraries, sys.executable, "-c", TRAIN_LIGHTGBM, "device_type=cuda"], scratch / "out")
    print("lightgbm       trains and predicts on the device", flush=True)
    audit("lightgbm-cuda", orch, source, *flags, PATH=path)


CHECKS = {
    "kernels": check_kernels,
    "example": check_example,
    "cluster": check_cluster,
    "tests": check_tests,
    "torch": check_torch,
    "lightgbm": check_lightgbm,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CHECKS))
    names, failed = parser.parse_args().names, False
    if unknown := set(names) - CHECKS.keys():
        parser.error(f"unknown check {min(unknown)!r}: choose from {', '.join(CHECKS)}")
    if not resources.devices():
        parser.error("nvidia-smi lists no device")
    print(HEADING, flush=True)
    for name in names:
        with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
            try:
                CHECKS[name](orch, Path(folder))
            except OrchError as error:
                print(f"{name}: error: {error}", file=sys.stderr, flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
