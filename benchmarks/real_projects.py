"""Build real projects unedited, and try what they produce outside the workspace.

`python -m benchmarks.real_projects [NAME ...]` builds each one cold, again, from a second checkout, and
under a full audit. `--record` keeps the cold build's times for the simulator. It exits with 1 if a product
fails, a later build misses, or the audit finds a mismatch.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import workloads
from benchmarks.subjects import copy_example
from orchestrator.errors import OrchError
from tests.support import recording
from tests.support.driver import Driver, Result, run

HEADING = f"{'project':18}{'build':18}{'seconds':>9}{'compiled':>9}{'cached':>9}{'current':>9}"
_SAMPLES = [f"sample{number}_unittest" for number in range(1, 11)]

TRAIN_LIGHTGBM = """
import ctypes as c, sys
library, data, booster = c.CDLL("./lib_lightgbm.so"), c.c_void_p(), c.c_void_p()
rows, labels = (c.c_double * 200)(*range(200)), (c.c_float * 200)(*[row >= 100 for row in range(200)])
guesses, count = (c.c_double * 200)(), c.c_int64()
options = " ".join(["objective=binary", *sys.argv[1:]]).encode()
assert not library.LGBM_DatasetCreateFromMat(rows, 1, 200, 1, 1, options, None, c.byref(data))
assert not library.LGBM_DatasetSetField(data, b"label", labels, 200, 0)
assert not library.LGBM_BoosterCreate(data, options, c.byref(booster))
for _ in range(30):
    assert not library.LGBM_BoosterUpdateOneIter(booster, c.byref(c.c_int()))
predict = library.LGBM_BoosterPredictForMat
assert not predict(booster, rows, 1, 200, 1, 1, 0, 0, -1, b"", c.byref(count), guesses)
assert guesses[10] < 0.1 and guesses[190] > 0.9
"""
_ONNX = """
import sys
sys.path.insert(0, "onnx")
import onnx_cpp2py_export as native, onnx_ml_pb2
text = '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] z) { y = Relu(x) z = Neg(y) }'
*_, model = native.parser.parse_model(text)
native.checker.check_model(model)
inferred = onnx_ml_pb2.ModelProto.FromString(native.shape_inference.infer_shapes(model))
assert [node.op_type for node in inferred.graph.node] == ["Relu", "Neg"]
assert inferred.graph.value_info[0].type.tensor_type.shape.dim[0].dim_value == 2
"""
_Z3 = """
import glob, os, sys
os.environ["Z3_LIBRARY_PATH"] = os.path.abspath("lib")
sys.path.insert(0, os.path.dirname(os.path.dirname(glob.glob("**/z3/z3.py", recursive=True)[0])))
import z3
x, y = z3.Ints("x y")
solver = z3.Solver()
solver.add(x * y == 391, 1 < x, x < y)
assert solver.check() == z3.sat and (solver.model()[x], solver.model()[y]) == (17, 23)
"""
_LLAMA = """
import ctypes as c
base, cpu, llama = (c.CDLL(f"./lib{name}.so") for name in ("ggml-base", "ggml-cpu", "llama"))
cuda, handle = c.CDLL("./libggml-cuda.so"), c.c_void_p
def call(function, *arguments):
    function.restype = handle
    return handle(function(*arguments))
class Options(c.Structure):
    _fields_ = [("bytes", c.c_size_t), ("buffer", handle), ("no_alloc", c.c_bool)]
