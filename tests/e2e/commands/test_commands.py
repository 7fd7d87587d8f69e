import hashlib
import json
import os
import pty
import re
import signal
import subprocess

import pytest

from orchestrator.wire.messages import STAGES
from tests.support.driver import PROGRAM
from tests.support.machines import wait_until
from tests.support.project import prints, processes_naming, run


def start(project, *arguments):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = {**project.cluster.variables, "TERM": "xterm"}
    return subprocess.Popen([PROGRAM, *arguments], cwd=project.folder, env=env, text=True, **streams)


def test_json_is_the_only_thing_on_stdout_and_describes_the_fetched_files(project):
    project.program(prints("6 * 7"))
    result = project.submit().json
    content = (project.out / "app").read_bytes()
    assert (result["config"], result["state"], result["workers"]) == ("cpu-linux", "succeeded", {"local": 1})
    assert tuple(result["steps"]) == STAGES
    assert result["steps"]["compile"] == {"ran": 1, "cached": 0, "current": 0, "failed": 0, "retries": 0}
    assert result["artifacts"] == [
        {
            "path": str(project.out / "app"),
            "sha256": hashlib.sha256(content).hexdigest(),
            "bytes": len(content),
        }
    ]
    assert project.output() == "42"


def test_every_reporting_command_means_this_checkouts_latest_build(project, tmp_path):
    project.program(prints(f'"{project.mark}"', form="%s"), "message(STATUS hello-from-cmake)")
    project.write("deep/er/file", "")
    id = project.submit().json["id"]
    project.copy(tmp_path / "other").submit()
    for command in ("status", "watch", "cancel", "fetch"):
        answer = project.cluster.run(command, "--json", cwd=project.folder / "deep/er").json
        assert (answer["id"], answer["state"]) == (id, "succeeded")
    assert "hello-from-cmake" in project.orch("logs").stdout
    assert [attempt["stage"] for attempt in project.orch("logs", "--json").json] == [
        "configure",
        "compile",
        "link",
    ]
    assert project.orch("builds", "--json").json[1]["id"] == id
    assert id in project.orch("builds").stdout
    assert id in project.cluster.run("status", id[:8]).stdout
    (worker,) = project.orch("workers", "--json").json
    assert (worker["name"], worker["slots"], worker["cuda"], type(worker["gpus"])) == ("local", 2, True, list)


def test_a_detached_build_is_watched_and_fetched_later(project, tmp_path):
    project.program(prints("5"))
    id = project.orch("submit", "--detach").stdout.strip()
    assert project.orch("watch", id).status == 0
    assert not project.out.exists()
    assert project.orch("fetch", id, "--out", tmp_path / "elsewhere").status == 0
    assert run(tmp_path / "elsewhere" / "app") == "5"


@pytest.mark.parametrize("how", ["cancel", "interrupt"])
def test_cancelling_leaves_no_process_and_the_next_submit_is_right(either_project, how):
    project = either_project
    project.program(prints("3"), "add_custom_target(slow ALL COMMAND sh ${CMAKE_SOURCE_DIR}/slow.sh)")
    project.write("slow.sh", f"setsid sh -c 'sleep 600; :' {project.mark}-child & wait")
    client = start(project, "submit", "--json")
    wait_until(lambda: processes_naming(f"{project.mark}-child"))
    if how == "cancel":
        assert project.orch("cancel", "--json").json["state"] == "cancelled"
    else:
        client.send_signal(signal.SIGINT)
    assert json.loads(client.communicate()[0])["state"] == "cancelled"
    assert client.returncode == (1 if how == "cancel" else 130)
    assert not processes_naming(project.mark)
    project.write("slow.sh", "")
    assert project.built() == "3"


def test_cancelling_kills_a_compiler_on_the_worker(project):
    project.cmake("add_executable(app main.cc)\nadd_compile_options(-w)", "CXX")
    project.append("CMakeLists.txt", "target_compile_options(app PRIVATE -fconstexpr-ops-limit=99999999999)")
    spin = "long s = 0; for (long i = 0; i < 99999; i++) for (long j = 0; j < 99999; j++) s += j; return s;"
    project.write("main.cc", f"constexpr long f() {{ {spin} }}\nconstexpr long v = f();\nint main() {{}}\n")
    project.orch("submit", "--detach")
    wait_until(lambda: any(p.name() == "cc1plus" for p in processes_naming(project.mark)))
    assert project.orch("cancel", "--json").json["state"] == "cancelled"
    assert not processes_naming(project.mark)


def test_two_submits_of_one_checkout_are_both_right(project):
    project.program(prints("VALUE"), "target_compile_definitions(app PRIVATE VALUE=${V})")
    clients = [start(project, "submit", f"-DV={value}", "--out", f"../out{value}") for value in (1, 2)]
    assert [(client.communicate(), client.returncode)[1] for client in clients] == [0, 0]
    assert [run(project.folder.parent / f"out{value}" / "app") for value in (1, 2)] == ["1", "2"]


def test_a_queued_build_says_so_and_cancel_finds_the_one_that_runs(project):
    project.cmake("add_custom_target(slow ALL COMMAND sleep 600)", "NONE")
    first, second = (project.orch("submit", "--detach").stdout.strip() for _ in range(2))
    assert "Queued behind an earlier build" in project.orch("logs").stdout
    assert [project.orch("cancel", "--json").json["id"] for _ in range(2)] == [second, first]


