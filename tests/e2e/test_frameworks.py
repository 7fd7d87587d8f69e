"""Stand-ins for Paddle, ONNX Runtime and PyTorch, each built by that framework's starter config."""

import ast
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from tests.e2e.downloads import serving
from tests.e2e.support import Project, run

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

GPU = ("--config", "gpu-linux")
PACKAGES = {"paddle": "python/paddle", "onnxruntime": "onnxruntime", "pytorch": "torch"}
ARCHITECTURES = {
    "paddle": ["sm_80", "sm_90"],
    "onnxruntime": ["sm_80", "sm_90", "compute_80", "compute_90"],
    "pytorch": ["sm_80", "sm_90", "compute_90"],
}
BY_MAKE = {"paddle": [1], "onnxruntime": [], "pytorch": [1]}


def commit(project, day):
    project.git("add", "-A")
    run(
        "git", "commit", "--allow-empty", "-m", day, cwd=project.folder, GIT_COMMITTER_DATE=f"{day}T12:00:00Z"
    )


@pytest.fixture(params=PACKAGES)
def framework(request, tmp_path, cluster):
    dep = Project(tmp_path / "dep", cluster)
    dep.cmake(
        "add_library(dep STATIC dep.c)\nset_target_properties(dep PROPERTIES POSITION_INDEPENDENT_CODE ON)"
    )
    dep.write("dep.c", "int dependency(void) { return 1; }\n")
    dep.commit()
    folder = Path(__file__).with_name("frameworks") / request.param
    project = Project(shutil.copytree(folder, tmp_path / request.param), cluster)
    project.git("init", "-b", "main")
    project.git("submodule", "add", dep.folder, "third_party/dep")
    with serving("small.h", "#define ONE 0\n") as server:
        project.write("cmake/deps.txt", f"{server.url}\n{server.sha1}\n")
        commit(project, "2020-01-01")
        yield project


def wheel(project):
    (path,) = project.folder.glob("dist/gpu-linux/*.whl")
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def facts(project, scratch):
    """What the wheel's Python and native code say, and whether it has the module `old`."""
    package = Path(PACKAGES[project.folder.name]).name
    shutil.rmtree(scratch / "site", ignore_errors=True)
    shutil.unpack_archive(next(project.folder.glob("dist/gpu-linux/*.whl")), scratch / "site", "zip")
    said = run(sys.executable, "-c", f"import {package}; print({package}.describe())", cwd=scratch / "site")
    return [*ast.literal_eval(said), f"{package}/old.py" in wheel(project)]


def test_the_wheel_is_verified_and_after_each_edit_equals_a_clean_builds(framework, tmp_path):
    project, name = framework, framework.folder.name
    package, patch, flags = PACKAGES[name], 100 * (name == "paddle"), [*GPU]
    first = project.submit(*flags)
    assert "uses its starter config" in first.stderr
    assert "no step built" not in first.stderr
    assert (first.json["verify"]["gpu"], first.json["cuda_archs"]) == ("not-run", ARCHITECTURES[name])
    compiles = first.steps("compile")
    assert (first.json["local_compiles"], first.json["workers"]) == (
        0,
        {"local": compiles.ran + compiles.cached},
    )
    assert list(first.json["unscheduled"].values()) == BY_MAKE[name]
    expected = ["first words", patch + 1, 0, "20200101", True]
    assert facts(project, tmp_path) == expected
    assert project.git("status", "--short") == ""

    def check(position, value):
        expected[position] = value
        result = project.submit(*flags)
        assert facts(project, tmp_path) == expected
        shutil.rmtree(tmp_path / "clean", ignore_errors=True)
        clean = project.copy(tmp_path / "clean")
        clean.submit(*flags, "--clean", "--no-cache")
        assert wheel(project) == wheel(clean)
        return result.steps("compile")

    project.edit(f"{package}/__init__.py", "first words", "other words")
    assert check(0, "other words").ran == 0
    project.remove(f"{package}/old.py")
    assert check(4, False).ran == 0
    dep = Project(project.folder / "third_party/dep", project.cluster)
    dep.edit("dep.c", "return 1", "return 2")
    dep.commit()
    commit(project, "2020-01-01")
    assert check(1, patch + 2).ran == 1
    flags.append("-DWITH_OPTION=ON")
    check(2, 1)
    commit(project, "2021-02-03")
    assert check(3, "20210203").ran == 1  # Only the source that uses the date: sccache has the others.


@pytest.mark.parametrize("framework", ["pytorch"], indirect=True)
def test_a_project_that_switches_cuda_off_by_itself_fails_before_any_compile(framework):
    failed = framework.cluster.run("submit", framework.folder, "--json", *GPU, USE_BROKEN_TOOLKIT="1")
    assert "has no CUDA compile" in failed.json["error"]["cause"]
    assert failed.json["workers"] == {}
