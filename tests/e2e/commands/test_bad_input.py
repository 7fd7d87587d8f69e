import os
import shutil
import socket

import pytest

from tests.support.project import prints


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["submit", "nowhere"], "nowhere does not exist"),
        (["submit", "empty"], "it has no CMakeLists.txt"),
        (["submit", "--config", "gpu-linus"], "Did you mean 'gpu-linux'?"),
        (["submit", "-D", "NO_VALUE"], "it has no ="),
        (["submit", "-D", os.fsdecode(b"A=\xff")], "UTF-8"),
        (["submit", "--target", "apq"], "Did you mean 'app'?"),
        (["submit", "--out", "."], "holds the project's sources"),
        (["submit", "--out", "main.c/below"], "not a writable folder"),
        (["submit", "--out", "full"], "holds other files"),
        (["submit", "--confg", "x"], "--config"),
        (["submit", "-j4"], "ORCH_SLOTS"),
        (["submit", "--config", "gpu"], "Did you mean 'gpu-linux'?"),
        (["status", ""], "there is no build"),
        (["submit", "--ref", "main"], "--ref needs --git"),
        (["submit", "--coordinator", "no port"], "HOST:PORT"),
        (["status", "ffffffffffffff"], "there is no build"),
        (["status"], "has no build yet"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(project, arguments, words):
    project.program(prints("1"))
    (project.folder / "empty").mkdir()
    project.write("full/file", "")
    result = project.orch(*arguments, "--json")
    assert (result.status, result.json["error"]["exit_status"]) == (2, 2)
    assert words in result.stderr
    assert len(result.stderr.splitlines()) < 8


def test_an_unknown_key_gets_its_line_and_the_nearest_valid_one(project):
    project.program(prints("1"))
    project.write("orch.toml", '[config.cpu-linux]\n\ntragets = ["app"]\n')
    printed = project.fail(status=2).stderr
    assert "orch.toml:3" in printed
    assert "Did you mean 'targets'?" in printed


def test_a_failed_configure_shows_cmakes_words_and_is_mended_by_an_edit(project):
    project.program(prints("1"), "message(FATAL_ERROR no-way)")
    result = project.fail()
    assert (result.json["state"], result.steps("configure").failed) == ("failed", 1)
    assert "no-way" in result.stderr
    project.edit("CMakeLists.txt", "FATAL_ERROR", "WARNING")
    assert "no-way" in project.submit().stderr


def test_a_source_that_git_ignores_gets_a_hint(project):
    project.program(prints("1"))
    project.write(".gitignore", "main.c")
    project.commit()
    assert "see `include`" in project.fail().stderr


def test_a_compile_error_has_the_users_path_and_is_never_retried(either_project):
    project = either_project
    project.program(prints("undeclared"))
    before = project.state()
    result = project.fail()
    assert f"{project.folder}/main.c:2:" in result.stderr
    assert "/orch/" not in result.stderr
    assert (result.steps("compile").failed, result.steps("compile").retries) == (1, 0)
    assert project.state() == before
    assert [path.name for path in project.out.glob("[!.]*")] == ["compile_commands.json"]
    assert " -c " in project.orch("logs").stdout
    assert project.orch("fetch").status == 1


def test_a_link_error_is_never_retried_even_with_post_build_commands(project):
    project.program(
        prints("gone()", "int gone(void);"), "add_custom_command(TARGET app POST_BUILD COMMAND true)"
    )
    result = project.fail()
    assert "undefined reference" in result.stderr
    assert (result.steps("link").failed, result.steps("link").retries) == (1, 0)


def test_a_missing_input_gets_file_and_line(project):
    project.cmake("add_custom_target(t ALL DEPENDS ${CMAKE_SOURCE_DIR}/gone.txt)", "NONE")
    printed = project.fail().stderr
    assert "build.ninja:" in printed
    assert f"{project.folder}/gone.txt" in printed
    assert "gone.txt" in project.fail().stderr


def test_gpu_linux_without_a_toolkit_exits_with_3(project, tmp_path):
    project.program(prints("1"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    printed = project.fail("--config", "gpu-linux", status=3, PATH=str(tmp_path / "bin"), CUDACXX="").stderr
    assert "needs a CUDA toolkit" in printed


def test_an_unreachable_coordinator_exits_with_3(project):
    project.program(prints("1"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert (
            f"cannot reach the coordinator at {address}"
            in project.fail(status=3, ORCH_COORDINATOR=address).stderr
        )


@pytest.mark.parametrize(
    ("name", "value"), [("ORCH_SLOTS", "many"), ("ORCH_SANDBOX", "2"), ("ORCH_HOME", "/dev/null/x")]
)
def test_a_bad_variable_is_named(project, name, value):
    project.program(prints("1"))
    assert name in project.fail(status=2, **{name: value}).stderr