def test_keep_going_builds_all_that_a_failure_allows(project):
    project.cmake("add_library(lib a.c b.c c.c d.c e.c)")
    for name in "abcde":
        project.write(f"{name}.c", f"int {name};" if name == "e" else "broken")
    assert project.fail().steps("compile").failed <= 2
    compiles = project.fail("--keep-going").steps("compile")
    assert (compiles.failed, compiles.ran + compiles.current) == (4, 1)


def test_clean_uses_the_caches_and_no_cache_does_not(project):
    project.program(prints("1"))
    project.submit()
    cleaned = project.submit("--clean")
    assert (cleaned.steps("configure").cached, cleaned.steps("compile").cached) == (1, 1)
    assert project.submit("--clean", "--no-cache").steps("compile").ran == 1


def test_a_build_sees_the_submitting_shells_flags_and_no_other_variable(project):
    project.program(prints('FROM_FLAGS, "$ENV{OTHER}"', form="%d %s"), "configure_file(main.c made.c)")
    project.edit("CMakeLists.txt", "app main.c", "app made.c")
    assert project.built(CFLAGS="-DFROM_FLAGS=1", OTHER="shell") == "1 "
    assert project.built("--env", "OTHER=flag", CFLAGS="-DFROM_FLAGS=2") == "2 flag"


def test_a_terminal_gets_a_bar_and_a_pipe_gets_no_escape(project):
    project.program(prints("1"), "add_custom_target(noisy ALL COMMAND sh ${CMAKE_SOURCE_DIR}/noisy.sh)")
    project.write("noisy.sh", r"printf '\033]0;title\007[bold]\033[31mred\033[0m \377\n'; sleep 1")
    piped = project.orch("submit")
    assert "\x1b" not in piped.stderr
    assert "\\x1b]0;title\\x07[bold]red \ufffd" in piped.stderr
    shown = on_terminal(project, "submit", TERM="xterm")
    assert re.search(rb"\d done, 1 running, 0 waiting", shown)
    assert b"coordinator  codegen noisy" in shown
    assert b"[bold]red" in shown
    assert b"\x1b]0;" not in shown
    colour = re.compile(rb"\x1b\[(\d+;)*[39]\d[;m]")
    assert colour.search(shown)
    assert not colour.search(on_terminal(project, "submit", TERM="xterm", NO_COLOR="1"))


def on_terminal(project, *arguments, **variables):
    master, slave = pty.openpty()
    variables = {**project.cluster.variables, "NO_COLOR": "", **variables}
    client = subprocess.Popen(
        [PROGRAM, *arguments], cwd=project.folder, env=variables, stdout=subprocess.PIPE, stderr=slave
    )
    os.close(slave)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            shown += os.read(master, 65536)
    assert (client.communicate()[0], client.returncode) == (b"", 0)
    return shown


def test_tab_completes_commands_configs_and_builds_but_nothing_that_a_shell_would_expand(project):
    project.program(prints("1"))
    project.write("orch.toml", "[config.gpu-big]\n[config.'gpu-$(id)']\n")
    id = project.submit().json["id"]
    script = """
        eval "$(orch --show-completion)"
        offer() { COMP_WORDS=(orch "$@"); COMP_CWORD=$#; _orch_completion orch; echo "${COMPREPLY[*]}"; }
        offer rep; offer submit --config gpu; offer logs $0"""
    offered = run("bash", "-c", script, id[:8], cwd=project.folder, **project.cluster.variables)
    assert offered.splitlines() == ["report", "gpu-linux gpu-big", id]


def test_a_flood_of_output_is_capped_with_a_note(project):
    project.cmake("add_custom_target(flood ALL COMMAND yes | head -c 300000000)", "NONE")
    printed = project.submit().stderr
    assert "bytes of output left out" in printed
    assert len(printed) < 300_000


def test_compile_commands_name_the_users_files(project):
    project.program(prints("1"), "target_include_directories(app PRIVATE include)")
    project.write("include/a.h", "")
    project.submit()
    (entry,) = json.loads((project.out / "compile_commands.json").read_text())
    assert entry["file"] == str(project.folder / "main.c")
    assert f"-I{project.folder}/include" in entry["command"]
    run("sh", "-c", entry["command"].replace(" -c ", " -fsyntax-only "), cwd=entry["directory"])


def test_a_preset_is_a_config_and_init_writes_a_file_that_builds(project):
    project.program(prints("V", "made.h"), "option(FAST Speed OFF)\nconfigure_file(made.in made.h)")
    project.append("CMakeLists.txt", "target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR} ${EXTRA})")
    project.write("made.in", '#cmakedefine01 FAST\n#include "extra.h"\n#define V (FAST + EXTRA)\n')
    project.write("more/extra.h", "#define EXTRA 10\n")
    preset = {"name": "fast", "cacheVariables": {"FAST": "ON", "EXTRA": "${sourceDir}/more"}}
    project.write("CMakePresets.json", json.dumps({"version": 3, "configurePresets": [preset]}))
    project.submit("--config", "fast")
    assert run(project.folder / "dist/fast/app") == "11"
    assert project.orch("init").status == 0
    assert "FAST" in project.read("orch.toml")
    assert project.built(f"-DEXTRA={project.folder}/more") == "10"
    project.write("more/extra.h", "#define EXTRA 20\n")
    assert project.built(f"-DEXTRA={project.folder}/more") == "20"
