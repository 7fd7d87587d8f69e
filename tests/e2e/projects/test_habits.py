"""What the CMake files of the large frameworks do. The example has most of it, small projects the rest."""

import sys

import pytest

from tests.support.driver import Driver
from tests.support.project import ROOT, Project, prints, run


def python_in(folder, *arguments):
    return run(sys.executable, "-B", *arguments, cwd=folder)


def test_the_example_builds_for_the_gpu_again_elsewhere_and_after_one_op_changes(example, tmp_path):
    out, before = example.folder / "dist/gpu-linux", example.state()
    first = example.submit("--config", "gpu-linux")
    assert "WITH_GPU=ON" in first.stderr
    assert (first.json["workers"], first.json["local_compiles"]) == ({"local": 61}, 0)
    assert example.state() == before
    assert python_in(out, "-m", "tensorops.selftest").startswith("ok: 22 ops")
    (module,) = out.glob("tensorops/_C*.so")
    assert run("cuobjdump", "--list-elf", module).count("sm_80") >= 2
    assert [line.split()[-1] for line in run("nm", "-D", "--defined-only", module).splitlines()] == [
        "PyInit__C"
    ]
    assert "def relu(" in (out / "tensorops/_C.pyi").read_text()

    again = example.submit("--config", "gpu-linux")
    assert (again.steps("compile").current, again.steps("link").ran, again.steps("codegen").ran) == (61, 0, 1)
    assert example.copy(tmp_path / "second").submit("--config", "gpu-linux").steps("compile").cached == 61

    example.edit("ops.txt", "square(x) = x * x", "square(x) = x * x + 1")
    assert example.submit("--config", "gpu-linux").steps("compile").current == 59
    assert python_in(out, "-c", "import tensorops; print(tensorops.square([3]))") == "[10.0]\n"

    plain = example.submit()
    assert "dense.cu" not in example.orch("logs").stdout
    assert plain.steps("compile").cached > 40


@pytest.mark.parametrize("keyword", ["", "CONFIGURE_DEPENDS"])
def test_a_recursive_glob_collects_new_files(project, keyword):
    project.program(prints("N"), f"file(GLOB_RECURSE all {keyword} ir/*.c)\nlist(LENGTH all n)")
    project.append("CMakeLists.txt", "target_sources(app PRIVATE ${all})\nadd_definitions(-DN=${n})")
    project.write("ir/a.c", "int a;")
    assert project.built() == "1"
    project.write("ir/deep/er/b.c", "int b;")
    assert project.built() == "2"


def test_a_script_writes_sources_into_the_source_tree_at_configure_time(either_project):
    project = either_project
    project.program(
        prints("N"),
        """
        execute_process(COMMAND sh make.sh WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
        file(GLOB made made/*.c)
        list(LENGTH made n)
        target_sources(app PRIVATE ${made})
        add_definitions(-DN=${n})
        """,
    )
    project.write(
        "make.sh", 'mkdir -p made; for name in $(cat names); do echo "int $name;" > made/$name.c; done'
    )
    project.write("names", "a b")
    assert project.built() == "2"
    project.write("names", "b")
    assert project.built() == "1"
    assert not (project.folder / "made").exists()


def test_a_temporary_file_and_copy_if_different(project):
    project.program(
        prints("V", "x.h"),
        """
        add_custom_command(OUTPUT x.h COMMAND head -1 ${CMAKE_SOURCE_DIR}/in > x.tmp
          COMMAND ${CMAKE_COMMAND} -E copy_if_different x.tmp x.h DEPENDS in)
        target_sources(app PRIVATE x.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
        """,
    )
    project.write("in", "#define V 1\n")
    project.submit()
    project.append("in", "ignored\n")
    result = project.submit()
    assert (result.steps("codegen").ran, result.steps("compile").current) == (1, 1)
    assert project.submit().steps("codegen").current == 1
    project.write("in", "#define V 2\n")
    assert project.built() == "2"


