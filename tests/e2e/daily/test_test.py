"""`orch test`, against CTest's own verdicts."""

import os
from xml.etree import ElementTree

from tests.support.project import prints, run

TOOL = """
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) {
  puts(count > 2 ? words[2] : "");
  fflush(stdout);
  if (words[1][0] == 'a') abort();
  return atoi(words[1]);
}
"""
PROPERTIES = r"""
function(case name)
  cmake_parse_arguments(PARSE_ARGV 1 OWN "" "" "RUN;WITH")
  add_test(NAME ${name} COMMAND ${OWN_RUN})
  if(OWN_WITH)
    set_tests_properties(${name} PROPERTIES ${OWN_WITH})
  endif()
endfunction()
case(passes RUN app 0)
case(fails RUN app 3)
case(will-fail RUN app 3 WITH WILL_FAIL ON)
case(will-not-fail RUN app 0 WITH WILL_FAIL ON)
case(crashes RUN app abort WITH WILL_FAIL ON)
case(exits-like-a-crash RUN app 134 WITH WILL_FAIL ON)
case(crashes-after-a-match RUN app abort good WITH PASS_REGULAR_EXPRESSION good)
case(matches RUN app 3 "all good" WITH PASS_REGULAR_EXPRESSION "l+ [f-h]o*d")
case(does-not-match RUN app 0 bad WITH PASS_REGULAR_EXPRESSION good)
case(has-no-classes RUN app 0 7 WITH PASS_REGULAR_EXPRESSION [=[\d]=])
case(has-no-counts RUN app 0 "a{2}" WITH PASS_REGULAR_EXPRESSION "a{2}")
case(has-no-lines RUN app 0 good WITH PASS_REGULAR_EXPRESSION "good$")
case(says-error RUN app 0 ERROR WITH FAIL_REGULAR_EXPRESSION "^ERR")
case(should-say-error RUN app 0 ERROR WITH FAIL_REGULAR_EXPRESSION ERR WILL_FAIL ON)
case(floods RUN sh -c "seq 99999 && echo ERROR && seq 99999" WITH FAIL_REGULAR_EXPRESSION ERROR)
case(skip-code RUN app 77 WITH SKIP_RETURN_CODE 77)
case(skip-words RUN app 1 skipped WITH SKIP_REGULAR_EXPRESSION skip)
case(disabled RUN app 1 WITH DISABLED ON)
case(too-slow RUN sleep 30 WITH TIMEOUT 0.5 WILL_FAIL ON)
case(no-program RUN there-is-no-such-program)
case(lacks-a-file RUN app 0 WITH REQUIRED_FILES /there/is/none)
case(folder RUN test -f main.c WITH WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
case(variables RUN sh -c [=[test "$A $B" = "1 x:2"]=] WITH ENVIRONMENT A=1 ENVIRONMENT_MODIFICATION B=set:2)
set_property(TEST variables APPEND PROPERTY ENVIRONMENT_MODIFICATION B=path_list_prepend:x)
case(bad-setup RUN app 1 WITH FIXTURES_SETUP bad)
case(needs-bad RUN app 0 WITH FIXTURES_REQUIRED bad)
case(bad-cleanup RUN app 0 WITH FIXTURES_CLEANUP bad)
case(after-a-failure RUN app 0 WITH DEPENDS fails)
case(second RUN test -f first.txt WITH DEPENDS first)
case(first RUN sh -c "sleep 0.2 && touch first.txt")
"""


def suite(project, body, text=TOOL):
    project.program(text, f"enable_testing()\n{body}")


def verdicts(report):
    def verdict(case):
        skipped = case.find("skipped")
        is_skipped = skipped is not None and not skipped.get("message").startswith(
            ("Unable", "Req", "Fixture")
        )
        if is_skipped or case.get("status") == "disabled":
            return "skipped"
        return "failed" if case.find("failure") is not None or skipped is not None else "passed"

    return {case.get("name"): verdict(case) for case in ElementTree.parse(report).iter("testcase")}


def of_ctest(project):
    source = project.copy(project.folder.with_name("plain")).folder
    run("sh", "-c", "cmake -GNinja -Bb && ninja -Cb && cd b && ! ctest --output-junit ctest.xml", cwd=source)
    return verdicts(source / "b/ctest.xml")


def ran(project, *flags, status=0):
    result = project.orch("test", "--json", *flags)
    assert result.status == status, result.stderr
    attempts = project.orch("logs", "--json").json
    return sorted(
        each["step"] for each in attempts if each["stage"] == "test" and each["outcome"] != "dropped"
    )


