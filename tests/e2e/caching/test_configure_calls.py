"""A configure that has to run repeats little: probes and clones come from the cache, and git only answers."""

import shutil
import sys

import pytest

from tests.support.project import CommandProject, Project, prints

CHECKS = """
include(CheckIncludeFile)
include(CheckCSourceRuns)
set(CMAKE_REQUIRED_INCLUDES ${CMAKE_SOURCE_DIR}/include)
check_include_file(optional.h HAS_IT)
check_c_source_runs("#include <optional.h>\\nint main(void) { return FAILS; }" RUNS)
target_compile_definitions(app PRIVATE "FOUND=\\"${HAS_IT}/${RUNS}\\"")
"""
# The compiler's driver names each of its temporary files anew, and CMake logs what it prints.
LOGS = """
file(GLOB logs ${CMAKE_BINARY_DIR}/CMakeFiles/CMake*.log ${CMAKE_BINARY_DIR}/CMakeFiles/*.yaml)
execute_process(COMMAND grep -oh -m1 "/tmp/cc[A-Za-z0-9]*[.]s" ${logs} OUTPUT_FILE ${CMAKE_BINARY_DIR}/names)
"""


def asks_git(project, *words):
    project.program(
        prints("ANSWER", form="%s"),
        f"""
        execute_process(COMMAND git {" ".join(words)} WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}}
          OUTPUT_VARIABLE answer RESULT_VARIABLE status OUTPUT_STRIP_TRAILING_WHITESPACE)
        target_compile_definitions(app PRIVATE "ANSWER=\\"${{status}} ${{answer}}\\"")
        """,
    )
    project.write(".gitignore", "dist")
    project.write("notes.txt", "one")
    project.commit()


def test_a_cached_probe_follows_every_file_that_it_looked_at(any_project):
    project = any_project
    project.program(prints("FOUND", form="%s"), CHECKS)
    project.write("include/other.h", "")
    assert project.built() == "/"
    project.write("include/optional.h", "#define FAILS 1\n")
    assert project.built() == "1/"
    project.write("include/optional.h", "#define FAILS 0\n")
    assert project.built() == "1/1"
    project.remove("include/optional.h")
    assert project.built() == "/"


def test_probes_run_once_unless_the_cache_is_passed_over(project):
    project.program(prints("1"), LOGS)
    project.config('artifacts = ["build/names"]')

    def names(*flags):
        project.append("CMakeLists.txt", "# An edit.\n")
        assert project.submit(*flags).steps("configure").ran == 1
        return project.read("dist/cpu-linux/names")

    assert names() == names() != ""
    assert names() != names("--no-cache")


def test_a_script_that_asks_for_the_commit_reruns_for_that_alone(project):
    asks_git(project, "log", "-1", "--format=%h")
    assert project.built() == f"0 {project.git('log', '-1', '--format=%h')}"
    for change in (
        lambda: project.write("notes.txt", "two"),
        lambda: project.git("add", "notes.txt"),
        lambda: project.write("new.txt", ""),
        lambda: project.git("checkout", "-b", "other"),
        lambda: project.git("tag", "v1"),
    ):
        change()
        assert project.submit().steps("configure").current == 1
    project.commit()
    assert project.built() == f"0 {project.git('log', '-1', '--format=%h')}"
    assert "the answer to `git log -1 --format=%h` changed" in project.orch("explain").stdout


def test_an_answer_follows_the_mailmap(project):
    asks_git(project, "log", "-1", "--format=%aN")
    for name in ("One", "Two"):
        project.write(".mailmap", f"{name} <test>\n")
        assert project.built() == f"0 {name}"


def test_a_failed_question_is_an_answer_too(project):
    asks_git(project, "describe", "--tags", "--exact-match")
    assert project.built() == "128 "
    project.git("tag", "v1")
    assert project.built() == "0 v1"


@pytest.mark.parametrize("flag", ["--dirty", "--dirt", "--dirty=-dirty"])
def test_a_question_about_the_working_tree_still_follows_it(project, flag):
    asks_git(project, "describe", "--always", flag)
    assert "dirty" not in project.built()
    project.write("notes.txt", "two")
    assert project.built().endswith("-dirty")


