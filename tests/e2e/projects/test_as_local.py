"""A build gets what a local one would: the shell's variables, its Python's packages, and its run paths."""

import os
import sys
import sysconfig
from pathlib import Path

from tests.support.driver import write_files
from tests.support.extension import MODULE, configure, value_in, write_extension
from tests.support.project import prints, run


def test_a_variable_that_a_script_reads_reaches_it_and_another_causes_no_miss(project):
    project.program(prints("V"), "target_compile_definitions(app PRIVATE V=1$ENV{DEBUG}$ENV{MY_TOKEN})")
    project.append("CMakeLists.txt", "add_library(other OBJECT other.c)")
    project.write("other.c", "int other;\n")
    assert project.built() == "1"
    result = project.submit(DEBUG="2", MY_TOKEN="3456", UNRELATED="1")
    assert (project.output(), result.steps("compile").current) == ("12", 1)
    assert {"DEBUG", "MY_TOKEN", "UNRELATED"}.intersection(result.json["passed_env"]) == {"DEBUG"}
    assert project.submit(DEBUG="2", UNRELATED="2").steps("configure").current == 1
    configure(project, 'pass-env = ["MY_TOKEN"]')
    assert project.built(DEBUG="2", MY_TOKEN="3456") == "123456"


def test_a_variable_that_only_a_commit_mentions_is_found_too(project):
    project.program(
        prints("V"),
        "execute_process(COMMAND sh v.sh WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_VARIABLE v)",
    )
    project.append("CMakeLists.txt", "add_definitions(-DV=${v})")
    project.write("v.sh", "printf $FLAVOUR")
    project.commit()
    assert project.built("--git", project.folder, FLAVOUR="7") == "7"


def test_cmake_finds_a_package_and_takes_its_build_type_from_the_shell(project, tmp_path):
    write_files(tmp_path / "prefix", {"lib/cmake/V/VConfig.cmake": "set(V 6)"})
    body = 'find_package(V REQUIRED)\nadd_definitions(-DV="${V}-${CMAKE_BUILD_TYPE}")'
    project.program(prints("V", form="%s"), body)
    assert project.built(CMAKE_PREFIX_PATH=str(tmp_path / "prefix"), CMAKE_BUILD_TYPE="Debug") == "6-Debug"


def test_a_copy_of_a_linked_program_finds_its_library_in_the_build_and_after_a_fetch(project):
    body = """
    add_library(v SHARED v.c)
    set_target_properties(v PROPERTIES LIBRARY_OUTPUT_DIRECTORY l)
    set_target_properties(app PROPERTIES RUNTIME_OUTPUT_DIRECTORY far/below/the/top)
    target_link_libraries(app v)
    add_custom_target(use ALL COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:app> bin/app COMMAND bin/app)
    """
    project.program(prints("v", "extern int v;"), body)
    project.write("v.c", "int v = 3;")
    configure(project, 'artifacts = ["build/far/**/app", "build/bin/app", "build/l/*.so"]')
    project.submit()
    assert [project.output(name) for name in ("far/below/the/top/app", "bin/app")] == ["3", "3"]


def test_a_staged_module_finds_the_library_that_is_packed_with_it(project, tmp_path):
    body = """
    add_library(helper SHARED helper.c)
    target_link_libraries(_core PRIVATE helper)
    add_custom_command(TARGET helper POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E copy libhelper.so stage/demo/lib/libhelper.so)
    """
    write_extension(project, body)
    project.write("helper.c", "int helper(void) { return 7; }")
    project.write("value.h", "int helper(void);\n#define VALUE helper()\n")
    configure(project, 'package = { from = "build/stage", name = "demo" }')
    project.submit()
    assert value_in(project, tmp_path / "site") == 7


def test_the_old_way_to_find_python_gets_a_private_ones_headers_and_library(project):
    body = """
    find_package(PythonInterp 3 REQUIRED)
    find_package(PythonLibs 3 REQUIRED)
    file(WRITE ${CMAKE_BINARY_DIR}/found "${PYTHONLIBS_VERSION_STRING} ${PYTHON_LIBRARIES}")
    """
    project.cmake(body)
    configure(project, 'python = "3.13"\nartifacts = ["build/found"]')
    project.submit()
    version, library = (project.out / "found").read_text().split()
    assert (version[:5], "libpython3.13" in library) == ("3.13.", True)


