"""ExternalProject's builds go to the scheduler too."""

import pytest

from tests.support.extension import configure
from tests.support.project import prints

EXTERNAL = """
include(ExternalProject)
foreach(name ${NAMES})
  ExternalProject_Add(${name} SOURCE_DIR ${CMAKE_SOURCE_DIR}/${name}
    CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${CMAKE_BINARY_DIR}/deps BUILD_BYPRODUCTS deps/lib/lib${name}.a)
  add_dependencies(app ${name})
  target_link_libraries(app ${CMAKE_BINARY_DIR}/deps/lib/lib${name}.a)
endforeach()
"""


def write_library(project, name, value, body=""):
    head = f"cmake_minimum_required(VERSION 3.20)\nproject({name} C)\nadd_definitions(-D{project.mark})\n"
    project.write(f"{name}/CMakeLists.txt", f"{head}add_library({name} v.c)\ninstall(TARGETS {name})\n{body}")
    project.write(f"{name}/v.c", f'#include "v.h"\nint {name}(void) {{ return V; }}')
    project.write(f"{name}/v.h", f"#define V {value}\n")


@pytest.mark.parametrize("sandbox", ["on", pytest.param("off", marks=pytest.mark.long)])
def test_two_of_them_on_one_slot(lone_project, sandbox):
    project = lone_project
    project.cluster.variables.update(ORCH_SLOTS="1", ORCH_SANDBOX=sandbox)
    project.program(prints("one() + two()", "int one(void), two(void);"), "set(NAMES one two)" + EXTERNAL)
    write_library(project, "one", 1)
    write_library(project, "two", 20)
    first = project.submit()
    assert (first.json["workers"], first.json["local_compiles"], project.output()) == ({"local": 3}, 0, "21")
    assert project.submit().steps("codegen").ran == 0
    project.write("two/v.h", "#define V 30\n")
    assert (project.submit().steps("compile").ran, project.output()) == (1, "31")

    project.edit("CMakeLists.txt", "NAMES one two", "NAMES one")
    project.write("main.c", prints("one()", "int one(void);"))
    assert project.built() == "1"
    assert not list(project.cluster.home.glob("**/root/build/**/libtwo.a"))


def test_the_timeout_pauses_and_a_nested_failure_is_not_retried(project):
    project.program(prints("one()", "int one(void);"), "set(NAMES one)" + EXTERNAL)
    write_library(project, "one", 1, "add_custom_command(OUTPUT slow COMMAND sleep 4 && touch slow)\n")
    project.append("one/CMakeLists.txt", "add_custom_target(wait ALL DEPENDS slow)")
    configure(project, 'codegen.outputs."**/one-stamp/one-build".timeout = "3s"')
    assert (project.submit().steps("codegen").retries, project.output()) == (0, "1")
    project.write("one/v.h", "#error broken\n")
    failed = project.fail()
    as_it_happened, _, summary = failed.stderr.rpartition(" failed in ")
    assert (failed.steps("codegen").retries, as_it_happened.count("error: #error broken")) == (0, 1)
    assert "error: #error broken" in summary