def test_a_script_that_has_changed_the_repository_gets_the_new_answer(project):
    asks_git(project, "describe", "--tags")
    project.edit(
        "CMakeLists.txt",
        "execute_process",
        "execute_process(COMMAND git -C ../src tag made)\nexecute_process",
    )
    assert project.built() == "0 made"


def test_the_commit_of_another_repository_does_not_count(project, tmp_path):
    inner = Project(tmp_path / "inner", project.cluster)
    inner.write("file", "one")
    inner.commit()
    asks_git(project, "-C", "inner", "rev-parse", "HEAD")
    project.git("submodule", "add", str(inner.folder), "inner")
    project.commit()
    assert project.built() == f"0 {inner.git('rev-parse', 'HEAD')}"
    project.commit()
    assert project.submit().steps("configure").current == 1


@pytest.mark.parametrize("is_fixed", [True, False])
def test_only_a_clone_of_a_fixed_commit_is_kept(project, tmp_path, is_fixed):
    origin = Project(tmp_path / "origin" / "library", project.cluster)
    origin.write("value.h", "#define VALUE 7\n")
    origin.commit()
    tag = origin.git("rev-parse", "HEAD") if is_fixed else "main"
    project.program(
        prints("VALUE", "value.h"),
        f"""
        include(FetchContent)
        FetchContent_Declare(library GIT_REPOSITORY file://{origin.folder} GIT_TAG {tag})
        FetchContent_MakeAvailable(library)
        target_include_directories(app PRIVATE ${{library_SOURCE_DIR}})
        """,
    )
    project.config(f'mounts = ["{origin.folder.parent}"]')
    assert project.built() == "7"
    shutil.rmtree(origin.folder)
    project.append("CMakeLists.txt", "# An edit.\n")
    assert project.orch("submit", "--clean").status == (0 if is_fixed else 1)
    assert project.output() == "7"


def test_the_cmake_of_a_command_runs_only_for_what_it_read(tmp_path, cluster):
    project = CommandProject(tmp_path / "project", cluster)
    project.config()
    project.program(prints("VALUE"), "file(READ value.txt value)\nadd_definitions(-DVALUE=${value})")
    project.write("value.txt", "1")
    assert project.submit().steps("configure").ran == 1
    project.write("main.c", prints("VALUE + 1"))
    result = project.submit()
    assert (result.steps("configure").ran, project.output()) == (0, "2")
    project.config("env.UNREAD = '1'")
    assert (project.submit().steps("package").ran, project.output()) == (1, "2")
    project.write("value.txt", "5")
    assert (project.submit().steps("configure").ran, project.output()) == (1, "6")
    assert "`value.txt` changed" in project.orch("explain").stdout


def test_that_cmake_follows_what_its_command_wrote_for_it(project):
    steps = "cp ../src/value.txt made; cmake -GNinja ../src; ninja"
    project.config(f'artifacts = ["build/app"]\ncommand = "cd ../build; {steps}"')
    project.program(
        prints("VALUE"), "file(READ ${CMAKE_BINARY_DIR}/made value)\nadd_definitions(-DVALUE=${value})"
    )
    for value in "121":
        project.write("value.txt", value)
        assert project.built() == value


def test_an_import_depends_on_its_modules_name_and_on_no_other(project):
    project.program(
        prints("VALUE", "value.h"),
        """
        add_custom_command(OUTPUT value.h COMMAND python ${CMAKE_SOURCE_DIR}/generate.py > value.h)
        target_sources(app PRIVATE value.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
        """,
    )
    project.config(f'python = "{sys.version_info.major}.{sys.version_info.minor}"')
    project.write("generate.py", "import string\nprint('#define VALUE', len(string.digits))")
    assert project.built() == "10"
    project.write("notes.txt", "")
    assert project.submit().steps("codegen").current == 1
    project.write("string.py", "digits = 'abc'")
    assert project.built() == "3"
