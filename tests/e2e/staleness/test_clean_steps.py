"""A rebuild checks only the steps that a change could concern. These changes reach a step by a side door."""

from orchestrator.client import Client
from tests.support.project import many_sources, prints

GENERATOR = """
add_custom_command(OUTPUT stamp COMMAND sh ${CMAKE_SOURCE_DIR}/make.sh COMMAND touch stamp DEPENDS make.sh)
add_custom_target(make ALL DEPENDS stamp)
"""


def checked(project):
    """How many steps the last build's scheduler saw."""
    address = project.orch("cluster", "--json").json["address"]
    events = Client(address).find(project.orch("status", "--json").json["id"]).events()
    return max((event.progress.total for event in events if event.progress), default=0)


def test_an_edit_has_only_its_own_steps_checked_also_after_a_failure(project):
    many_sources(project, 5)
    project.submit()
    assert (project.submit().steps("compile").current, checked(project)) == (6, 0)
    project.write("main.c", "#error on purpose")
    assert project.fail().steps("link").current == 0
    project.write("main.c", prints("2"))
    result = project.submit()
    assert (result.steps("compile").current, checked(project), project.output()) == (5, 2, "2")
    assert "current" in project.orch("explain", "more/0.c").stdout
    project.submit("--audit-cache=1")
    assert checked(project) == 7


def test_a_header_behind_a_symlink_of_another_name(project):
    project.program(prints("V", "alias.h"))
    project.write("real/value.h", "#define V 1")
    (project.folder / "alias.h").symlink_to("real/value.h")
    assert project.built() == "1"
    project.write("real/value.h", "#define V 2")
    assert project.built() == "2"


def test_a_response_file_in_the_tree(project):
    project.program(prints("V"), "target_compile_options(app PRIVATE @${CMAKE_SOURCE_DIR}/flags)")
    project.write("flags", "-DV=1")
    assert project.built() == "1"
    project.write("flags", "-DV=2")
    assert project.built() == "2"


def test_a_generator_that_starts_to_shadow_a_header_of_a_step_that_does_not_wait_for_it(project):
    folders = "target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR}/first second)"
    project.program(prints("V", "value.h"), GENERATOR + folders)
    project.write("second/value.h", "#define V 1")
    project.write("make.sh", "true")
    assert project.built() == "1"
    project.write("make.sh", "mkdir -p first; echo '#define V 2' > first/value.h")
    assert project.built() == "2"


def test_a_generator_that_turns_a_symlink_to_another_folder(project):
    folders = "target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR}/chosen)\nadd_dependencies(app make)"
    project.program(prints("V", "value.h"), GENERATOR + folders)
    for value in "12":
        project.write(f"v{value}/value.h", f"#define V {value}")
    for value in "12":
        project.write("make.sh", f'ln -sfn "$(dirname "$0")/v{value}" chosen')
        assert project.built() == value


def test_a_generator_that_starts_to_make_a_library_of_a_name_that_the_link_looks_for(project):
    link = "target_link_directories(app PRIVATE ${CMAKE_BINARY_DIR}/first)\ntarget_link_libraries(app m)"
    body = f"{GENERATOR}{link}\nadd_dependencies(app make)\ntarget_compile_options(app PRIVATE -fno-builtin)"
    project.program(prints("ilogb(8)", "int ilogb(double);"), body)
    project.write("make.sh", "true")
    assert project.built() == "3"
    own = "echo 'int ilogb(double x) { return 7; }' | cc -fno-builtin -xc -c - -o own.o"
    project.write("make.sh", f"mkdir -p first; {own}; ar rc first/libm.a own.o")
    assert project.built() == "7"
