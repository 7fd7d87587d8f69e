import json
import re

from tests.support.browser import visit
from tests.support.project import prints

NAME = "<img src=x onerror=alert(1)>"


def test_the_report_finds_the_path_and_the_headers_and_a_name_stays_text(project, tmp_path):
    project.program(
        prints("1", "made.h", "common.h"),
        f"""
        add_custom_command(OUTPUT made.h COMMAND sh ${{CMAKE_SOURCE_DIR}}/make.sh)
        add_library(side STATIC "{NAME}.c")
        target_sources(app PRIVATE made.h)
        target_include_directories(app PRIVATE ${{CMAKE_BINARY_DIR}})
        target_link_libraries(app side)
        """,
    )
    project.write("make.sh", "test $ORCH_ATTEMPT = 2 && sleep 3 && echo > made.h")
    project.write("common.h", "#include <stdio.h>")
    project.write("</script><b>.h", "")
    project.write(f"{NAME}.c", '#include "common.h"\n#include "</script><b>.h"\nint side;')
    project.submit()
    found = project.orch("report", "--json", "--trace", tmp_path / "trace.json").json
    path = [(each["step"], each["outcome"]) for each in found["critical_path"]]
    assert path[0] == ("cmake", "ran")
    assert path[-4:] == [
        ("build/made.h", "retried"),
        ("build/made.h", "ran"),
        ("main.c", "ran"),
        ("build/app", "ran"),
    ]
    assert 3 < found["critical_path_seconds"] < found["seconds"]
    assert (found["headers"][0]["path"], found["headers"][0]["compiles"]) == ("common.h", 2)
    assert {each["path"] for each in found["headers"]} == {"common.h", "build/made.h", "</script><b>.h"}
    assert [each["reason"] for each in found["repeated"]] == ["exit status 1"]
    assert found["path"] == str(project.out / "orch-report.html")

    document, console = visit(project.out / "orch-report.html")
    slices = [
        each for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"
    ]
    assert console == []
    assert f'aria-label="{len(slices)} attempts in' in document
    assert "&lt;img src=x onerror=alert(1)&gt;.c</td>" in document
    assert not re.search("<(img|b)[ >]", document)
    assert sum("critical" in each["cat"] for each in slices) == len(path)

    project.submit()
    assert project.orch("report", "--json").json["critical_path"] == []
    assert "No step had to run" in (project.out / "orch-report.html").read_text()


def test_a_failed_build_has_a_report_which_the_next_submit_does_not_send(project):
    project.program(prints("undeclared"))
    project.commit()
    project.fail()
    assert "Wrote" in project.orch("report").stdout
    assert "main.c failed" in (project.out / "orch-report.html").read_text()
    assert project.git("status", "--short") == ""
    assert project.fail().steps("configure").current == 1
    before = project.state()
    for flags in (
        ["--out", "main.c/report.html"],
        ["--out", "main.c"],
        ["--trace", "main.c"],
        ["--out", "-"],
    ):
        refused = project.orch("report", *flags)
        assert (refused.status, flags[0] in refused.stderr) == (2, True)
    assert project.state() == before
    for _ in range(2):
        assert project.orch("report", "--out", "../new/", "--trace", "../new/").status == 0
    assert sorted(path.name for path in project.folder.with_name("new").iterdir()) == [
        "orch-report.html",
        "orch-trace.json",
    ]


def test_the_browser_check_notices_an_error(tmp_path):
    (tmp_path / "page.html").write_text("<script>undefined()</script>")
    assert "TypeError" in visit(tmp_path / "page.html")[1][0]
