"""Build real projects' wheels unedited, compare them with `python -m build`, and use them.

`python -m benchmarks.wheels [NAME ...]` exits with 1 if a wheel differs or fails, or a new checkout misses.
"""

import argparse
import os
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.real_projects import HEADING, audit, report
from orchestrator.errors import OrchError
from orchestrator.host import conda
from orchestrator.store.folders import cache_folder
from tests.support.driver import Driver, Result, run, write_files

_TASKS = {
    "lightgbm": """
import lightgbm, numpy
rows = numpy.arange(200.0).reshape(-1, 1)
data = lightgbm.Dataset(rows, rows[:, 0] >= 100)
model = lightgbm.train({"objective": "binary", "verbosity": -1}, data, 30)
assert list(model.predict([[10], [190]]).round()) == [0, 1]
""",
    "onnx": """
import numpy, onnx.checker, onnx.parser, onnx.reference
model = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] z) { y = Relu(x) z = Neg(y) }')
onnx.checker.check_model(model, full_check=True)
(z,) = onnx.reference.ReferenceEvaluator(model).run(None, {"x": numpy.array([-1, 2], "float32")})
assert list(z) == [0, -2]
""",
    "contourpy": """
import contourpy
(line,) = contourpy.contour_generator(z=[[0, 1], [0, 1]]).lines(0.25)
assert sorted(line.tolist()) == [[0.25, 0], [0.25, 1]]
""",
}
_TORCH_PROJECT = {
    "setup.py": """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
setup(name="twice", version="1", ext_modules=[CppExtension("twice", ["module.cpp", "twice.cpp"])],
      cmdclass={"build_ext": BuildExtension})
""",
    "twice.cpp": "#include <ATen/ops/add.h>\nat::Tensor twice(at::Tensor x) { return at::add(x, x); }\n",
    "module.cpp": """
#include <torch/csrc/utils/pybind.h>
at::Tensor twice(at::Tensor x);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("twice", &twice); }
""",
    "orch.toml": """
[config.cpu-linux]
command = "python setup.py bdist_wheel"
env.MAX_JOBS = "1"
verify.external = ["libtorch*", "libc10*"]
""",
}


def _options(name: str) -> list[str]:
    """ONNX would otherwise download protobuf and nanobind from GitHub."""
    options = workloads.options(name)
    if "nanobind_DIR" in options:  # A build sees only the folder that is named, not its siblings.
        options["nanobind_ROOT"] = os.path.dirname(options["nanobind_DIR"])
    wanted = ("ONNX_USE_PROTOBUF_SHARED_LIBS", "FETCHCONTENT_FULLY_DISCONNECTED", "nanobind_ROOT")
    return [f"-D{key}={value}" for key, value in options.items() if key in wanted]


def _names(folder: Path) -> list[str]:
    (wheel,) = folder.glob("*.whl")
    return [wheel.name, *sorted(name for name in zipfile.ZipFile(wheel).namelist() if not name.endswith("/"))]


def _require_workers(result: Result) -> None:
    if result.json["local_compiles"] or not 0 < result.steps("compile").ran == sum(
        result.json["workers"].values()
    ):
        raise OrchError(f"not every compile ran on a worker: {result.json}")


def _reference(name: str, scratch: Path) -> list[str]:
    """Only its file names count, so it is not optimised."""
    compiler = scratch / "c++"
    compiler.write_text('#!/bin/sh\nexec c++ "$@" -O0 -fno-lto\n')
    compiler.chmod(0o755)
    variables = ["env", f"CXX={compiler}", f"CMAKE_ARGS={' '.join(_options(name))}"]
    source = workloads.copy(name, scratch / "reference")
    run([*variables, sys.executable, "-m", "build", "--wheel", "--outdir", scratch / "theirs"], source)
    return _names(scratch / "theirs")


def check_wheel(name: str, orch: Driver, scratch: Path, with_audit: bool) -> None:
    first, second = workloads.copy(name, scratch / "first"), workloads.copy(name, scratch / "second")
    report(name, "cold", cold := orch.submit(first, *_options(name), "--out", scratch / "ours"))
    _require_workers(cold)
    run([sys.executable, "-m", "venv", scratch / "venv"], scratch)
    path = os.pathsep.join([str(scratch / "venv/bin"), os.environ["PATH"]])
    report(name, "second checkout", warm := orch.submit(second, *_options(name), PATH=path))
    if warm.json["cache"]["action_hits"] != cold.steps("compile").ran:
        raise OrchError(f"the second checkout missed:\n{orch.run('explain', second).stdout}")
    run([scratch / "venv/bin/pip", "install", *(scratch / "ours").glob("*.whl")], scratch)
    run([scratch / "venv/bin/python", "-I", "-c", _TASKS[name]], scratch)
    ours, theirs = _names(scratch / "ours"), _reference(name, scratch)
    if ours != theirs:
        raise OrchError(f"the wheels differ in {sorted(set(ours) ^ set(theirs))}")
    is_same = cold.json["artifacts"][0]["sha256"] == warm.json["artifacts"][0]["sha256"]
    print(
        f"{name:12}{ours[0]}: {len(ours) - 1} files, as in the reference; the same bytes twice: {is_same}",
        flush=True,
    )
    if with_audit:
        audit(name, orch, second, *_options(name), PATH=path)


def check_torch(orch: Driver, scratch: Path) -> None:
    wanted = conda.Environment(
        "torch", ("python=3.11", "pytorch-cpu", "libblas * *openblas", "setuptools", "pip")
    )
    prefix = conda.provide([wanted], workloads.CACHE, cache_folder() / "downloads")[wanted.name]
    source = write_files(scratch / "twice", _TORCH_PROJECT)
    path = os.pathsep.join([str(prefix / "bin"), os.environ["PATH"]])
    report("torch", "cold", result := orch.submit(source, PATH=path))
    _require_workers(result)
    zipfile.ZipFile(result.json["artifacts"][0]["path"]).extractall(scratch / "site")
    task = "import torch, twice; assert twice.twice(torch.tensor([1, 2])).tolist() == [2, 4]"
    run([prefix / "bin/python", "-c", task], scratch / "site")
    report("torch", "new workspace", again := orch.submit(source, "--clean", PATH=path))
    if again.steps("compile").ran:
        raise OrchError("a new workspace missed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*_TASKS, "torch"])
    parser.add_argument("--audit", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    names, failed = arguments.names, False
    if unknown := set(names) - {*_TASKS, "torch"}:
        parser.error(f"unknown project {min(unknown)!r}: choose from {', '.join(_TASKS)}, torch")
    print(HEADING, flush=True)
    for name in names:
        with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
            try:
                if name == "torch":
                    check_torch(orch, Path(folder))
                else:
                    check_wheel(name, orch, Path(folder), arguments.audit)
            except OrchError as error:
                print(f"{name}: error: {error}", file=sys.stderr, flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
