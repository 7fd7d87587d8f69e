"""Traced steps are shared among checkouts, once a second run has agreed with the first."""

import os
import shutil
import socket
import time

import pytest

from tests.support.project import CommandProject, Project, prints, run

GENERATE = """
add_custom_command(OUTPUT value.h COMMAND sh ${CMAKE_SOURCE_DIR}/generate.sh ${CMAKE_SOURCE_DIR} > value.h)
target_sources(app PRIVATE value.h)
target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
"""


def generated(project, script):
    """Its program prints the words that `script` does. That gets the source folder."""
    project.program(prints("VALUE", "value.h", form="%s"), GENERATE)
    project.write("generate.sh", f'cd "$1"\necho "#define VALUE \\"$(\n{script}\n)\\""\n')


def another(project, name="other"):
    """A checkout of the same files, with times of its own."""
    top = project.top.with_name(name)
    shutil.copytree(project.top, top, True, shutil.ignore_patterns("dist"), shutil.copy)
    return type(project)(top, project.cluster)


def ran(result):
    return {stage: counts["ran"] for stage, counts in result.json["steps"].items() if counts["ran"]}


def explained(project):
    return project.orch("explain").stdout


def test_a_second_checkout_runs_nothing_and_follows_its_own_edits(any_project):
    project = any_project
    generated(project, "cat words.txt")
    project.write("words.txt", "one")
    first = project.submit()
    other = another(project)
    result = other.submit()
    assert other.output() == "one"
    assert not ran(result).keys() & {"configure", "compile", "link", "package"}, explained(other)
    assert result.steps("compile").cached == first.steps("compile").ran == 1
    assert result.steps("codegen").cached >= 1
    assert ran(other.submit()) == ran(project.submit())
    other.write("words.txt", "two")
    assert other.built() == "two"
    other.write("main.c", prints("3"))
    assert other.built() == "3"


@pytest.mark.parametrize(
    "script",
    [
        "date +%Y",
        "date +%a",
        "python3 -c 'import datetime; print(datetime.date.today())'",
        "od -An -N8 -tx8 /dev/urandom",
        "touch /tmp/now; date -r /tmp/now +%F",
        "date -r main.c +%Y",
        "env -i /bin/date +%Y",
        "./static",
        "mkdir ../build/$(date +%Y)",
    ],
)
def test_what_holds_the_time_or_a_random_number_is_never_shared(project, script):
    generated(project, script)
    project.write("static.c", prints("gmtime(&(time_t){time(0)})->tm_year", "#include <time.h>"))
    run("cc", "-static", "static.c", "-o", "static", cwd=project.folder)
    project.submit()
    for name in ("second", "third"):
        other = another(project, name)
        result = other.submit()
        assert (result.steps("codegen").ran, result.steps("configure").cached) == (1, 1)
    assert "not shared: " in explained(other)


def test_a_command_is_not_shared_if_one_of_its_steps_writes_the_date(tmp_path, cluster):
    project = CommandProject(tmp_path / "project", cluster)
    project.config()
    generated(project, "date +%Y")
    project.submit()
    result = another(project).submit()
    assert (result.steps("package").ran, result.steps("codegen").ran) == (1, 1)
    assert result.steps("configure").cached == result.steps("compile").cached == 1


def test_the_steps_of_a_command_that_is_not_shared_still_are(project):
    command = "echo > ~/note; cmake -GNinja -S. -B../build/inner; ninja -C../build/inner"
    project.config(f'command = "{command}"\nartifacts = ["build/inner/app"]')
    generated(project, "echo same")
    project.submit()
    assert ran(another(project).submit()) == {"package": 1}


def test_a_configure_that_writes_the_date_is_not_shared_but_its_generators_are(project):
    generated(project, "echo same")
    project.append(
        "CMakeLists.txt", 'string(TIMESTAMP year "%Y")\nfile(WRITE ${CMAKE_BINARY_DIR}/year ${year})'
    )
    project.submit()
    result = another(project).submit()
    assert ran(result) == {"configure": 1}


@pytest.mark.parametrize("ages", [(0, 0), (1, 0), (0, 1)])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_what_depends_on_the_order_of_times_is_never_shared(project, ages, names):
    generated(project, f"[ {names[0]} -nt {names[1]} ] && echo newer || echo not")

    def build(checkout, ages):
        for name, age in zip(names, ages, strict=True):
            checkout.write(name, "")
            os.utime(checkout.folder / name, (0, 1e9 - 10 * age))
        return checkout.built()

    first = build(project, ages)
    assert build(another(project), (1, 0) if first == "newer" else (0, 1)) != first


