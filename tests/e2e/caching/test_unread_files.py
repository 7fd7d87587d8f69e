"""A hit's objects stay in the store until something could read them, and a restart checks no clean step."""

from tests.support.project import many_sources, prints


def objects(folder):
    return sorted(path.name for path in (folder / "cluster/coordinator").rglob("*.c.o"))


def test_objects_are_written_only_when_a_command_runs(lone_project):
    project = lone_project
    many_sources(project, 3)
    project.submit()
    project.submit("--clean")
    assert objects(project.cluster.home) == []
    project.orch("stop")
    assert (project.submit().steps("compile").current, objects(project.cluster.home)) == (4, [])
    assert project.orch("fetch", "--path", "build/**/main.c.o").status == 0
    project.write("main.c", prints("value_2 + 2", "extern int value_2;"))
    assert (project.submit().steps("compile").ran, project.output()) == (1, "2")
    project.submit("--clean")
    assert len(project.orch("shell", "-c", "find . -name '*.c.o'").stdout.split()) == 4


def test_an_object_that_the_store_has_lost_meanwhile_is_compiled_again(lone_project):
    project = lone_project
    many_sources(project, 3)
    project.submit()
    project.submit("--clean")
    for blob in (project.cluster.home / "cluster/coordinator/blobs/v1").glob("*/*"):
        if blob.read_bytes().startswith(b"\x7fELF\2\1\1" + bytes(9) + b"\1\0"):
            blob.write_bytes(b"damaged")
    project.write("main.c", prints("value_2 + 2", "extern int value_2;"))
    assert project.built() == "2"


def test_after_a_restart_every_kind_of_edit_is_still_noticed(lone_project, tmp_path):
    project, outside = lone_project, tmp_path / "sdk"
    outside.mkdir()
    (outside / "far.h").write_text("#define FAR 1\n")
    project.program(
        prints("FAR + NEAR", "far.h", "near.h"), "target_include_directories(app PRIVATE first second ${SDK})"
    )
    project.write("first/other.h", "")
    project.write("second/near.h", "#define NEAR 10\n")
    project.config(f'cmake.SDK = "{outside}"')
    assert project.built() == "11"
    for edit, expected in (
        (lambda: None, "11"),
        (lambda: project.write("first/near.h", "#define NEAR 20\n"), "21"),
        (lambda: (outside / "far.h").write_text("#define FAR 2\n"), "22"),
    ):
        project.orch("stop")
        assert list(project.cluster.home.rglob("clean-steps"))
        edit()
        assert project.built() == expected


def test_after_a_restart_no_clean_step_is_checked(lone_project):
    project = lone_project
    many_sources(project, 3)
    project.submit()
    project.orch("stop")
    result = project.submit()
    assert result.steps("compile").current == 4
    assert not [event for event in project.cluster.events(result) if event.progress and event.progress.total]
