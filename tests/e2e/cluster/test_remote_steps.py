"""Generators and links on workers. A step that waits holds the coordinator's one slot meanwhile."""

from pathlib import Path

import pytest

from tests.support.project import launcher, prints

HOLD = """
add_custom_command(OUTPUT held COMMAND make -s -f ${CMAKE_SOURCE_DIR}/hold.mk DEPENDS hold.mk)
add_custom_command(OUTPUT after COMMAND make -v > after DEPENDS held)
add_custom_target(hold ALL DEPENDS after)
"""


@pytest.fixture
def project(network, far_project):
    network.coordinator("--slots", "1")
    network.worker("far", "--slots", "4")
    far_project.config('artifacts = ["build/out/**"]\ncodegen = { wait = 0 }\n')
    return far_project


def with_generators(project, **scripts):
    """Each runs in build/out, with the checkout as $S."""
    lines = ["file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/out)"]
    for name, script in scripts.items():
        project.write(f"{name}.sh", f"set -e\nS=$(dirname $0)\ncd out\n{script}\n")
        lines.append(f"add_custom_command(OUTPUT out/{name} COMMAND sh ${{CMAKE_SOURCE_DIR}}/{name}.sh)")
        lines.append(f"add_custom_target(make_{name} ALL DEPENDS out/{name})")
    project.cmake(HOLD + "\n".join(lines), "NONE")


def build(project, seconds=3):
    """By step: where each of its attempts ran, and what came of it."""
    project.builds = getattr(project, "builds", 0) + 1
    project.write("hold.mk", f"held:\n\tsleep {seconds}; echo {project.builds} > held\n")
    project.submit()
    places = {}
    for each in project.orch("logs", "--json").json:
        outcome = each["reason"] if each["outcome"] == "dropped" else each["outcome"]
        places.setdefault(each["step"].rpartition("/")[2], []).append((each["worker"] or "", outcome))
    return places


def made(project, name):
    return (project.out / name).read_text().strip()


def test_a_generator_on_a_worker_finds_what_it_would_on_the_coordinator(project):
    project.write("data/one", "1\n")
    project.write("data/two", "22\n")
    project.write("way/in", "")
    project.write("tools/helper.py", "VALUE = 'helped'\n")
    project.write("tools/main.py", "import helper\nprint(helper.VALUE)\n")
    with_generators(
        project,
        read="cat $S/data/one > read",
        probed="if test -e $S/data/two; then echo yes; else echo no; fi > probed",
        listed="ls $S/data > listed",
        winding="if test -e $S/way/../winding.sh; then echo yes; else echo no; fi > winding",
        sized="stat -c %s $S/data/two > sized || true",
        python="python $S/tools/main.py > python",
        tree="mkdir -p a/b; echo x > a/b/$(cat $S/data/one); ln -s a/b link; umask 77; echo > tree",
    )
    names = ("read", "probed", "listed", "sized", "python", "winding")
    places = build(project, seconds=12)
    assert all(places[name] == [("far", "ran")] for name in (*names, "tree")), places
    assert [made(project, name) for name in names] == ["1", "yes", "one\ntwo", "3", "helped", "yes"]
    assert project.artifacts().count("a/b/1") == 1

    project.remove("data/two")
    project.write("data/one", "3\n")
    places = build(project)
    assert ("python" in places, places["tree"]) == (False, [("far", "ran")])
    assert [made(project, name) for name in names] == ["3", "no", "one", "", "helped", "yes"]
    assert [name for name in project.artifacts() if name.startswith("a/")] == ["a/b/3"]


