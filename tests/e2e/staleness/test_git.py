import pytest

from tests.support.project import Project, prints, run

ASKS_GIT = """
    execute_process(COMMAND sh ask.sh WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
      OUTPUT_FILE ${CMAKE_BINARY_DIR}/answer)
    install(FILES ${CMAKE_BINARY_DIR}/answer DESTINATION .)
"""


def asking(project, script):
    project.cmake(ASKS_GIT, "NONE")
    project.write("ask.sh", script)


def answer(project, *flags):
    project.submit(*flags)
    return (project.out / "answer").read_text()


def agrees(project):
    return answer(project) == run("sh", "ask.sh", cwd=project.folder) != ""


@pytest.fixture
def with_submodule(project, tmp_path):
    inner = Project(tmp_path / "inner", project.cluster)
    inner.write("v.h", "#define V 1\n")
    inner.commit()
    project.commit()
    project.git("submodule", "add", str(inner.folder), "inner")
    return project


def test_configure_gets_the_answers_of_the_users_checkout(either_project):
    project = either_project
    asking(
        project,
        "git rev-parse HEAD; git describe --tags --dirty; git branch --show-current; git log --oneline",
    )
    project.write("notes", "")
    project.commit()
    project.git("tag", "-a", "v1", "-m", "one")
    assert agrees(project)
    project.commit("empty")
    assert agrees(project)
    project.write("notes", "edited")
    assert agrees(project)
    assert project.git("status", "--porcelain") == "M notes"


def test_a_worktree(project, tmp_path):
    asking(project, "git rev-parse HEAD; git branch --show-current")
    project.commit()
    project.git("worktree", "add", "-b", "side", str(tmp_path / "side"))
    side = Project(tmp_path / "side", project.cluster)
    side.commit("more")
    assert agrees(side)


def test_with_no_git_there_is_no_repository(project):
    asking(project, "git rev-parse HEAD || echo none")
    assert answer(project) == "none\n"


def test_a_script_queries_and_patches_a_submodule(with_submodule):
    project = with_submodule
    project.program(
        prints("V", "inner/v.h"),
        """
        execute_process(COMMAND sh -c "git submodule && cd inner && git checkout . && git apply ../patch"
          WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
        """,
    )
    for value in "23":
        project.write("patch", f"--- a/v.h\n+++ b/v.h\n@@ -1 +1 @@\n-#define V 1\n+#define V {value}\n")
        assert project.built() == value
    assert project.read("inner/v.h") == "#define V 1\n"


@pytest.mark.sandboxed
def test_credentials_and_hooks_stay_behind_and_history_never_reaches_a_worker(lone_project):
    project = lone_project
    project.program(prints("1"))
    project.write("old", "only-in-history")
    project.commit()
    project.remove("old")
    project.commit()
    project.git("remote", "add", "origin", "https://user:the-secret@example.invalid/x.git")
    project.git("config", "http.extraheader", "Authorization: the-secret")
    project.write(".git/hooks/post-checkout", "#!/bin/sh\n# the-secret\n", executable=True)
    project.submit()
    stored = {
        path: path.read_bytes() for path in (project.cluster.home / "cluster").rglob("*") if path.is_file()
    }
    assert not [path for path, content in stored.items() if b"the-secret" in content]
    on_worker = [
        content
        for path, content in stored.items()
        if "worker" in path.relative_to(project.cluster.home).parts
    ]
    assert prints("1").encode() in on_worker
    assert not [content for content in on_worker if b"PACK\0" in content or b"only-in-history" in content]
    packs = list(project.cluster.home.glob("cluster/coordinator/git/**/*.pack"))
    project.append("main.c", "\n")
    project.submit()
    assert list(project.cluster.home.glob("cluster/coordinator/git/**/*.pack")) == packs != []


def test_a_commit_is_built_by_url_and_ref_with_its_submodules_and_config(with_submodule, tmp_path):
    project = with_submodule
    project.program(prints("V + W", "inner/v.h"), "add_definitions(-DW=${W})")
    project.write("orch.toml", "[config.cpu-linux]\ncmake = { W = 10 }")
    project.commit()
    project.git("tag", "v1")
    project.edit("orch.toml", "10", "20")
    project.commit()
    project.write("main.c", "#error uncommitted")
    here = Project(tmp_path / "here", project.cluster)
    assert here.built("--git", f"file://{project.folder}", "--ref", "v1") == "11"
    assert here.built("--git", f"file://{project.folder}") == "21"
    assert here.orch("status", "--json").json["checkout"] == f"file://{project.folder}"
    assert "v9" in here.fail("--git", str(project.folder), "--ref", "v9", status=2).stderr
    assert "nowhere" in here.fail("--git", str(tmp_path / "nowhere"), status=2).stderr


def test_a_generator_that_asks_git_follows_remote_refs_and_the_index(project):
    body = """
    add_custom_command(OUTPUT said COMMAND git -C ${CMAKE_SOURCE_DIR} for-each-ref refs/remotes > said
                       COMMAND git -C ${CMAKE_SOURCE_DIR} diff --cached --name-only >> said)
    add_custom_target(asks ALL DEPENDS said)
    """
    project.program(prints("1"), body)
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/said"]')
    project.commit()
    project.append("main.c", "\n")
    project.submit()
    for words, expected in (
        (("update-ref", "refs/remotes/origin/main", "HEAD"), "origin/main"),
        (("add", "main.c"), "main.c"),
    ):
        assert expected not in (project.out / "said").read_text()
        project.git(*words)
        project.submit()
        assert expected in (project.out / "said").read_text()
