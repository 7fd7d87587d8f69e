"""nvcc needs no device, so the kernels are checked by reading them out of the program."""

import pytest

from tests.support.forked import ForkedDriver
from tests.support.project import compiles, prints, run


def write_kernels(project):
    project.write("main.cc", prints("host()", "int host();"))
    project.write("value.cuh", "#define HOST 1\n#define KERNEL first_kernel\n")
    project.write("helper.cu", "__device__ int helper(int x) { return x + 1; }")
    project.write(
        "kernel.cu",
        """
        #include <value.cuh>
        __device__ int helper(int);
        __global__ void KERNEL(int *out) { *out = helper(*out); }
        int host() { return HOST; }
        """,
    )
    project.mark_kernel("kernel.cu")


def kernels(project):
    return run("cuobjdump", "--list-text", project.out / "app")


def check_rebuilds(project, tmp_path):
    write_kernels(project)
    first = project.submit("--target", "app")
    assert (first.json["workers"], first.json["local_compiles"], project.output()) == ({"local": 3}, 0, "1")
    assert "first_kernel" in kernels(project)
    assert project.submit("--target", "app").steps("compile").current == 3
    assert project.copy(tmp_path / "second").submit("--target", "app").steps("compile").cached == 3
    project.write("value.cuh", "#define HOST 2\n#define KERNEL second_kernel\n")
    assert (project.submit("--target", "app").steps("compile").ran, project.output()) == (1, "2")
    assert "second_kernel" in kernels(project)


def test_separable_compilation_and_a_device_link_with_options_files(project, tmp_path):
    project.cmake(
        """
        set(CMAKE_NINJA_FORCE_RESPONSE_FILE ON)
        add_executable(app main.cc kernel.cu helper.cu)
        target_include_directories(app PRIVATE .)
        set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_ARCHITECTURES 80)
        """,
        "CXX CUDA",
    )
    check_rebuilds(project, tmp_path)


def test_findcuda_commands_run_on_workers(project, tmp_path):
    project.cmake(
        """
        find_package(CUDA REQUIRED)
        set(CUDA_SEPARABLE_COMPILATION ON)
        set(CUDA_NVCC_FLAGS -arch=sm_80)
        cuda_include_directories(${CMAKE_SOURCE_DIR})
        cuda_add_executable(app main.cc kernel.cu helper.cu)
        """,
        "CXX",
    )
    check_rebuilds(project, tmp_path)


def test_a_cuda_error_has_the_users_path(project):
    project.cmake("add_library(k k.cu)\nset_target_properties(k PROPERTIES CUDA_ARCHITECTURES 80)", "CUDA")
    project.write("k.cu", "__global__ void k() { undeclared(); }")
    result = project.fail()
    assert f"{project.folder}/k.cu(1): error" in result.stderr
    assert result.steps("compile").retries == 0


@pytest.mark.parametrize("flags", ["", "-lineinfo"], ids=["sccache", "bare"])
def test_a_lone_kernel_gets_a_thread_for_each_architecture_and_the_same_bytes(lone_project, tmp_path, flags):
    project = lone_project
    project.cmake(
        f"""
        add_library(k OBJECT k.cu)
        target_compile_options(k PRIVATE {flags})
        set_target_properties(k PROPERTIES CUDA_ARCHITECTURES "80;90")
        """,
        "CUDA",
    )
    project.write("k.cu", "__global__ void k(int *x) { *x = 1; }\n")
    project.mark_kernel("k.cu")
    project.config('artifacts = ["build/**/k.cu.o"]\n')

    def build(cluster):
        """The object, and the memory that was reserved for it."""
        project.cluster = cluster
        project.submit()
        return next(project.out.rglob("k.cu.o")).read_bytes(), compiles(project)[0]["reserved"]

    wide, wide_memory = build(project.cluster)
    with ForkedDriver(
        tmp_path / "narrow",
        {**project.cluster.variables, "ORCH_HOME": str(tmp_path / "narrow"), "ORCH_SLOTS": "1"},
    ) as one_slot:
        assert build(one_slot) == (wide, wide_memory // 2)