def test_the_verdicts_are_ctests(either_project):
    project = either_project
    suite(project, PROPERTIES)
    result = project.orch("test", "--json")
    assert (result.status, result.steps("test").retries) == (1, 0)
    found = verdicts(project.out / "junit.xml")
    assert found == of_ctest(project)
    assert sorted(result.json["tests"]["failed"]) == sorted(name for name in found if found[name] == "failed")
    assert {*ran(project, status=1)} >= {name for name in found if found[name] == "failed"}
    assert verdicts(project.out / "junit.xml") == found


def test_on_workers_the_verdicts_are_the_same_and_passes_are_cached(far_project, network):
    project = far_project
    network.coordinator()
    network.worker("w1")
    more = """
    add_library(part SHARED part.c)
    add_executable(reader reader.c)
    target_link_libraries(reader part)
    case(reads RUN reader WITH WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
    """
    suite(project, PROPERTIES + more)
    project.write(
        "part.c", '#include <stdio.h>\nint part(void) { return fgetc(fopen("data/1", "r")) != 49; }'
    )
    project.write("reader.c", "int part(void);\nint main(void) { return part(); }")
    project.write("data/1", "1")
    assert project.orch("test").status == 1
    assert verdicts(project.out / "junit.xml") == of_ctest(project)
    attempts = [each for each in project.orch("logs", "--json").json if each["outcome"] != "dropped"]
    places = {each["step"]: each["worker"] for each in attempts if each["stage"] == "test"}
    assert {places[name] for name in ("reads", "passes", "crashes", "too-slow", "exits-like-a-crash")} == {
        "w1"
    }
    assert ran(project, "-R", "reads") == []
    project.write("data/1", "2")
    assert ran(project, "-R", "reads", status=1) == ["reads"]


def test_only_the_tests_that_observed_an_edit_run(project, tmp_path):
    body = """
    add_executable(other other.c)
    add_test(NAME app COMMAND app 0)
    add_test(NAME other COMMAND other)
    add_test(NAME data COMMAND grep -q yes ${CMAKE_SOURCE_DIR}/data.txt)
    add_test(NAME absent COMMAND test ! -e ${CMAKE_SOURCE_DIR}/stop)
    set_tests_properties(data PROPERTIES LABELS text)
    """
    suite(project, body)
    project.write("other.c", prints("1"))
    project.write("data.txt", f"yes {project.mark}")
    assert ran(project, "--no-cache") == ["absent", "app", "data", "other"]
    assert ran(project) == ran(project.copy(tmp_path / "second")) == []
    project.write("other.c", prints(f'"{project.mark}"', form="%s"))
    assert ran(project) == ["other"]
    assert "build/other" in project.orch("explain").stdout
    project.write("data.txt", "no")
    project.write("stop", "")
    assert ran(project, status=1) == ran(project, status=1) == ["absent", "data"]
    assert ran(project, "-L", "text", status=1) == ["data"]
    assert ran(project, "-LE", "text", "-E", "^abs") == []
    assert "no test matches" in project.orch("test", "-R", "nothing").stderr


def test_a_fixture_runs_with_each_test_that_needs_it_and_its_server_lives_until_its_cleanup(project):
    body = """
    add_test(start sh -c "cp /orch/src/seed /tmp/shared; sleep 600 > /dev/null 2>&1 & echo $! > pid")
    add_test(one sh -c "kill -0 `cat pid` && grep -q 1 /orch/src/one")
    add_test(two sh -c "grep -q sown /tmp/shared")
    add_test(stop sh -c "kill `cat pid`")
    set_tests_properties(start PROPERTIES FIXTURES_SETUP server)
    set_tests_properties(one two PROPERTIES FIXTURES_REQUIRED server)
    set_tests_properties(stop PROPERTIES FIXTURES_CLEANUP server)
    """
    suite(project, body)
    project.write("seed", f"sown {project.mark}")
    project.write("one", "1")
    assert ran(project) == ["one", "start", "stop", "two"]
    assert ran(project) == []
    project.write("one", "11")
    assert ran(project) == ["one", "start", "stop"]
    project.write("seed", "lost")
    assert ran(project, "-R", "two", status=1) == ["start", "stop", "two"]
    assert "pid" not in project.orch("shell", "-c", "ls").stdout


def test_tests_with_one_lock_or_run_serial_never_overlap(project):
    body = """
    foreach(name a b c d)
      add_test(${name} sleep 0.3)
    endforeach()
    set_tests_properties(a b c PROPERTIES RESOURCE_LOCK port)
    set_tests_properties(d PROPERTIES RUN_SERIAL ON)
    """
    suite(project, body)
    result, running = project.orch("test", "--json", "--no-cache"), 0
    for event in project.cluster.events(result):
        attempt = event.started or event.finished
        if attempt and attempt.stage == "test":
            running += 1 if event.started else -1
            assert running <= 1
    assert result.steps("test").ran == 4


def test_a_pass_that_used_the_network_is_not_cached(project):
    code = (
        "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
    )
    suite(project, f'add_test(loop python3 -c "{code}")')
    assert ran(project) == ran(project) == ["loop"]


