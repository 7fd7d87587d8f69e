"""What make, setuptools and scripts compile: on workers, from the caches, and as they would by themselves."""

import shutil

import pytest

from tests.support.project import ROOT, compiles, prints, run

MAKEFILE = """\
CFLAGS = -D{mark} -MMD -MP
app: main.o part.o
\t$(CC) -o $@ $^
main.o part.o: made.h
made.h: value
\techo "#define MADE $$(cat value)" > $@
-include *.d
"""


def with_make(project, command="make"):
    project.write("Makefile", MAKEFILE.format(mark=project.mark))
    project.write("value", "1")
    project.write("part.h", "#define PART 20\n")
    project.write("part.c", '#include "part.h"\nint part = PART;\n')
    project.write("main.c", prints("MADE + part", "made.h", "extern int part;"))
    project.config(f'command = "{command}"\nartifacts = ["src/app"]\n')


def with_script(project, script):
    """A generator that makes `app`."""
    project.write("build.sh", f"set -e\nS=$1 M=-D{project.mark}\n{script}\n")
    step = "add_custom_command(OUTPUT app COMMAND sh ${CMAKE_SOURCE_DIR}/build.sh ${CMAKE_SOURCE_DIR})"
    project.cmake(f"{step}\nadd_custom_target(made ALL DEPENDS app)", "NONE")
    project.config('artifacts = ["build/app"]\ncodegen = { attempts = 1 }\n')


def counts(summary):
    return summary.json["steps"]["compile"]["ran"], summary.json["steps"]["compile"]["cached"]


def on_workers(project):
    return sorted(each["step"] for each in compiles(project) if each["worker"] and each["outcome"] == "ran")


@pytest.mark.parametrize("compiler", ["cc", shutil.which("gcc")], ids=["name", "path"])
def test_makes_compiles_run_on_workers_and_only_the_edited_run_again(either_project, compiler):
    project = either_project
    with_make(project, f"make CC={compiler}")
    summary = project.submit()
    assert (project.output(), on_workers(project), summary.json["unscheduled"]) == (
        "21",
        ["main.c", "part.c"],
        {},
    )
    project.write("value", "2")
    assert (counts(project.submit()), project.output()) == ((1, 1), "22")
    project.edit("part.h", "20", "30")
    assert (counts(project.submit()), project.output()) == ((1, 1), "32")
    assert "part.h" in project.orch("explain", "part.c").stdout
    assert counts(project.submit()) == (0, 0)


def test_a_second_checkout_compiles_nothing_and_an_audit_finds_the_same_bytes(project, tmp_path):
    with_make(project)
    project.submit()
    second = project.copy(tmp_path / "second")
    assert (counts(second.submit()), second.output()) == ((0, 2), "21")
    audit = project.copy(tmp_path / "third").submit("--audit-cache", "1").json["audit"]
    assert (audit["checked"], audit["mismatches"]) == (3, [])


def test_objects_and_depfiles_are_those_of_the_real_compiler(project):
    project.write("a b.h", "#define A 1\n")
    project.write("x.c", '#include "a b.h"\n#include <stddef.h>\nint x = A;\n')
    script = f"gcc -D{project.mark} -g0 -c x.c -MMD -MP -MT 'one two' -MF x.deps && gcc -O1 -c x.c -oy.o -MMD"
    project.config(f'command = "{script}"\nartifacts = ["src/*.o", "src/x.deps", "src/y.d"]\n')
    assert sum(counts(project.submit())) == 2
    run("sh", "-c", script, cwd=project.folder)
    for name in ("x.o", "y.o"):
        assert (project.out / name).read_bytes() == (project.folder / name).read_bytes()
    for name in ("x.deps", "y.d"):
        assert (project.out / name).read_text().replace("\\\n", "").split() == project.read(name).split()


def test_each_compile_sees_what_its_caller_has_written_by_then(either_project):
    project = either_project
    project.write("v.c", "#include <v.h>\nint NAME = V;\n")
    project.write("late/v.h", "#define V 1\n")
    project.write("main.c", prints("a, b, c, d, e, f", "extern int a, b, c, d, e, f;", form="%d%d%d%d%d%d"))
    with_script(
        project,
        """
        one() { cc $M -Iearly -I$S/late -DNAME=$1 -c $S/v.c -o $1.o; }
        one a
        mkdir early; echo '#define V 2' > early/v.h; one b
        exec 3>> early/v.h; one c; sleep 2.1; one c; printf '#undef V\\n#define V 3\\n' >&3; one c
        mv early other; one d
        mkdir new; echo '#define V 5' > new/v.h; ln -s new early; one e
        sed -i s/5/6/ early/v.h; one f
        cc $S/main.c ?.o -o app
        """,
    )
    summary = project.submit()
    assert (project.output(), sum(counts(summary)), summary.json["unscheduled"]) == ("123156", 8, {})


