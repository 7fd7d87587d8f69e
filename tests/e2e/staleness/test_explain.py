"""`orch explain`, and the audit."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.project import many_sources, prints


def causes(project, *arguments):
    return {
        cause["text"]: cause["steps"]
        for cause in project.orch("explain", "--json", *arguments).json["causes"]
    }


def test_steps_are_grouped_by_the_edit_behind_them(project):
    many_sources(project, 3)
    for number in range(3):
        project.write(f"more/{number}.c", f'#include "config.h"\nint value_{number} = V;')
    project.append(
        "CMakeLists.txt",
        """
        add_custom_command(OUTPUT config.h COMMAND cp ${CMAKE_SOURCE_DIR}/config.in config.h)
        target_sources(app PRIVATE config.h)
        target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
        """,
    )
    project.write("config.in", "#define V 1\n")
    project.submit()
    project.write("config.in", "#define V 2\n")
    project.submit()
    assert causes(project) == {"`config.in` changed": {"codegen": 1, "compile": 3, "link": 1}}
    assert "3 compiles, 1 generator, 1 link" in project.orch("explain").stdout
    about = project.orch("explain", "more/1.c").stdout
    assert "`build/config.h` changed" in about
    assert "goes back to: `config.in` changed" in about
    assert "main.c was current" in project.orch("explain", "main.c").stdout
    unknown = project.orch("explain", "nowhere.c")
    assert (unknown.status, "nowhere.c" in unknown.stderr) == (2, True)


def test_a_fresh_checkout_is_compared_with_the_others(project, tmp_path):
    project.program(prints("1"), "target_sources(app PRIVATE clock.c)\nadd_definitions(-DBUILD_TIME=${WHEN})")
    project.write("clock.c", "const char *when = __TIME__;")
    project.submit("-DWHEN=1")
    second = project.copy(tmp_path / "second")
    second.submit("-DWHEN=2", "--env", "MODE=hunter2")
    found = second.orch("explain", "main.c").stdout
    assert "`-DBUILD_TIME=…` differs, against the most similar cached run" in found
    assert ("`MODE` differs" in found, "hunter2" in found) == (True, False)
    assert causes(second)["never cacheable: uses `__DATE__`, `__TIME__` or `__TIMESTAMP__`"]["compile"] == 1


NESTED = "cmake -GNinja -S/orch/src/inner -B/orch/build/inner && ninja -C/orch/build/inner"


@pytest.mark.parametrize(
    ("output", "step", "builder"),
    [
        ("main.c.o", "main.c", ""),
        pytest.param("build/app", "build/app", "", marks=pytest.mark.sandboxed),
        ("main.c.o", "inner/main.c", "command"),
        ("main.c.o", "inner/main.c", "step"),
    ],
    ids=["object", "link", "own command", "nested"],
)
def test_the_audit_evicts_a_wrong_result_everywhere(lone_project, tmp_path, output, step, builder):
    """Fault injection: the two actions' files are swapped in the database."""
    project = lone_project
    project.program(prints("V", "v.h"), "add_custom_command(TARGET app POST_BUILD COMMAND strip app)")
    if builder:
        project.write("inner/CMakeLists.txt", project.read("CMakeLists.txt") + "include_directories(..)")
        project.write("inner/main.c", project.read("main.c"))
        project.cmake(f"add_custom_command(OUTPUT made COMMAND {NESTED} && touch made)")
        project.append("CMakeLists.txt", "add_custom_target(outer ALL DEPENDS made)")
        command = f'command = "{NESTED}"' * (builder == "command")
        project.write("orch.toml", f'[config.cpu-linux]\nartifacts = ["build/inner/app"]\n{command}')
    for value in (1, 2):
        project.write("v.h", f"#define V {value}\n")
        project.submit()
    checked = 5 if builder == "step" else 4  # A command that is not run again has no new result.
    has_split_links = project.orch("cluster", "--json").json["sandbox"]
    assert project.submit("--clean", "--audit-cache=100%").json["audit"] == {
        "checked": checked if has_split_links else checked - 1,
        "mismatches": [],
        "unreproducible": [],
    }
    project.orch("stop")
    with (
        closing(sqlite3.connect(project.cluster.home / "cluster/coordinator/actions.sqlite")) as database,
        database,
    ):
        database.execute("DELETE FROM actions WHERE printed LIKE '[{%'")  # those of traced steps
        rows = database.execute(
            "SELECT key, outputs FROM actions WHERE instr(outputs, ?)", [output]
        ).fetchall()
        for (key, _), (_, outputs) in zip(rows, reversed(rows), strict=True):
            database.execute("UPDATE actions SET outputs = ? WHERE key = ?", (outputs, key))
    victim = project.copy(tmp_path / "victim")
    assert victim.built() == "1"
    audited = project.submit("--clean", "--audit-cache", "1")
    assert (audited.json["audit"]["mismatches"][0], project.output()) == (step, "2")
    assert "It is evicted" in audited.stderr
    assert victim.built() == "2"


@pytest.mark.parametrize("share", ["2", "-1", "nan", "half", ""])
def test_a_bad_share_to_audit(project, share):
    project.program(prints("1"))
    assert "from 0 to 1" in project.fail(f"--audit-cache={share}", status=2).stderr
