"""Steps that take much memory. The embedded worker has ORCH_MEMORY."""

import re
from contextlib import suppress

import psutil

from tests.support.driver import heavy_source
from tests.support.machines import wait_until
from tests.support.project import compiles, launcher, many_sources, prints

MB = 1 << 20


def hogs(project, count, megabytes):
    """A stand-in for a hungry compiler: a wrapper that holds memory for a while."""
    many_sources(project, count - 1)
    launcher(project, f"""perl -e 'vec($x, {megabytes} << 20, 8) = 1; select undef, undef, undef, 0.8'""")


def test_a_compiler_that_the_kernel_kills_under_sccache_gets_more_now_and_next_time(project):
    def compiler():
        for process in daemon.children(recursive=True):
            with suppress(psutil.Error):
                if process.name() == "cc1" and process.memory_info().rss > 60 * MB:
                    return process
        return None

    project.cmake("add_executable(app main.c)")
    project.edit("CMakeLists.txt", "project(test", f"project({project.mark}")
    project.write("main.c", heavy_source("heavy", 130) + prints("8"))
    daemon = psutil.Process(project.orch("cluster", "--json").json["pid"])
    project.orch("submit", "--detach")
    victim = wait_until(compiler)
    assert "sccache" in [parent.name() for parent in victim.parents()]
    victim.kill()
    result = project.orch("watch", "--json")
    killed, second = compiles(project)
    assert (result.status, result.json["faults"]["memory"], "error" in result.stderr) == (0, 1, False)
    assert (killed["fault"], second["outcome"]) == ("memory", "ran")
    assert second["reserved"] >= 2 * killed["reserved"]
    assert 100 * MB < second["memory"] < 200 * MB
    project.write("main.c", prints("9"))
    assert project.built("--clean") == "9"
    assert compiles(project)[0]["reserved"] > killed["reserved"]


def test_a_worker_gives_back_its_youngest_job_and_the_next_build_needs_no_retry(lone_project):
    project = lone_project
    project.cluster.variables.update(ORCH_SLOTS="4", ORCH_MEMORY="1G")
    hogs(project, 4, 400)
    assert project.submit().json["faults"]["memory"] > 0
    assert "survived" in project.orch("status").stdout
    assert project.submit("--clean", "--no-cache").json["faults"]["memory"] == 0
    assert all(400 * MB < job["memory"] < job["reserved"] for job in compiles(project))


def test_a_step_that_no_worker_has_the_memory_for_says_so(lone_project):
    lone_project.cluster.variables.update(ORCH_MEMORY="300M")
    hogs(lone_project, 1, 400)
    printed = lone_project.fail(status=3).stderr
    assert re.search(r"no worker can compile main.c\n  needs .* more than \d+.* of memory", printed)
    assert "ORCH_MEMORY" in printed


def test_a_small_step_that_keeps_being_killed_is_not_called_large(lone_project):
    many_sources(lone_project, 0)
    launcher(lone_project, "kill -9 $$")
    assert "main.c keeps getting SIGKILL, although it held only" in lone_project.fail(status=3).stderr
    lone_project.edit("launcher", "kill -9 $$", "")
    lone_project.submit()
    assert compiles(lone_project)[0]["reserved"] < 512 * MB


def test_the_first_compiles_that_end_correct_what_their_like_reserve(project):
    hogs(project, 6, 500)
    project.edit("CMakeLists.txt", "project(test", f"project({project.mark}")
    project.submit()
    reserved = [job["reserved"] for job in compiles(project)]
    assert min(reserved) < 200 * MB < 450 * MB < max(reserved)
    project.write("more/new.c", "int new;\n")
    project.submit()
    assert [job["reserved"] > 500 * MB for job in compiles(project)] == [True]
