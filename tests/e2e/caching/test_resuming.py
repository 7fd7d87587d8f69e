"""The project's own command is not run again while only its call of ninja has something to do."""

import os

import pytest

from tests.support.project import prints

BUILD = "cmake -GNinja -S/orch/src -B/orch/build/inner && ninja -C/orch/build/inner"


def by_command(project, after="", body=""):
    project.program(prints("1"), body)
    project.config(f"artifacts = ['build/inner/app*']\ncommand = '{BUILD}{after}'")


def test_an_edit_runs_just_its_steps_and_so_does_its_undoing(project):
    by_command(project)
    project.submit()
    for value in ("2", "1", "2"):
        project.write("main.c", prints(value))
        result = project.submit()
        assert (project.output(), result.steps("package").ran, result.steps("configure").ran) == (value, 0, 0)
    project.write("main.c", "broken")
    assert "main.c:1:" in project.fail().stderr
    project.write("main.c", prints("3"))
    assert project.built() == "3"
    project.append("CMakeLists.txt", "add_compile_definitions(MORE)")
    assert project.submit().steps("package").ran == 1
    assert "CMakeLists.txt" in project.orch("explain").stdout


def test_a_new_checkouts_first_edit_needs_no_command_either(project, tmp_path):
    by_command(project)
    project.submit()
    second = project.copy(tmp_path / "second")
    assert second.submit().steps("package").cached == 1
    second.write("main.c", prints("2"))
    assert (second.submit().steps("package").ran, second.output()) == (0, "2")


@pytest.mark.parametrize(
    "after",
    [
        " && /orch/build/inner/app > /orch/build/inner/app.txt",
        " && cp /orch/build/inner/made /orch/build/inner/app.txt",
    ],
)
def test_the_command_runs_again_if_it_has_used_what_changed(project, after):
    body = """
    add_custom_command(OUTPUT made COMMAND app > made DEPENDS app)
    add_custom_target(making ALL DEPENDS made)
    """
    by_command(project, after, body)
    project.submit()
    for value in ("2", "1"):
        project.write("main.c", prints(value))
        project.submit()
        assert (project.out / "app.txt").read_text() == value


def test_no_step_finds_what_the_command_makes_after_its_call(project):
    project.write("make.sh", "cat /orch/src/input late > app.txt || true")
    project.write("input", "1")
    body = """
    add_custom_command(OUTPUT app.txt COMMAND sh /orch/src/make.sh)
    add_custom_target(making ALL DEPENDS app.txt)
    """
    by_command(project, " && echo late > /orch/build/inner/late", body)
    project.submit()
    project.write("input", "2")
    project.submit()
    assert (project.out / "app.txt").read_text() == "2"


def test_a_script_that_only_asks_whether_a_file_is_there_does_not_depend_on_its_time(project):
    by_command(
        project,
        ' && python3 -c "import os; assert os.path.isfile(\\"main.c\\") > os.path.isdir(\\"main.c\\")"',
    )
    project.submit()
    project.write("main.c", prints("22"))
    assert (project.submit().steps("package").ran, project.output()) == (0, "22")


INSTALLS = """
install(TARGETS app DESTINATION .)
install(DIRECTORY data DESTINATION .)
add_subdirectory(part)
"""


def installing(project, more=""):
    project.program(prints("1"), INSTALLS + more)
    project.write("data/a", "a")
    project.write("data/b", "b")
    project.write("part/b", "over")
    os.utime(project.folder / "part/b", (10**9, 10**9))  # Or CMake takes it for installed.
    project.write("part/CMakeLists.txt", "install(FILES b DESTINATION data)")
    command = BUILD.replace("-GNinja", "-GNinja -DCMAKE_INSTALL_PREFIX=/orch/build/in") + " install"
    project.config(f"artifacts = ['build/in/**']\ncommand = '{command}'")
    project.submit()


def installed(project):
    return project.output(), {each.name: each.read_text() for each in (project.out / "data").iterdir()}


def test_only_the_install_rules_of_what_changed_run_again(project):
    installing(project)
    assert project.submit().steps("codegen").ran == 0
    for value in ("2", "1"):
        project.write("main.c", prints(value))
        project.submit()
        assert installed(project) == (value, {"a": "a", "b": "over"})
        assert "data/" not in project.orch("logs").stdout
    project.write("data/b", "c")
    project.submit()
    assert installed(project) == ("1", {"a": "a", "b": "over"})
    project.remove("data/a")
    project.write("data/new", "new")
    project.submit()
    assert installed(project) == ("1", {"new": "new", "b": "over"})


def test_install_code_of_the_projects_own_always_runs(project):
    installing(project, 'install(CODE "execute_process(COMMAND ./app OUTPUT_FILE ../in/data/a)")')
    project.write("main.c", prints("2"))
    project.submit()
    assert installed(project) == ("2", {"a": "2", "b": "over"})


def test_no_compile_finds_a_header_that_the_command_writes_after_its_call(project):
    by_command(project, ' && echo "#error late" | tee late.h > /orch/build/inner/app.h')
    project.submit()
    for value in ("2", "3"):
        project.write("main.c", '#if __has_include("late.h")\n#error found\n#endif\n' + prints(value))
        assert (project.submit().steps("package").ran, project.output()) == (0, value)
        assert (project.out / "app.h").read_text() == "#error late\n"
