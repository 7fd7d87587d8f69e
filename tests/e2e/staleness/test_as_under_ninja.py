"""Steps that work under ninja, and that an overlay, a tracer or a copy of the tree could hinder."""

import os

import pytest

from orchestrator.host import programs
from tests.support.driver import Driver
from tests.support.project import prints

GENERATED = """
    add_custom_command(OUTPUT v.h COMMAND {})
    target_sources(app PRIVATE v.h)
    target_include_directories(app PRIVATE ${{CMAKE_BINARY_DIR}})
"""
MASK = "open('/proc/self/status').read().split('Cpus_allowed:')[1].split()[0]"
CORES = os.sched_getaffinity(0)
PYTHON = "python3 ${CMAKE_SOURCE_DIR}/make.py ${CMAKE_SOURCE_DIR}"


def test_a_generator_may_rename_a_folder_and_hide_the_error(project):
    project.program(prints("V", "v.h"), GENERATED.format(PYTHON))
    script = """
        import contextlib, os, sys
        with contextlib.suppress(OSError):
            os.rename(sys.argv[1] + "/old", "new")
        print("#define V", len(os.listdir("new")) if os.path.exists("new") else 0, file=open("v.h", "w"))
    """
    project.write("make.py", script)
    for number in (1, 2):
        project.write(f"old/{number}", "")
        assert project.built() == str(number)


@pytest.mark.parametrize(
    "rule",
    [GENERATED, "execute_process(COMMAND {} COMMAND_ERROR_IS_FATAL ANY)"],
    ids=["generator", "configure"],
)
def test_a_step_may_rename_a_file_out_of_tmp(project, tmp_path, rule):
    (tmp_path / "value").write_text("#define V 7\n")
    project.config(f'mounts = ["{tmp_path}/value"]')
    project.program(prints("V", "v.h"), rule.format(PYTHON) + "\ninclude_directories(${CMAKE_BINARY_DIR})")
    project.write(
        "make.py",
        f'import os, shutil\nshutil.copy("{tmp_path}/value", "/tmp/v.h")\nos.replace("/tmp/v.h", "v.h")',
    )
    assert project.built() == "7"
    assert project.submit().steps("codegen").ran == 0


def test_a_path_through_a_folder_depends_on_that_folder(project):
    project.program(prints("V", "v.h"), GENERATED.format(PYTHON))
    script = """
        import os, sys
        print("#define V", int(os.path.exists(sys.argv[1] + "/way/../make.py")), file=open("v.h", "w"))
    """
    project.write("make.py", script)
    assert project.built() == "0"
    project.write("way/in", "")
    assert project.built() == "1"


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        ("len(os.sched_getaffinity(0))", len(CORES)),
        (f"os.sched_setaffinity(0, [{max(CORES)}]) or len(os.sched_getaffinity(0))", 1),
        (f"int({MASK}.replace(',', ''), 16).bit_count()", len(CORES)),
    ],
    ids=["asks", "chooses", "reads"],
)
def test_a_step_counts_the_cores_that_it_would_under_ninja(project, count, expected):
    project.program(prints("V", "v.h"), GENERATED.format(PYTHON))
    project.write("make.py", f"import os\nprint('#define V', {count}, file=open('v.h', 'w'))")
    assert project.built() == str(expected)


def test_make_finds_the_times_in_the_order_that_the_checkout_has(project):
    project.program(
        prints("V", "v.h"),
        GENERATED.format("make -C ${CMAKE_SOURCE_DIR} COMMAND cp ${CMAKE_SOURCE_DIR}/a.h v.h"),
    )
    (project.folder / "Makefile").write_text("a.h: z.in\n\tcp z.in a.h\n")
    project.write("a.h", "#define V 1\n")
    for text, times, value in (("2", (2, 1), "1"), ("3", (4, 3), "1"), ("3", (4, 5), "3")):
        project.write("z.in", f"#define V {text}\n")
        for name, day in zip(("a.h", "z.in"), times, strict=True):
            os.utime(project.folder / name, (0, 1_600_000_000 + 86_400 * day))
        assert project.built() == value


def test_a_command_that_speaks_of_a_full_disk_has_failed_like_any_other(project):
    project.program(prints("1"), GENERATED.format("sh ${CMAKE_SOURCE_DIR}/make.sh"))
    project.config("codegen = { attempts = 2, wait = 0 }")
    project.write("make.sh", "echo 'cp: error writing x: No space left on device'; exit 1")
    assert "build/v.h failed in 2 attempts" in project.fail().stderr


TOOLS = {
    "LeakSanitizer": ("-fsanitize=address", ""),
    "io_uring": (
        "",
        # It does without a ring only on a kernel that has none.
        "if (syscall(425, 1, 0) && errno == ENOSYS && syscall(426, -1) && errno != ENOSYS) return 1;",
    ),
    "not dumpable": ("", 'prctl(PR_SET_DUMPABLE, 0); access("/", F_OK);'),
}


@pytest.mark.parametrize("why", TOOLS)
def test_a_step_that_cannot_be_traced_runs_in_every_build_and_is_counted(project, why):
    flag, code = TOOLS[why]
    tool = f"add_executable(tool tool.c)\ntarget_link_options(tool PRIVATE {flag})\n"
    project.program(
        prints("V", "v.h"), tool + GENERATED.format('tool COMMAND sh -c "cat /orch/src/i? >> v.h" VERBATIM')
    )
    headers = "".join(f"#include <{name}.h>\n" for name in ("errno", "unistd", "sys/prctl"))
    project.write("tool.c", f"{headers}int main(void) {{ {code} return 0; }}")
    for value in "12":
        project.write("in", f"#ifndef V\n#define V {value}\n#endif\n")
        result = project.submit()
        assert (project.output(), result.steps("codegen").ran, result.steps("codegen").retries) == (
            value,
            1,
            0,
        )
        assert why in result.json["untraced"]["build/v.h"]
        assert "1 step could not be traced" in result.stderr


@pytest.mark.sandboxed
def test_a_home_with_no_user_attributes_does_without_overlays(project, tmp_path):
    project.program(prints("1"))
    bwrap = programs.find({"bwrap": ""}, os.environ["PATH"])["bwrap"]
    (home := tmp_path / "home").mkdir()
    script = f'mount -t ramfs none {home}; "$0" doctor; "$0" submit; status=$?; "$0" stop; exit $status'
    under = [
        bwrap,
        "--dev-bind",
        "/",
        "/",
        "--unshare-user",
        "--uid",
        "0",
        "--cap-add",
        "ALL",
        "sh",
        "-c",
        script,
    ]
    result = Driver(home / "orch", under=under).run(cwd=project.folder)
    assert (result.status, project.output()) == (0, "1")
    assert "has no user attributes" in result.stdout
    assert "No sandbox (ORCH_HOME's file system has no user attributes" in result.stderr