def test_a_caller_runs_again_when_a_header_comes_to_shadow_one_of_its_compiles(project):
    project.write("late/v.h", "#define V 1\n")
    project.write("early/other.h", "")
    project.write("main.c", prints("V", "#include <v.h>"))
    with_script(project, "cc $M -I$S/early -I$S/late -c $S/main.c && cc main.o -o app")
    assert (project.built(), on_workers(project)) == ("1", ["main.c"])
    assert [each["output"] for each in project.orch("logs", "--json").json if each["stage"] == "codegen"] == [
        ""
    ]
    project.write("early/v.h", "#define V 2\n")
    assert project.built() == "2"


@pytest.mark.parametrize(
    "script",
    [
        "echo '#define V 2' > /tmp/v.h; cc $M -I/tmp -I$S -c $S/main.c",
        "echo '#define V 2' > /tmp/v.h; ln -s /tmp/v.h .; cc $M -I. -I$S -c $S/main.c",
        "mkdir -p ~/include; echo '#define V 2' > ~/include/v.h; cc $M -I$HOME/include -I$S -c $S/main.c",
        "echo '#define V 2' > two.h; cc -x c-header -c two.h -o v.h.gch;"
        "cc $M -I. -I$S -include v.h -c $S/early.c -o main.o",
        "cc $M -DV=2 -x c -c - -o main.o < $S/early.c",
        "cp $S/early.c conftest.c; cc $M -DV=2 -c conftest.c -o main.o",
    ],
    ids=["tmp", "symlink-to-tmp", "home", "precompiled", "stdin", "probe"],
)
def test_a_call_that_a_worker_could_get_wrong_runs_unchanged(project, script):
    project.write("v.h", "#define V 1\n")
    project.write("main.c", prints("V", "#include <v.h>"))
    project.write("early.c", prints("V"))
    with_script(project, f"{script}\ncc main.o -o app")
    assert (project.built(), compiles(project)) == ("2", [])


def test_warnings_and_errors_reach_the_caller(project):
    project.write("warns.c", "#warning mind this\n")
    project.write("fails.c", "#error no good\n")
    script = "cc $M -c $S/warns.c 2> app; ! cc $M -c $S/fails.c 2>> app; test ! -e fails.o"
    with_script(project, script)
    for _ in range(2):
        project.submit("--clean")
        assert all(text in (project.out / "app").read_text() for text in ("mind this", "no good"))


def test_a_sanitized_program_still_runs_in_a_step(project):
    project.write("main.c", prints("7"))
    with_script(project, "cc -fsanitize=address $S/main.c -o tool; ASAN_OPTIONS=detect_leaks=0 ./tool > app")
    project.submit()
    assert (project.out / "app").read_text() == "7"


AUTOMAKE = "# Makefile.in generated by automake 1.16\n"


@pytest.mark.parametrize(
    ("head", "command", "jobs"),
    [
        ("", "make", ""),
        ("", "make -j2", "-j4"),
        ("", "make -j9", "-j9"),
        (AUTOMAKE, "make", "-j4"),
        (AUTOMAKE, "make -j1", "-j1"),
        (AUTOMAKE, "make app app", ""),
    ],
)
def test_make_gets_the_clusters_jobs_if_it_is_meant_to_run_in_parallel(project, head, command, jobs):
    project.write("Makefile", head + "app:\n\techo $(filter -j%,$(MAKEFLAGS)) > app\n")
    project.config(f'command = "{command}"\nartifacts = ["src/app"]\n')
    project.submit()
    assert (project.out / "app").read_text().strip() == jobs


def test_a_makefiles_programs_and_libraries_come_back_after_orch_init(project):
    project.write("app.c", prints("3"))
    rules = """\
bin/app: app.o
\tmkdir -p bin; cc app.o -o bin/app; ar rc libapp.a app.o
\tcc -shared app.o -o libapp.so.1; ln -s libapp.so.1 libapp.so; echo > script; chmod +x script
"""
    project.write("Makefile", "CFLAGS = -fPIC\n" + rules)
    project.write("prebuilt.a", "")
    assert "orch init" in project.fail(status=2).stderr
    project.orch("init")
    for _ in range(2):
        project.submit()
        assert project.artifacts() == ["bin/app", "libapp.a", "libapp.so", "libapp.so.1"]
    assert run(project.out / "bin/app").strip() == "3"


def test_a_generated_makefile_that_fails_in_parallel_runs_again_with_one_job(project):
    project.write("Makefile", AUTOMAKE + "all: a b\na:\n\tsleep 0.5; echo 2 > new\nb:\n\tcp new app\n")
    project.config('command = "make"\nartifacts = ["src/app"]\n')
    project.submit()
    assert (project.out / "app").read_text() == "2\n"


def test_a_compile_error_in_a_steps_make_is_not_retried(project):
    project.write("fails.c", "#error no good\n")
    with_script(project, "make CFLAGS=$M VPATH=$S fails.o")
    project.config()
    result = project.fail()
    assert (result.steps("codegen").retries, "no good" in result.stderr) == (0, True)