def test_a_generator_that_needs_the_coordinator_runs_there(project):
    with_generators(
        project,
        repository="git -C $S log -1 --format=%s > repository",
        network="bash -c ': < /dev/tcp/127.0.0.1/7420' && echo reached > network",
        home="echo kept > ~/file; cat ~/file > home",
        cores="grep Cpus_allowed_list /proc/self/status | cut -f2 > cores",
        flaky="echo partial >> flaky; test $ORCH_ATTEMPT = 2",
    )
    project.commit("the subject")
    places = build(project)
    for name, why in [
        ("repository", "git"),
        ("network", "network"),
        ("home", "outside"),
        ("flaky", "status 1"),
    ]:
        assert (places[name][0][0], why in places[name][0][1], places[name][-1]) == ("far", True, ("", "ran"))
    assert [made(project, name) for name in ("repository", "network", "flaky")] == [
        "the subject",
        "reached",
        "partial",
    ]
    assert (places["cores"][0][0], places["cores"][-1]) == ("far", ("", "ran"))
    assert f"Cpus_allowed_list:\t{made(project, 'cores')}\n" in Path("/proc/self/status").read_text()


def test_a_worker_whose_system_differs_gets_no_generators(network, far_project, tmp_path):
    (tmp_path / "machines/other").mkdir()
    (other := tmp_path / "machines/other/release").write_text("another system\n")
    network.coordinator("--slots", "1")
    network.worker("other", mounts=["--ro-bind", other, "/usr/lib/os-release"])
    far_project.config('artifacts = ["build/out/**"]\n')
    with_generators(far_project, system="cat /usr/lib/os-release > system")
    assert build(far_project)["system"] == [
        ("other", "its /usr/lib/os-release differs from the coordinator's"),
        ("", "ran"),
    ]
    assert "another" not in made(far_project, "system")


def test_a_build_with_a_credential_keeps_its_generators(project):
    project.append("orch.toml", 'env = { API_TOKEN = "not-for-workers" }\n')
    with_generators(project, plain="echo > plain")
    assert build(project, seconds=1)["plain"] == [("", "ran")]


def test_links_run_on_a_worker_and_are_cached_like_the_coordinators(project, tmp_path):
    project.write("main.c", prints("part", "extern int part;"))
    project.write("part.c", "int part = 4;\n")
    project.write("exports.map", "{ global: part; local: *; };\n")
    body = """
        set(CMAKE_RUNTIME_OUTPUT_DIRECTORY out)
        add_library(static STATIC part.c)
        add_library(shared SHARED part.c)
        set_target_properties(shared PROPERTIES SOVERSION 1)
        target_link_options(shared PRIVATE -Wl,--version-script=${CMAKE_SOURCE_DIR}/exports.map)
        add_executable(app main.c)
        target_link_libraries(app static)
        """
    project.cmake(HOLD + body)
    places = build(project, seconds=6)
    assert [places[name] for name in ("libstatic.a", "libshared.so.1", "app")] == [[("far", "ran")]] * 3
    assert project.output() == "4"
    second = project.copy(tmp_path / "second")
    second.write("hold.mk", "held:\n\ttouch held\n")
    assert second.submit().steps("link").ran == 0
    audit = second.submit("--clean", "--audit-cache", "1").json["audit"]
    assert (audit["checked"] > 3, audit["mismatches"]) == (True, [])


def test_a_job_that_far_outlasts_its_record_is_taken_by_another_worker(network, far_project):
    """The compiler's wrapper reads from each machine's own file how long to sleep."""
    network.coordinator()
    (pace := network.folder / "slow/pace").parent.mkdir()
    pace.write_text("0")
    network.worker("slow", "--slots", "1", mounts=["--ro-bind", pace, "/usr/lib/os-release"])
    far_project.program(prints("1"))
    launcher(far_project, "sleep $(grep -x '[0-9]*' /usr/lib/os-release || echo 0)")
    far_project.submit()
    network.worker("swift", "--slots", "1")
    pace.write_text("500")
    far_project.edit("main.c", "1", "2")
    assert (far_project.submit().json["workers"], far_project.output()) == ({"swift": 1}, "2")
    assert not any(each.name() == "sleep" for each in network.machines[-2].program().children(recursive=True))
