"""Generators whose outputs CMake includes, and manifests that must be made again."""

import pytest

from tests.support.extension import configure
from tests.support.project import prints

OWN = 'command = "cmake -B out && cmake --build out"\nartifacts = ["src/out/app"]'


@pytest.fixture(params=["cmake", "command"])
def project(project, request):
    if request.param == "command":
        configure(project, OWN)
    return project


def test_a_generator_with_an_included_output_is_retried_and_not_repeated(project):
    body = """
    execute_process(COMMAND sh ${CMAKE_SOURCE_DIR}/gen.sh list WORKING_DIRECTORY ${CMAKE_BINARY_DIR})
    include(${CMAKE_BINARY_DIR}/made.cmake)
    add_custom_command(OUTPUT ${MADE} made.cmake COMMAND sh ${CMAKE_SOURCE_DIR}/gen.sh DEPENDS gen.sh)
    target_sources(app PRIVATE ${MADE})
    target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
    """
    script = """
    [ -e made.cmake ] || echo 'set(MADE v.h)' > made.cmake
    [ -n "$1" ] || { [ "$ORCH_ATTEMPT" != 1 ] && echo '#define V 4' > v.h; }
    """
    project.program(prints("V", "v.h"), body)
    project.write("gen.sh", script)
    assert (project.submit().steps("codegen").retries, project.output()) == (1, "4")
    project.write("notes.txt", "")
    assert project.submit().steps("codegen").ran == 0
    project.edit("gen.sh", "V 4", "V 5")
    assert project.built() == "5"


def test_a_generator_that_changes_what_cmake_included_has_the_manifest_made_again(project):
    body = """
    if(NOT EXISTS ${CMAKE_BINARY_DIR}/made.cmake)
      file(WRITE ${CMAKE_BINARY_DIR}/made.cmake "set(V 0)")
    endif()
    include(${CMAKE_BINARY_DIR}/made.cmake)
    add_custom_command(OUTPUT made.cmake DEPENDS value.txt
      COMMAND cp ${CMAKE_SOURCE_DIR}/value.txt made.cmake)
    add_custom_target(made DEPENDS made.cmake)
    target_compile_definitions(app PRIVATE V=${V})
    """
    project.program(prints("V"), body)
    for value in "12":
        project.write("value.txt", f"set(V {value})")
        assert project.built() == value
    assert (project.submit().steps("compile").current, project.output()) == (1, "2")


def test_a_command_that_changes_the_project_between_cmake_and_ninja(project):
    project.program(
        prints("V + w", "extern int w;"), "add_definitions(-DV=1)\nfile(GLOB more CONFIGURE_DEPENDS *.c)"
    )
    project.append("CMakeLists.txt", "target_sources(app PRIVATE ${more})\n")
    edits = "echo 'int w = 10;' > w.c && ninja -C out && sed -i s/V=1/V=2/ CMakeLists.txt"
    configure(project, f'command = "cmake -B out && {edits} && ninja -C out"\nartifacts = ["src/out/app"]')
    assert project.built() == "12"
