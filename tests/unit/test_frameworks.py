"""Starter configs, and the readers of the flags that the large frameworks use."""

import os

import pytest

from orchestrator.config import starters
from orchestrator.config.init import write_starter
from orchestrator.config.load import load
from orchestrator.errors import UsageError
from orchestrator.ninja import shell
from orchestrator.rules import cuda, make_line


@pytest.mark.parametrize("starter", starters.every(), ids=lambda starter: starter.project)
def test_a_known_checkout_gets_its_starter_with_or_without_the_file(starter, tmp_path):
    for name in (*starter.markers, "CMakeLists.txt", "cmake/CMakeLists.txt", "setup.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    implied = [load(tmp_path, name, environ={}) for name in ("cpu-linux", "gpu-linux")]
    assert all(f"starter config for {starter.project}" in config.notes[0] for config in implied)
    assert write_starter(tmp_path).read_text() == starter.text
    for config in implied:
        written = load(tmp_path, config.name, environ={})
        assert written.files == ("orch.toml",)
        assert {**vars(written), "notes": config.notes[:1] + written.notes, "files": ()} == vars(config)
    assert (implied[1].cuda, bool(implied[1].verify.gpu), implied[1].verify.skip) == (True, True, False)


@pytest.mark.parametrize("name", ["cpu-linux", "gpu-linux"])
def test_paddles_version_is_fixed_unless_the_shell_sets_it(tmp_path, name):
    (starter,) = [each for each in starters.every() if each.project == "PaddlePaddle"]
    (tmp_path / "CMakeLists.txt").touch()
    (tmp_path / "orch.toml").write_text(starter.text)
    assert load(tmp_path, name, environ={}).env["PADDLE_VERSION"] == "0.0.0"
    assert load(tmp_path, name, environ={"PADDLE_VERSION": "3.1.0"}).env["PADDLE_VERSION"] == "3.1.0"


def spelled(folder, archs, example, more=""):
    (folder / "CMakeLists.txt").touch()
    (folder / "orch.toml").write_text(
        f"[config.x]\ncuda-archs = {archs}\ncuda-archs-as.A = '{example}'\n{more}"
    )
    return load(folder, "x", environ={})


@pytest.mark.parametrize(
    ("archs", "example", "expected"),
    [
        (["80", "100"], "80 90", "80 100"),
        (["75", "120", "90a"], "8.0;9.0", "7.5;12.0;9.0a"),
        (["80", "90"], "8.0 9.0+PTX", "8.0 9.0+PTX"),
        (["80-real", "90-real"], "8.0;9.0+ptx", "8.0;9.0"),
        (["80-real", "80-virtual", "90"], "8.0;9.0+PTX", "8.0+PTX;9.0"),
    ],
)
def test_architectures_are_spelled_as_the_example_is(tmp_path, archs, example, expected):
    assert spelled(tmp_path, archs, example).cmake["A"] == expected
    assert spelled(tmp_path, archs, example, "command = 'x'").env["A"] == expected
    assert spelled(tmp_path, archs, example, "cmake.A = 'own'").cmake["A"] == "own"


@pytest.mark.parametrize(
    ("archs", "example", "cause"), [(["native"], "80 90", "cannot say"), (["80"], "sm", "must show")]
)
def test_what_cannot_be_spelled_is_refused(tmp_path, archs, example, cause):
    with pytest.raises(UsageError, match=cause):
        spelled(tmp_path, archs, example)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("nvcc --generate-code=arch=compute_80,code=[compute_80,sm_80] -c a.cu", "compute_80 sm_80"),
        (
            "nvcc -gencode arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=compute_80",
            "sm_90a compute_80",
        ),
        ("-gencode;arch=compute_80,code=sm_80;-O3", "sm_80"),
        ("nvcc -arch=sm_86 -c sm_50.cu", "sm_86 compute_86"),
        ("nvcc -arch compute_80 -code sm_86", "sm_86"),
        ("nvcc -arch=all-major", "all-major"),
        ("nvcc -march=x86-64 -Dcode=1", "default"),
    ],
)
def test_the_architectures_of_a_command(flags, expected):
    assert cuda.architectures(flags) == tuple(expected.split())


@pytest.mark.parametrize(
    ("command", "jobs"),
    [
        ("cd x && make -j8 && cmake -E touch y", 8),
        ("env A=1 /usr/bin/make -C src --jobs=3", 3),
        ("sh -c './configure && gmake -j 5'", 5),
        ("make -j", os.cpu_count()),
        ("make install", 1),
        ("cmake -P outer.cmake && cmake -E touch y", 6),
        ("cmake -E make_directory x && cmake -E echo make -j4", 0),
        ("cmake --build . -j4 && python make.py && sh ./remake", 0),
    ],
)
def test_a_step_that_runs_make_is_known_with_its_jobs(command, jobs):
    scripts = {
        "/b/outer.cmake": 'set(command "cmake;-P;/b/inner.cmake")',
        "/b/inner.cmake": 'set(command "make;-j6")',
    }
    assert make_line.jobs(shell.split(command, "/b"), scripts.get) == jobs
