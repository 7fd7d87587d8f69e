"""The example is an ordinary CMake project: it needs no Orch to build."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "extension"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.long
def test_plain_cmake_and_ninja_stage_a_package_that_passes_its_selftest_anywhere(tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source", ignore=shutil.ignore_patterns("build", "dist"))
    splits = list(source.glob("src/split/*.cc"))
    assert ["Placeholder" in split.read_text() for split in splits] == [True] * 8

    run("cmake", "-B", "build", "-G", "Ninja", f"-DPython_EXECUTABLE={sys.executable}", cwd=source)
    run("ninja", "-C", "build", "-j2", cwd=source)
    elsewhere = shutil.copytree(source / "build" / "python", tmp_path / "elsewhere")
    shutil.rmtree(source)

    report = run(sys.executable, "-m", "tensorops.selftest", cwd=elsewhere)
    assert report == "ok: 22 ops, matmul and total on cpu, ir\n"
    values = run(sys.executable, "-c", "import tensorops; print(tensorops.hypot([3], [4]))", cwd=elsewhere)
    assert values == "[5.0]\n"
    stub = ast.parse((elsewhere / "tensorops" / "_C.pyi").read_text())
    assert {"relu", "matmul"} <= {node.name for node in stub.body if isinstance(node, ast.FunctionDef)}