def test_the_target_test_builds_first_and_runs_each_test_once(project):
    suite(project, "add_test(NAME good COMMAND app 0)\nadd_test(NAME bad COMMAND app 1 broken)")
    result = project.fail("--target", "test")
    assert (result.steps("test").failed, result.steps("codegen").retries) == (1, 0)
    assert result.json["tests"]["passed"] == 1
    assert result.stderr.count("broken") == 1
    assert verdicts(project.out / "junit.xml") == {"good": "passed", "bad": "failed"}


def test_an_old_report_does_not_outlive_a_build_that_fails(project):
    suite(project, "add_test(NAME good COMMAND app 0)")
    ran(project, "--junit", project.out.parent / "own.xml")
    project.write("main.c", "broken")
    assert ran(project, "--junit", project.out.parent / "own.xml", status=1) == []
    assert not list(project.out.parent.rglob("*.xml"))
    assert project.orch("test", "--junit", "main.c").status == 2
    assert project.read("main.c") == "broken"


def test_a_sanitizer_finds_a_leak_and_passes_what_has_none(project):
    body = """
    target_compile_options(app PRIVATE -fsanitize=address -O0)
    target_link_options(app PRIVATE -fsanitize=address)
    add_test(NAME sound COMMAND app)
    add_test(NAME leaks COMMAND app 1)
    """
    text = (
        "#include <stdlib.h>\nint main(int n, char **w) { while (n-- > 1) for (int i = 9; i--;) malloc(9); }"
    )
    suite(project, body, text)
    result = project.orch("test", "--json")
    assert result.json["tests"] == {"passed": 1, "skipped": 0, "failed": ["leaks"]}
    assert "LeakSanitizer: detected memory leaks" in result.stderr
    project.config('verify.run = "./app"')
    project.submit()
    project.config('verify.run = "./app 1"')
    assert "detected memory leaks" in project.fail().stderr


def test_all_tests_add_to_the_coverage(project):
    body = """
    target_compile_options(app PRIVATE --coverage -O0)
    target_link_options(app PRIVATE --coverage)
    add_test(NAME few COMMAND app)
    add_test(NAME many COMMAND app 1)
    """
    suite(project, body, "int main(int n, char **w) {\n  if (n > 1)\n    return 0;\n  return n - 1;\n}\n")
    for _ in range(2):
        assert ran(project) == ["few", "many"]
        table = run("gcovr", "--csv", "-", project.out, cwd=project.folder)
        assert table.splitlines()[1].startswith("main.c,4,4,")


def test_a_test_that_needs_a_device_gets_one_to_itself(far_project, network, tmp_path):
    """The devices are FAKE: the worker's nvidia-smi only names two."""
    project = far_project
    network.coordinator()
    network.worker("cpu")
    body = """
    add_test(make sh -c "echo made > fixture.txt")
    foreach(name a b c)
      add_test(${name} sh -c "sleep 0.5; echo device=$CUDA_VISIBLE_DEVICES; ./app 0 && grep made fixture.txt")
      set_tests_properties(${name} PROPERTIES LABELS gpu FIXTURES_REQUIRED data)
    endforeach()
    set_tests_properties(make PROPERTIES FIXTURES_SETUP data)
    """
    suite(project, body)
    project.config('test.gpu-labels = ["gpu"]')
    lacking = project.orch("test")
    assert lacking.status == 3
    assert "no worker has a device" in lacking.stderr
    network.worker("gpu", **fake_devices(network.folder / "gpu", 2))
    for _ in range(2):
        result = project.orch("test", "--json")
        assert (result.status, result.json["workers"].get("gpu")) == (0, 3), result.stderr
    outputs = [each["output"] for each in project.orch("logs", "--json").json if each["worker"] == "gpu"]
    assert {each.split()[0] for each in outputs} == {"device=0", "device=1"}


def fake_devices(folder, count):
    (folder / "bin").mkdir(parents=True)
    (program := folder / "bin/nvidia-smi").write_text(
        "#!/bin/sh\n" + "".join(f"echo 'GPU-{n}, Fake, 9.0'\n" for n in range(count))
    )
    program.chmod(0o755)
    return {"PATH": f"{folder}/bin:{os.environ['PATH']}"}


def test_what_verifying_writes_comes_back_even_if_it_fails(project):
    project.program(prints("1"))
    project.config('verify = { run = "./app > result.txt; test `./app` = 1", outputs = ["*.txt"] }')
    assert project.submit().json["reports"] == [str(project.out / "result.txt")]
    project.write("main.c", prints("2"))
    project.fail()
    assert (project.out / "result.txt").read_text() == "2"
    project.write("main.c", prints("1"))
    assert project.submit().steps("verify").ran == 0
    assert (project.out / "result.txt").read_text() == "1"
