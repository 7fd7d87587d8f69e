import os

from tests.support.project import prints

LIBRARY = """
    add_library(answer SHARED answer.c)
    set_target_properties(answer PROPERTIES VERSION 1.2.3 SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY lib)
    target_link_libraries(app answer)
    add_executable(other other.c)
"""


def with_library(project, more=""):
    project.program(prints("answer()", "int answer(void);"), LIBRARY)
    project.append("CMakeLists.txt", more)
    project.write("answer.c", "int answer(void) { return 42; }")
    project.write("other.c", prints("0"))


def test_a_named_target_comes_with_the_libraries_that_it_needs(project):
    with_library(project)
    assert project.submit("--target", "app").steps("compile").ran == 2
    assert project.artifacts() == ["app", "lib/libanswer.so", "lib/libanswer.so.1", "lib/libanswer.so.1.2.3"]
    assert os.readlink(project.out / "lib/libanswer.so.1") == "libanswer.so.1.2.3"
    assert project.output() == "42"


def test_the_install_tree_is_the_default_and_what_it_lacks_is_named(project):
    with_library(project, "install(TARGETS app answer)\ninstall(FILES answer.c DESTINATION share)")
    assert "the install tree, which lacks other." in project.submit().stderr
    assert {"bin/app", "share/answer.c"} < set(project.artifacts())
    assert project.submit().steps("package").current == 1
    project.edit("answer.c", "42", "43")
    project.submit()
    assert "43" in (project.out / "share/answer.c").read_text()


def test_a_fetch_removes_what_is_no_longer_built_and_nothing_else(project):
    with_library(project)
    project.submit()
    (project.out / "notes.txt").write_text("mine")
    project.submit("--target", "other")
    assert project.output() == "42"
    project.cmake("add_executable(other other.c)")
    project.submit()
    assert sorted(name for name in os.listdir(project.out) if name[0] != ".") == [
        "compile_commands.json",
        "notes.txt",
        "orch-manifest.json",
        "other",
    ]


def test_a_file_that_was_edited_or_is_anothers_stops_the_fetch(project, tmp_path):
    project.program(prints("8"))
    project.submit()
    other = project.copy(tmp_path / "other")
    other.write("main.c", prints("9"))
    assert "app came from another checkout" in other.fail("--out", project.out, status=2).stderr
    (project.out / "app").write_text("edited")
    assert "app has changed since it was fetched" in project.fail(status=2).stderr
    assert (project.out / "app").read_text() == "edited"
    (project.out / "app").unlink()
    assert (project.orch("fetch").status, project.output()) == (0, "8")


def test_an_older_builds_workspace_files_are_refused_and_its_artifacts_are_not(project):
    project.program(prints("1"))
    old = project.submit().json["id"]
    project.write("main.c", prints("2"))
    project.submit()
    refused = project.orch("fetch", old, "--path", "build/app")
    assert (refused.status, "no longer has the files" in refused.stderr) == (2, True)
    assert (project.orch("fetch", old).status, project.output()) == (0, "1")


def test_an_artifact_glob_that_matches_nothing_is_an_error(project):
    project.program(prints("8"))
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/bin/*"]')
    assert "no file matches the artifact build/bin/*" in project.fail(status=2).stderr


def test_the_install_target_gives_the_install_tree(project):
    project.program(prints("8"), "install(TARGETS app)")
    project.submit("--target", "install")
    assert project.output("bin/app") == "8"


def test_an_installed_cmakelists_does_not_make_the_output_folder_a_project(project):
    project.cmake("install(FILES CMakeLists.txt DESTINATION .)", "NONE")
    project.submit()
    assert project.submit().steps("package").current == 1


def test_what_is_installed_from_outside_the_checkout_is_never_stale(project, tmp_path):
    project.program(
        prints("1"), "install(FILES ${DIR}/file TYPE DATA)\ninstall(DIRECTORY ${DIR}/sub TYPE DATA)"
    )
    (tmp_path / "outside/sub").mkdir(parents=True)
    (tmp_path / "outside/sub/file").touch()
    for name, text in (("file", "one"), ("file", "two"), ("sub/file", "three")):
        (tmp_path / "outside" / name).write_text(text)
        project.submit(f"-DDIR={tmp_path}/outside")
        assert (project.out / "share" / name).read_text() == text
    assert project.submit(f"-DDIR={tmp_path}/outside").steps("package").ran == 0


def test_an_install_rule_sees_a_new_tag(project):
    rule = 'execute_process(COMMAND sh -c "git -C ../src describe --tags > $DESTDIR/version")'
    project.program(prints("1"), f"install(CODE [[{rule}]])")
    project.write(".gitignore", "dist\n")
    for tag in ("v1", "v2"):
        project.commit()
        project.git("tag", tag)
        project.submit()
        assert (project.out / "version").read_text() == f"{tag}\n"
