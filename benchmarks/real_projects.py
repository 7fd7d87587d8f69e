"""Build real projects unedited, and try what they produce outside the workspace.

`python -m benchmarks.real_projects [NAME ...]` builds each one cold, again, from a second checkout, and
under a full audit. `--record` keeps the cold build's times for the simulator. It exits with 1 if a product
fails, a later build misses, or the audit finds a mismatch.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import recording, workloads
from benchmarks.driver import Driver, Result
from orchestrator.errors import OrchError

EXAMPLE = Path(__file__).parents[1] / "examples" / "extension"
HEADING = f"{'project':15}{'build':18}{'seconds':>9}{'compiled':>9}{'cached':>9}{'current':>9}"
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


def run(argv: Sequence[str | Path], folder: Path, text: str = "") -> str:
    done = subprocess.run(argv, cwd=folder, input=text, capture_output=True, text=True)
    if done.returncode:
        raise OrchError(f"{argv[0]} exited with {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout


def _python(script: str) -> Callable[[Path], object]:
    return lambda out: run([sys.executable, "-B", "-c", script], out)


def _try_z3(out: Path) -> None:
    if run([out / "bin/z3", "-in"], out, "(declare-const x Int)(assert (< x x))(check-sat)") != "unsat\n":
        raise OrchError("z3 finds an integer that is less than itself")
    _python(_Z3)(out)


def _try_lightgbm_cuda(out: Path) -> None:
    """On the CPU: `benchmarks.device` trains on a device."""
    if b".nv_fatbin" not in (out / "lib_lightgbm.so").read_bytes():
        raise OrchError("the library has no device code")
    libraries = f"LD_LIBRARY_PATH={workloads.nvidia('nccl')}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"
    run(["env", libraries, sys.executable, "-c", TRAIN_LIGHTGBM], out)


@dataclass(frozen=True)
class Project:
    flags: Sequence[str]
    try_out: Callable[[Path], object]


PROJECTS = {
    "googletest": Project(
        [f"--target={name}" for name in _SAMPLES],
        lambda out: [run([out / "googletest" / name], out) for name in _SAMPLES],
    ),
    "lightgbm": Project(["--target=_lightgbm"], _python(TRAIN_LIGHTGBM)),
    "lightgbm-cuda": Project(["--config=gpu-linux", "--target=_lightgbm"], _try_lightgbm_cuda),
    "onnx": Project(["--target=install"], _python(_ONNX)),
    "z3": Project(["-DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG"], _try_z3),  # unoptimised, in half the time
}


def report(name: str, what: str, result: Result) -> None:
    compiles = result.steps("compile")
    numbers = "".join(f"{number:>9}" for number in (compiles.ran, compiles.cached, compiles.current))
    print(f"{name:15}{what:18}{result.json['seconds']:>9.1f}{numbers}", flush=True)


def check_project(name: str, orch: Driver, scratch: Path, extras: argparse.Namespace) -> None:
    project, path = PROJECTS[name], workloads.environment(name)["PATH"]
    flags = [*project.flags, *(f"-D{key}={value}" for key, value in workloads.options(name).items())]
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
    if found["mismatches"] or found["unreproducible"] or found["checked"] < result.steps("compile").ran:
        raise OrchError(f"the audit found {found}")


def check_example(name: str, orch: Driver, scratch: Path, extras: argparse.Namespace) -> None:
    """At 2,000 sources, a change to one op must recompile exactly the sources whose text it changes."""

    def sources() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in orch.home.glob("*/coordinator/workspaces/*/root/**/*.cc")}

    source = shutil.copytree(EXAMPLE, scratch / "example", ignore=shutil.ignore_patterns("dist", "build"))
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