llama.llama_backend_init()
assert c.string_at(call(base.ggml_backend_reg_name, call(cuda.ggml_backend_cuda_reg))) == b"CUDA"
context = call(base.ggml_init, Options(1 << 24, None, False))
x, y = (call(cpu.ggml_new_f32, context, c.c_float(value)) for value in (17, 23))
product, graph = call(base.ggml_mul, context, x, y), call(base.ggml_new_graph, context)
base.ggml_build_forward_expand(graph, product)
assert cpu.ggml_graph_compute_with_ctx(context, graph, 1) == 0
assert c.c_float.from_address(call(base.ggml_get_data, product).value).value == 391
"""


def _python(script: str) -> Callable[[Path], object]:
    return lambda out: run([sys.executable, "-B", "-c", script], out)


def _try_z3(out: Path) -> None:
    if run([out / "bin/z3", "-in"], out, "(declare-const x Int)(assert (< x x))(check-sat)") != "unsat\n":
        raise OrchError("z3 finds an integer that is less than itself")
    _python(_Z3)(out)


def _with_device_code(library: str, nvidia: str, script: str) -> Callable[[Path], object]:
    """The script runs on the CPU, beside `library`. `benchmarks.device` uses a device."""

    def try_out(out: Path) -> None:
        file = min(out.rglob(library), key=lambda path: len(path.parts))
        if b".nv_fatbin" not in file.read_bytes():
            raise OrchError(f"{library} has no device code")
        folders = [str(file.parent), f"{workloads.nvidia(nvidia)}/lib", os.environ.get("LD_LIBRARY_PATH", "")]
        run(["env", f"LD_LIBRARY_PATH={':'.join(folders)}", sys.executable, "-c", script], file.parent)

    return try_out


@dataclass(frozen=True)
class Project:
    flags: Sequence[str]
    try_out: Callable[[Path], object]
    has_device_lines: bool = False  # nvcc's line tables hold mtimes, so no audit can compare those objects


PROJECTS = {
    "googletest": Project(
        [f"--target={name}" for name in _SAMPLES],
        lambda out: [run([out / "googletest" / name], out) for name in _SAMPLES],
    ),
    "lightgbm": Project(["--target=_lightgbm"], _python(TRAIN_LIGHTGBM)),
    "lightgbm-cuda": Project(
        ["--config=gpu-linux", "--target=_lightgbm"],
        _with_device_code("lib_lightgbm.so", "nccl", TRAIN_LIGHTGBM),
        has_device_lines=True,
    ),
    "llama-cpp-python": Project(
        ["--config=gpu-linux", "--target=install"], _with_device_code("libggml-cuda.so", "cublas", _LLAMA)
    ),
    "onnx": Project(["--target=install"], _python(_ONNX)),
    "z3": Project(["-DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG"], _try_z3),  # unoptimised, in half the time
}


def report(name: str, what: str, result: Result) -> None:
    compiles = result.steps("compile")
    numbers = "".join(f"{number:>9}" for number in (compiles.ran, compiles.cached, compiles.current))
    print(f"{name:18}{what:18}{result.json['seconds']:>9.1f}{numbers}", flush=True)


def check_project(name: str, orch: Driver, scratch: Path, extras: argparse.Namespace) -> None:
    project, path = PROJECTS[name], workloads.environment(name)["PATH"]
    flags = [*project.flags, *workloads.defines(name)]
    first, second = workloads.copy(name, scratch / "first"), workloads.copy(name, scratch / "second")
    for what, source in (("cold", first), ("again", first), ("second checkout", second)):
        result = orch.submit(source, *flags, "--out", scratch / "out", PATH=path)
        report(name, what, result)
        if what == "cold" and extras.record:
            recording.record(name, orch.home)
        project.try_out(scratch / "out")
        if what != "cold" and result.steps("compile").ran:
            raise OrchError(f"{what}: compiles ran\n{result.stderr[-3000:]}")
    if extras.audit:
        audit(name, orch, second, *flags, "--out", scratch / "out", PATH=path)


def audit(name: str, orch: Driver, source: Path, *flags: str | Path, **variables: str) -> None:
    result = orch.submit(source, *flags, "--clean", "--audit-cache=1", **variables)
    found = result.json["audit"]
    report(name, f"{found['checked']} audited", result)
    excused = name in PROJECTS and PROJECTS[name].has_device_lines
    varying = [label for label in found["unreproducible"] if not (excused and label.endswith(".cu"))]
    if found["mismatches"] or varying or found["checked"] < result.steps("compile").ran:
        raise OrchError(f"the audit found {found}")


def check_example(name: str, orch: Driver, scratch: Path, extras: argparse.Namespace) -> None:
    """At 2,000 sources, a change to one op must recompile exactly the sources whose text it changes."""

    def sources() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in orch.home.glob("*/coordinator/workspaces/*/root/**/*.cc")}

    source = copy_example(scratch / "example")
    report(name, "cold", orch.submit(source, "-DEXTENSION_SOURCES=2000"))
    if extras.record:
        recording.record(name, orch.home)
    before, ops = sources(), source / "ops.txt"
    ops.write_text(ops.read_text().replace("square(x) = x * x", "square(x) = x * x + 1"))
    result = orch.submit(source, "-DEXTENSION_SOURCES=2000")
    report(name, "one op changed", result)
    changed = sum(before.get(path) != text for path, text in sources().items())
    compiles = result.steps("compile")
    if not 0 < changed == compiles.ran + compiles.cached:
        raise OrchError(f"{changed} sources changed, but {compiles}")
    shutil.unpack_archive(next(source.glob("dist/cpu-linux/*.whl")), scratch / "site", "zip")
    _python("import tensorops; assert tensorops.square([3]) == [10]")(scratch / "site")
    if extras.audit:
        audit(name, orch, source, "-DEXTENSION_SOURCES=2000")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["example", *PROJECTS])
    parser.add_argument("--audit", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    names = arguments.names
    if unknown := set(names) - {"example", *PROJECTS}:
        parser.error(f"unknown project {min(unknown)!r}: choose from example, {', '.join(PROJECTS)}")
    print(HEADING, flush=True)
    failed = False
    for name in names:
        with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
            try:
                check = check_example if name == "example" else check_project
                check(name, orch, Path(folder), arguments)
            except OrchError as error:
                print(f"{name}: error: {error}", file=sys.stderr)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