def test_setuptools_compiles_many_sources_at_once_on_workers(project):
    sources = [f"part{number}.c" for number in range(4)]
    for name in sources:
        project.write(name, f"#include <Python.h>\nint {name[:-2]};\n")
    project.append("part0.c", 'static PyModuleDef m = {PyModuleDef_HEAD_INIT, "ext"};\n')
    project.append("part0.c", "PyMODINIT_FUNC PyInit_ext(void) { return PyModule_Create(&m); }\n")
    extension = f"Extension('ext', {sources}, define_macros=[('{project.mark}', '1')])"
    project.write(
        "setup.py", f"from setuptools import *\nsetup(name='ext', version='1', ext_modules=[{extension}])\n"
    )
    summary = project.submit()
    assert (on_workers(project), summary.json["unscheduled"]) == (sources, {})


def test_a_step_that_holds_the_workspace_gets_its_compiles_while_others_wait_for_it(project):
    project.write("main.c", prints("3"))
    project.write("folder/file", "")
    script = "python -c \"import os; os.rename('$S/folder', '$S/moved')\"\n"
    script += "sleep 1; cc $M -c $S/main.c; cc main.o -o app"
    with_script(project, script)
    project.append("CMakeLists.txt", "".join(f"add_custom_target(t{n} ALL sleep 0.3)\n" for n in range(6)))
    assert (project.built(), on_workers(project)) == ("3", ["main.c"])


def test_make_compiles_on_another_machine_and_by_itself_with_no_worker(network, far_project):
    network.coordinator("--worker-wait", "2")
    with_make(far_project)
    assert (far_project.submit().json["unscheduled"], far_project.output()) == ({"the command": 2}, "21")
    network.worker("far", "--slots", "2")
    far_project.write("value", "2")
    assert (far_project.submit().json["workers"], far_project.output()) == ({"far": 2}, "22")


def test_a_build_folder_from_the_shells_mktemp_has_the_same_name_each_time(project):
    project.program(prints("1"))
    project.write("build.sh", "b=$(mktemp -d) && cmake -S. -B$b -GNinja && ninja -C$b && cp $b/app .\n")
    project.append("build.sh", 'test "$(mktemp -d)" != "$(mktemp -d)" && test -f "$(mktemp)"\n')
    project.config('command = "sh build.sh"\nartifacts = ["src/app"]\n')
    project.submit()
    project.append("build.sh", "# an edit\n")
    assert (counts(project.submit()), project.output()) == ((0, 0), "1")


@pytest.mark.parametrize(
    ("language", "name", "text"),
    [("Fortran", "m.f90", "subroutine m\nend subroutine\n"), ("ASM_NASM", "m.asm", "section .text\nret\n")],
)
def test_fortran_and_nasm_count_as_compiles_and_are_not_retried(project, language, name, text):
    path = f"{ROOT}/.tools/modules/bin:{project.cluster.variables['PATH']}"
    project.cmake(f"add_library(m OBJECT {name})", language)
    project.edit("CMakeLists.txt", "add_definitions", "# ")
    project.config('artifacts = ["build/**/m.*.o"]\n')
    project.write(name, text)
    assert project.submit(PATH=path).json["local_compiles"] == 1
    project.append(name, "this is wrong\n")
    assert not any(each["retries"] for each in project.fail(PATH=path).json["steps"].values())


def test_what_configure_compiles_for_itself_goes_to_a_worker_and_its_checks_do_not(project):
    project.write("tool.c", prints("V", "v.h"))
    project.write("v.h", "#define V 1\n")
    script = f"cc -D{project.mark} -c ${{CMAKE_SOURCE_DIR}}/tool.c && cc tool.o -o app"
    project.cmake(f'execute_process(COMMAND sh -c "{script}" WORKING_DIRECTORY ${{CMAKE_BINARY_DIR}})')
    project.config('artifacts = ["build/app"]\n')
    assert (project.built(), on_workers(project)) == ("1", ["tool.c"])
    project.write("v.h", "#define V 2\n")
    assert project.built() == "2"


def test_a_kernel_that_make_compiles_goes_to_a_worker_and_counts_as_cuda(project):
    project.write("k.cu", "__global__ void k(int *x) { *x = 1; }\n")
    project.mark_kernel("k.cu")
    project.write("Makefile", "k.o: k.cu\n\tnvcc -arch=sm_80 -MD -c k.cu\n")
    project.write("orch.toml", '[config.gpu-linux]\ncommand = "make"\nartifacts = ["src/k.o", "src/k.d"]\n')
    for workers in ({"local": 1}, {}):
        summary = project.submit("--config", "gpu-linux").json
        assert (summary["workers"], summary["cuda_archs"]) == (workers, ["sm_80", "compute_80"])


def test_ldd_in_a_step_lists_nothing_of_orchs(project):
    with_script(project, "ldd /bin/sh | awk '{ print $1 }' > app")
    project.submit()
    assert (project.out / "app").read_text() == run("sh", "-c", "ldd /bin/sh | awk '{ print $1 }'")