def test_a_step_that_writes_to_its_home_is_not_shared(project):
    generated(project, "echo kept > ~/note; echo same")
    project.submit()
    other = another(project)
    assert other.submit().steps("codegen").ran == 1
    assert "it writes to HOME" in explained(other)
    mended = another(project, "mended")
    generated(mended, "echo same")
    mended.submit()
    assert "HOME" not in explained(mended)


def test_a_shared_patch_fits_only_the_file_that_it_patched(project):
    project.program(
        prints("1"),
        """
        add_custom_command(OUTPUT patched COMMAND sed -i s/1/2/ ../src/main.c COMMAND touch patched)
        add_custom_target(patch DEPENDS patched)
        add_dependencies(app patch)
        """,
    )
    assert project.built() == "2"
    other = another(project)
    assert (other.submit().steps("codegen").cached, other.output()) == (1, "2")
    other.write("main.c", prints("15"))
    assert other.built() == "25"
    other.write("main.c", prints("1"))
    assert (other.submit().steps("codegen").cached, other.output()) == (1, "2")


def test_a_hit_has_the_modes_the_links_and_the_order_of_times(project):
    make = "touch z; sleep 0.05; touch a; chmod 600 a; ln -s a link; mkdir empty; touch -d 2001-01-01 old"
    look = "stat -c %a a; readlink link; test a -nt z && echo ordered; ls -d empty; date -r old +%Y"
    project.cmake(
        """
        add_custom_command(OUTPUT a COMMAND sh ${CMAKE_SOURCE_DIR}/make.sh)
        add_custom_target(look ALL COMMAND sh ${CMAKE_SOURCE_DIR}/look.sh > seen DEPENDS a)
        """
    )
    project.write("make.sh", make)
    project.write("look.sh", look)
    project.config('artifacts = ["build/seen"]')
    project.submit()
    other = another(project)
    counts = other.submit().steps("codegen")
    assert (counts.cached, counts.ran) == (1, 1)
    assert other.read("dist/cpu-linux/seen").split() == ["600", "a", "ordered", "empty", "2001"]


def test_no_cache_runs_every_step(project):
    generated(project, "echo same")
    project.submit()
    another(project).submit()
    assert ran(project.submit("--clean", "--no-cache")) == {
        "configure": 1,
        "codegen": 1,
        "compile": 1,
        "link": 1,
    }


def test_an_audit_finds_a_result_that_two_runs_only_happened_to_agree_on(lone_project):
    """No trace shows what a script takes from /proc."""
    project, name = lone_project, f"{lone_project.mark}-{os.getpid()}"
    generated(project, f"grep -c {name} /proc/net/unix || true")
    project.submit()
    other = another(project)
    assert (other.submit().steps("codegen").cached, other.output()) == (1, "0")
    audit = project.submit("--clean", "--audit-cache", "1").json["audit"]
    assert (audit["checked"], audit["mismatches"]) == (4, [])
    with socket.socket(socket.AF_UNIX) as own:
        own.bind(f"\0{name}")
        assert project.submit("--clean", "--audit-cache", "1").json["audit"]["mismatches"] == [
            "build/value.h"
        ]
        assert (project.output(), other.built()) == ("1", "1")


def test_a_second_run_starts_by_itself(lone_project):
    project = lone_project
    generated(project, "echo same")
    project.submit(ORCH_SECOND_RUN_AFTER="0", ORCH_LOG_LEVEL="info")
    log, deadline = project.cluster.home / "cluster/log", time.monotonic() + 120
    while "2 of 2 traced steps" not in log.read_text():
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.1)
    assert len(project.orch("builds", "--json").json) == 1
    project.orch("stop")
    other = another(project)
    other.write("notes.txt", "Nothing reads this.")
    assert ran(other.submit()) == {}
    assert len(list((project.cluster.home / "cluster/coordinator/workspaces").iterdir())) == 2


def test_a_wheel_is_verified_once_for_all_checkouts(example):
    example.edit("orch.toml", 'artifacts = ["build/python/**"]\n', "")
    first = example.submit()
    other = Project(another(example).folder, example.cluster)
    result = other.submit()
    assert not ran(result).keys() & {"configure", "compile", "link", "package", "verify"}, explained(other)
    assert result.json["verify"] == first.json["verify"]
    assert [each["sha256"] for each in result.json["artifacts"]] == [
        each["sha256"] for each in first.json["artifacts"]
    ]
    assert other.submit("--clean").steps("verify").ran == 1
    assert other.submit("--clean", "--no-verify").json["verify"] is None