def test_coloured_messages_name_the_checkouts_files(project):
    project.program("int main(void) { return missing; }\n", "add_compile_options(-fdiagnostics-color=always)")
    assert f"{project.folder}/main.c:1:" in project.fail().stderr


def environment_with(folder, files):
    """The `torch` is a FAKE of a few bytes, whose version no index has."""
    run(sys.executable, "-m", "venv", folder)
    write_files(Path(sysconfig.get_path("purelib", vars={"base": folder})), files)
    return {"PATH": f"{folder}/bin:{os.environ['PATH']}"}


def test_an_extension_is_built_and_tried_with_the_framework_that_the_shell_has(project, tmp_path):
    files = {
        "torch/__init__.py": "import beside\nVALUE = 41",
        "torch-0.0.1.dist-info/METADATA": "Name: torch\nVersion: 0.0.1\nRequires-Dist: beside\n",
        "torch-0.0.1.dist-info/RECORD": "torch/__init__.py,,\ntorch-0.0.1.dist-info/METADATA,,\n",
        "beside.py": "",
        "beside-1.dist-info/METADATA": "Name: beside\nVersion: 1\n",
        "beside-1.dist-info/RECORD": "beside.py,,\nbeside-1.dist-info/METADATA,,\n",
        "undeclared.py": "",
    }
    variables = environment_with(tmp_path / "venv", files)
    project.write("core.c", MODULE)
    project.write("value.h", "")
    project.write("demo/__init__.py", "from demo._core import value\n")
    project.write("pyproject.toml", '[build-system]\nrequires = ["setuptools>=70.1", "torch==0.0.2"]\n')
    project.write(
        "setup.py",
        """
        import torch
        from setuptools import Extension, setup
        core = Extension("demo._core", ["core.c"], define_macros=[("VALUE", torch.VALUE)])
        setup(name="demo", version="1", packages=["demo"], ext_modules=[core],
              install_requires=["torch==0.0.1"])
        """,
    )
    configure(
        project, """verify = "python -c 'import torch, demo' && ! python -c 'import undeclared' 2>&-" """
    )
    assert "Building against torch 0.0.1" in project.submit(**variables).stderr
    assert value_in(project, tmp_path / "site") == 41


def test_with_no_build_isolation_the_backend_has_the_shells_packages(project, tmp_path):
    variables = environment_with(tmp_path / "venv", {"only_here.py": "VERSION = '7'"})
    run(tmp_path / "venv/bin/pip", "install", "--quiet", "setuptools>=70.1")
    project.write("pyproject.toml", '[build-system]\nrequires = ["setuptools", "only-here"]\n')
    project.write(
        "setup.py", "import only_here, setuptools\nsetuptools.setup(name='demo', version=only_here.VERSION)"
    )
    project.submit("--no-build-isolation", **variables)
    assert project.artifacts() == ["demo-7-py3-none-any.whl"]
    configure(project, 'python = "3.12"')
    assert "`python` would replace" in project.orch("submit", "--no-build-isolation", **variables).stderr


def test_a_pipe_hears_what_a_slow_configure_last_said(project):
    project.program(prints("1"), 'message(STATUS "Looking far")\nexecute_process(COMMAND sleep 8)')
    lines = project.submit().stderr.splitlines()
    assert any(line.startswith("configure cmake (") and line.endswith("): -- Looking far") for line in lines)


def test_a_relative_path_may_lead_out_of_the_checkout(project):
    write_files(project.folder.with_name("sdk"), {"v.h": "#define V 1\n"})
    text = "#if __has_include(<v.h>)\n#include <v.h>\n#else\n#define V 0\n#endif\n"
    project.program(text + prints("V"), "include_directories(${SDK})")
    assert project.built("-DSDK=../sdk") == "1"