def test_protoc_output_and_hundreds_of_copy_steps_are_staged(project):
    project.cmake(
        """
        add_custom_command(OUTPUT pkg/point_pb2.py DEPENDS point.proto
          COMMAND python3 -m grpc_tools.protoc -I${CMAKE_SOURCE_DIR} --python_out=pkg point.proto)
        file(GLOB files RELATIVE ${CMAKE_SOURCE_DIR} pkg/*)
        foreach(file ${files})
          add_custom_command(OUTPUT ${CMAKE_BINARY_DIR}/${file} DEPENDS ${CMAKE_SOURCE_DIR}/${file}
            COMMAND cp ${CMAKE_SOURCE_DIR}/${file} ${file})
          list(APPEND staged ${CMAKE_BINARY_DIR}/${file})
        endforeach()
        add_custom_target(stage ALL DEPENDS ${staged} pkg/point_pb2.py)
        """,
        "NONE",
    )
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/pkg/**"]')
    project.write("point.proto", 'syntax = "proto3"; message Point { int32 x = 1; }')
    for number in range(200):
        project.write(f"pkg/m{number}.py", f"V = {number}")
    assert project.submit().steps("codegen").ran == 201
    project.edit("point.proto", "32 x", "32 y")
    project.write("pkg/m7.py", "V = 70")
    assert project.submit().steps("codegen").ran == 2
    assert python_in(project.out, "-c", "import m7, point_pb2 as p; print(p.Point(y=m7.V))") == "y: 70\n\n"


def test_python_and_numpy_headers_come_from_the_active_environment(project):
    project.cmake(
        """
        set(Python_FIND_UNVERSIONED_NAMES FIRST)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
        add_executable(app main.c)
        target_include_directories(app PRIVATE ${Python_INCLUDE_DIRS} ${Python_NumPy_INCLUDE_DIRS})
        """
    )
    project.write("main.c", prints("PY_MINOR_VERSION + NPY_SIZEOF_DOUBLE", "Python.h", "numpy/numpyconfig.h"))
    assert project.built() == str(sys.version_info.minor + 8)


def test_a_version_script_that_cmake_does_not_know_of_relinks(project):
    project.cmake(
        "add_link_options(-Wl,--version-script=${CMAKE_SOURCE_DIR}/map)\nadd_library(two SHARED two.c)"
    )
    project.write("two.c", "int one, two;")
    for name in ("one", "two"):
        project.write("map", f"{{ global: {name}; local: *; }};")
        project.submit()
        assert run("nm", "-D", "--defined-only", project.out / "libtwo.so").split()[2:] == [name]


def test_lto_whole_archive_and_assembly(either_project):
    project = either_project
    project.cmake(
        """
        set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
        add_library(parts STATIC part.c value.S)
        add_executable(app main.c)
        target_link_libraries(app -Wl,--whole-archive parts -Wl,--no-whole-archive)
        """,
        "C ASM",
    )
    project.write("main.c", prints("total + value", "int total; extern int value;"))
    project.write(
        "part.c", "extern int total; __attribute__((constructor)) static void f(void) { total = 10; }"
    )
    project.write(
        "value.S", '#include "v.h"\n.data\n.globl value\nvalue: .long V\n.section .note.GNU-stack,""\n'
    )
    project.write("v.h", "#define V 1\n")
    assert project.built() == "11"
    assert project.submit().steps("link").current == 2
    project.write("v.h", "#define V 2\n")
    project.edit("part.c", "10", "20")
    assert project.built() == "22"


def test_a_precompiled_header(either_project, tmp_path):
    project = either_project
    project.program(prints("V"), "target_precompile_headers(app PRIVATE pre.h)")
    project.write("pre.h", '#include "deep.h"\n')
    for value in "12":
        project.write("deep.h", f"#define V {value}\n")
        result = project.submit()
        assert (project.output(), result.json["workers"]) == (value, {"local": 2})
        assert "warning" not in result.stderr.replace("warning: No sandbox", "")
    assert project.submit().steps("compile").current == 2
    other = project.copy(tmp_path / "other")
    other.write("main.c", prints("V + 1"))
    assert other.built() == "3"


def test_a_unity_build_with_response_files(either_project):
    project = either_project
    project.program(
        prints("f() + FLAG", "int f(void);"),
        """
        set(CMAKE_NINJA_FORCE_RESPONSE_FILE ON)
        target_sources(app PRIVATE f.c)
        set_target_properties(app PROPERTIES UNITY_BUILD ON)
        target_compile_options(app PRIVATE @${CMAKE_SOURCE_DIR}/flags)
        """,
    )
    project.write("f.c", "int f(void) { return 1; }")
    project.write("flags", "-DFLAG=10")
    assert (project.submit().json["workers"], project.output()) == ({"local": 1}, "11")
    project.edit("f.c", "1", "2")
    assert project.built() == "12"
    project.write("flags", "-DFLAG=20")
    assert project.built() == "22"


def test_cxx20_modules_run_on_the_coordinator_and_scanned_sources_on_workers(either_project):
    project = either_project
    path = f"{ROOT}/.tools/modules/bin:{project.cluster.variables['PATH']}"
    variables = {"PATH": path, "CXX": f"{ROOT}/.tools/modules/bin/g++"}
    project.cmake(
        """
        set(CMAKE_CXX_STANDARD 20)
        add_executable(app main.cc plain.cc)
        target_sources(app PRIVATE FILE_SET CXX_MODULES FILES value.cppm)
        """,
        "CXX",
    )
    project.edit("CMakeLists.txt", "3.20", "3.28")
    project.write("main.cc", prints("value + plain", "import value;", "extern int plain;"))
    project.write("plain.cc", "int plain = 10;")
    for value in "12":
        project.write("value.cppm", f"export module value;\nexport inline constexpr int value = {value};\n")
        result = project.submit(**variables)
        assert (project.output(), result.json["local_compiles"]) == (f"1{value}", 2)
    assert result.steps("compile").current == 1
    assert project.submit(**variables).steps("compile").current == 3


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_scans_of_cxx20_sources_are_distributed_cached_and_follow_their_headers(
    project, tmp_path, compiler
):
    variables = {"PATH": f"{ROOT}/.tools/modules/bin:{project.cluster.variables['PATH']}"}
    project.cmake("set(CMAKE_CXX_STANDARD 20)\nadd_executable(app main.cc)", "CXX")
    project.edit("CMakeLists.txt", "3.20", "3.28")
    project.write("main.cc", prints("V", "v.h"))
    project.write("v.h", "#define V 1\n")
    if compiler == "clang":
        project.write("orch.toml", '[config.cpu-linux]\ntoolchain = ["clangxx=19", "clang-tools=19"]')
    else:
        variables["CXX"] = f"{ROOT}/.tools/modules/bin/g++"
    first = project.submit(**variables)
    assert (first.json["workers"], first.json["local_compiles"]) == ({"local": 2}, 0)
    second = project.copy(tmp_path / "second").submit(**variables)
    assert (second.json["workers"], second.steps("codegen").cached, second.steps("compile").cached) == (
        {},
        2,
        1,
    )
    project.write("v.h", "#define V 2\n")
    assert (project.submit(**variables).json["workers"], project.output()) == ({"local": 2}, "2")


def test_a_launcher_that_the_project_adds_is_taken_off(project):
    project.program(prints("1"), "set_target_properties(app PROPERTIES C_COMPILER_LAUNCHER /nowhere/ccache)")
    assert (project.submit().json["workers"], project.output()) == ({"local": 1}, "1")


def test_an_external_project_is_built_and_follows_its_sources(project):
    project.program(
        prints("f()", "int f(void);"),
        """
        include(ExternalProject)
        ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner BINARY_DIR inner INSTALL_COMMAND ""
          BUILD_ALWAYS ON BUILD_BYPRODUCTS inner/libf.a)
        target_link_libraries(app ${CMAKE_BINARY_DIR}/inner/libf.a)
        """,
    )
    Project(project.folder / "inner", project.cluster).cmake("add_library(f f.c)")
    for value in "12":
        project.write("inner/f.c", f"int f(void) {{ return {value}; }}")
        assert project.built() == value


def test_a_link_may_open_more_files_than_the_shell_allows(lone_project):
    project = lone_project
    project.program(prints("1"), "add_custom_command(TARGET app POST_BUILD COMMAND ulimit -n > limit)")
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/limit"]')
    Driver(project.cluster.home, project.cluster.variables, ["prlimit", "--nofile=512:"]).submit(
        project.folder
    )
    assert int((project.out / "limit").read_text()) > 512
