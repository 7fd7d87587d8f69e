"""A step runs again when anything that it looked at changes, however it looked."""

import os
import shutil
import zipfile

import pytest

from tests.support.driver import PROGRAM
from tests.support.project import prints, run

# $1 is the source folder, and $2 one outside the checkout. Each look gives one word.
LOOK = """
    test -e $1/local && echo found || echo missing
    stat -c %s $1/sized
    ls $1/listed | wc -l
    dd if=$1/unstamped iflag=noatime status=none
    cp --reflink=auto $1/cloned /tmp/cloned$$ && cat /tmp/cloned$$; rm /tmp/cloned$$
    cat $2/read
    test -e $2/sub/local && echo found || echo missing
    cat ~/note 2>/dev/null || echo none
"""
HEAD = """
    set(S ${CMAKE_SOURCE_DIR})
    target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
"""


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside/sub").mkdir(parents=True)
    return tmp_path / "outside"


def workspace_of(project):
    roots = project.cluster.home.glob("cluster/coordinator/workspaces/*/root")
    return next(root for root in roots if list(root.glob(f"src/**/{project.mark}")))


def follows_every_edit(project, outside, result):
    """`result` builds, and gives the words that the step saw."""
    files = {
        "look.sh": LOOK,
        "sized": "x",
        "listed/a": "",
        "unstamped": "u1\n",
        "cloned": "c1\n",
        project.mark: "",
    }
    for name, text in files.items():
        project.write(name, text)
    (outside / "read").write_text("o1\n")
    words = ["missing", "1", "1", "u1", "c1", "o1", "missing", "none"]
    assert result() == words
    edits = [
        (project.folder / "local", "", "found"),
        (project.folder / "sized", "xx", "2"),
        (project.folder / "listed/b", "", "2"),
        (project.folder / "unstamped", "u2\n", "u2"),
        (project.folder / "cloned", "c2\n", "c2"),
        (outside / "read", "o2\n", "o2"),
        (outside / "sub/local", "", "found"),
        (workspace_of(project) / "home/note", "h\n", "h"),
    ]
    for number, (path, text, word) in enumerate(edits):
        path.write_text(text)
        words[number] = word
        assert result() == words
    project.write("listed/a", "edited, and never read")
    (outside / "unread").touch()
    assert {
        stage: counts["ran"] for stage, counts in project.submit().json["steps"].items() if counts["ran"]
    } == {}


@pytest.mark.parametrize(
    "rule",
    [
        "execute_process(COMMAND {})",
        "add_custom_command(OUTPUT v.h COMMAND {})\ntarget_sources(app PRIVATE v.h)",
    ],
    ids=["configure", "generator"],
)
def test_a_step_follows_all_that_it_looked_at(any_project, outside, rule):
    project = any_project
    project.config(f'mounts = ["{outside}"]')
    project.program(prints("V", "v.h", form="%s"), HEAD)
    project.append("CMakeLists.txt", rule.format(f"sh ${{S}}/make.sh ${{S}} {outside} ${{CMAKE_BINARY_DIR}}"))
    project.write("make.sh", 'echo "#define V \\"$(sh $1/look.sh $1 $2 | xargs)\\"" > $3/v.h')
    follows_every_edit(project, outside, lambda: project.built().split())


def test_install_rules_follow_all_that_they_looked_at(project, outside):
    project.config(f'mounts = ["{outside}"]')
    look = f"execute_process(COMMAND sh /orch/src/look.sh /orch/src {outside} OUTPUT_FILE seen)"
    project.cmake(f'install(CODE "{look}")\ninstall(FILES ${{CMAKE_BINARY_DIR}}/seen DESTINATION .)', "NONE")
    follows_every_edit(
        project, outside, lambda: project.submit() and (project.out / "seen").read_text().split()
    )


def test_a_packaging_command_follows_all_that_it_looked_at(project, outside):
    pack = """
        mkdir -p p/p-1.dist-info; cd p; sh /orch/src/look.sh /orch/src $1 > seen
        printf 'Metadata-Version: 2.1\\nName: p\\nVersion: 1\\n' > p-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' > p-1.dist-info/WHEEL
        touch p-1.dist-info/RECORD; cmake -E tar cf ../p-1-py3-none-any.whl --format=zip seen p-1.dist-info/*
    """
    project.write("pack.sh", pack)
    project.config(
        f'mounts = ["{outside}"]\nverify = false\npackage = {{ command = "sh /orch/src/pack.sh {outside}" }}'
    )
    project.cmake("", "NONE")

    def result():
        project.submit()
        with zipfile.ZipFile(project.out / "p-1-py3-none-any.whl") as wheel:
            return wheel.read("seen").decode().split()

    follows_every_edit(project, outside, result)


def test_configure_follows_a_size_that_cmake_asked_and_not_that_of_a_source(project):
    project.program(prints("N"), "file(SIZE ${CMAKE_SOURCE_DIR}/sized n)\nadd_definitions(-DN=${n})")
    for text in ("x", "xx"):
        project.write("sized", text)
        assert project.built() == str(len(text))
    project.write("main.c", prints("N + 100"))
    project.write("notes.txt", "")
    assert (project.submit().steps("configure").ran, project.output()) == (0, "102")


def test_an_edit_to_a_globbed_or_installed_source_does_not_configure(project):
    body = (
        "file(GLOB_RECURSE all CONFIGURE_DEPENDS *.h)\nfile(GLOB top *.c)\ninstall(FILES v.h DESTINATION .)"
    )
    project.program(prints("V", "v.h"), body)
    project.append("CMakeLists.txt", "\ninstall(TARGETS app DESTINATION .)")
    project.write("v.h", "#define V 1\n")
    project.submit()
    project.write("v.h", "#define V 100\n")
    project.append("main.c", "// more\n")
    assert (project.submit().steps("configure").ran, project.output()) == (0, "100")


@pytest.mark.parametrize(
    "rule",
    [
        "if(${S}/a IS_NEWER_THAN ${S}/b)\nset(n 1)\nelse()\nset(n 2)\nendif()\n"
        'file(WRITE ${CMAKE_BINARY_DIR}/v.h "#define V ${n}")',
        "add_custom_command(OUTPUT v.h COMMAND sh ${S}/make.sh)\ntarget_sources(app PRIVATE v.h)",
    ],
    ids=["configure", "generator"],
)
def test_a_step_follows_the_times_that_it_compared(project, rule):
    project.program(prints("V", "v.h"), HEAD + rule)
    project.write("make.sh", 'n=2; [ /orch/src/a -nt /orch/src/b ] && n=1; echo "#define V $n" > v.h')
    for time, (name, value) in enumerate([("a", ""), ("b", "2"), ("a", "1"), ("b", "2")], 1):
        project.write(name, "same")
        os.utime(project.folder / name, (time, time))
        assert not value or project.built() == value


@pytest.mark.parametrize(
    "script",
    [
        '#!/bin/sh\necho "#define V $LEVEL"',
        "#!/usr/bin/env python3\nimport os\nprint('#define V', os.getenv('LEVEL'))",
    ],
    ids=["sh", "python"],
)
def test_a_script_with_no_suffix_gets_the_variables_that_it_reads(project, script):
    rule = "add_custom_command(OUTPUT v.h COMMAND ${S}/bin/make-it > v.h)\ntarget_sources(app PRIVATE v.h)"
    project.program(prints("V", "v.h"), HEAD + rule)
    project.write("bin/make-it", script, executable=True)
    assert [project.built(LEVEL=value) for value in "12"] == ["1", "2"]


def test_explain_names_the_observation_that_failed(project):
    project.program(prints("1"), "add_custom_command(OUTPUT o COMMAND sh ${CMAKE_SOURCE_DIR}/make.sh)")
    project.append("CMakeLists.txt", "add_custom_target(t ALL DEPENDS o)")
    project.write("make.sh", "cd /orch/src; test -e local; stat sized; ls listed; touch /orch/build/o")
    for name in ("sized", "listed/a"):
        project.write(name, "")
    project.submit()
    for name in ("local", "sized", "listed/b"):
        project.write(name, "x")
    project.submit()
    (step,) = project.orch("explain", "build/o", "--json").json["steps"]
    assert set(step["causes"]) == {
        "`local` is new",
        "the size, time or kind of `sized` changed",
        "the names in `listed/` changed",
    }
    assert "the names in `listed/` changed" in project.orch("explain", "listed/b").stdout


def test_a_generator_of_any_name_follows_the_last_of_many_reads(project):
    project.program(prints("V", "v.h"), HEAD)
    project.append(
        "CMakeLists.txt", "add_custom_command(OUTPUT v.h COMMAND ${S}/copy)\ntarget_sources(app PRIVATE v.h)"
    )
    script = "#!/bin/sh\nfor n in $(seq 9000); do : < $0; : < /orch/src/main.c; done; cp /orch/src/in v.h"
    project.write("copy", script, executable=True)
    for value in "12":
        project.write("in", f"#define V {value}\n")
        assert project.built() == value


def test_a_generator_follows_a_step_that_it_does_not_depend_on(project):
    body = """
        add_custom_command(OUTPUT made COMMAND sleep 0.5 COMMAND cp ${S}/in made)
        add_custom_target(unrelated ALL DEPENDS made)
        add_custom_command(OUTPUT v.h COMMAND cp made v.h)
        target_sources(app PRIVATE v.h)
    """
    project.program(prints("V", "v.h"), HEAD + body)
    for value in "12":
        project.write("in", f"#define V {value}\n")
        assert project.built() == value


@pytest.mark.parametrize("look", ["ls | grep -c later", "test -e later && echo 1 || echo 0"])
def test_a_generator_does_not_find_the_files_of_later_steps(either_project, look):
    project = either_project
    body = """
        add_custom_command(OUTPUT v.h COMMAND sh ${S}/make.sh)
        add_custom_command(OUTPUT later COMMAND touch later DEPENDS v.h)
        target_sources(app PRIVATE v.h later)
    """
    project.program(prints("V", "v.h"), HEAD + body)
    for number, command in enumerate(("echo 0", look, look)):
        project.write("make.sh", f'echo "#define V {number}0 + $({command})" > v.h')
        assert (project.submit().steps("codegen").ran, project.output()) == (2, str(10 * number))


def test_a_target_that_always_runs_does_not_add_to_its_last_file(project):
    project.program(
        prints("V", "v.h"), HEAD + "add_custom_target(t COMMAND sh ${S}/make.sh)\nadd_dependencies(app t)"
    )
    project.write("make.sh", "test -e v.h || printf '#define V 0' > v.h; printf +1 >> v.h")
    assert [project.built() for _ in range(3)] == ["1", "1", "1"]


def test_a_compile_follows_a_file_that_only_its_wrapper_reads(any_project, outside):
    project = any_project
    project.config(f'mounts = ["{outside}"]')
    project.program(
        prints("A + B + C"),
        "set_target_properties(app PROPERTIES C_COMPILER_LAUNCHER ${CMAKE_SOURCE_DIR}/cc)",
    )
    flags = f"-DA=$(cat ${{0%/*}}/a) -DB=$(cat {outside}/b) -DC=$(cat ${{0%/*}}/c 2>/dev/null || echo 0)"
    project.write("cc", f'#!/bin/sh\nexec "$@" {flags}', executable=True)
    project.write("a", "1")
    (outside / "b").write_text("10")
    assert project.built() == "11"
    for path, text, total in (("a", "2", "12"), (outside / "b", "20", "22"), ("c", "100", "122")):
        project.write(path, text)
        assert project.built() == total
    assert project.submit().steps("compile").ran == 0


def test_a_compile_follows_an_embedded_file_however_it_is_spelled(either_project):
    project = either_project
    embed = 'extern const char text[]; __asm__(".data\\ntext: .inc" "bin \\"data\\"\\n.byte 0\\n.text");'
    project.program(prints("text", embed, form="%s"), "include_directories(early late)")
    for name, text in (("late/data", "one"), ("late/data", "two"), ("early/data", "three")):
        project.write(name, text)
        assert project.built() == text
    assert project.submit().steps("compile").ran == 0


def test_a_compile_may_embed_a_generated_object(project):
    embed = 'extern const char text[]; __asm__(".data\\ntext: .incbin \\"blob.o\\"\\n.byte 0\\n.text");'
    body = """
        add_custom_command(OUTPUT stamp COMMAND cp ${CMAKE_SOURCE_DIR}/in blob.o COMMAND touch stamp)
        target_sources(app PRIVATE stamp)
    """
    project.program(prints("text", embed, form="%s"), body)
    for text in ("one", "two"):
        project.write("in", text)
        assert project.built() == text


def test_the_clock_counts_exactly_where_it_is_expanded(project, tmp_path):
    project.program(
        prints("1", "#define UNUSED __DATE__"), "target_sources(app PRIVATE clock.c)\nadd_compile_options(-w)"
    )
    project.write("clock.c", "#define JOIN(a, b) a##b\nconst char *now = JOIN(__TI, ME__);")
    project.submit()
    again = project.copy(tmp_path / "second").submit().steps("compile")
    assert (again.ran, again.cached, project.submit().steps("compile").ran) == (1, 1, 1)


def test_a_compile_follows_a_shared_library_of_its_assembler(project, outside):
    def provide(value):
        (outside / "value.c").write_text(f'const char *value(void) {{ return "V={value}"; }}')
        run("cc", "-shared", "-fPIC", "value.c", "-o", "libvalue.so", cwd=outside)

    provide(1)
    start = f"""
        #include <unistd.h>
        const char *value(void);
        int main(int count, char **given) {{
          const char *words[count + 3];
          words[0] = "as", words[1] = "--defsym", words[2] = value();
          for (int at = 1; at <= count; at++) words[at + 2] = given[at];
          return execv("{shutil.which("as")}", (char **)words);
        }}
    """
    (outside / "as.c").write_text(start)
    run("cc", "as.c", "-o", "as", "-L.", "-lvalue", f"-Wl,-rpath,{outside}", cwd=outside)
    project.config(f'mounts = ["{outside}"]')
    value = 'extern int value; __asm__(".data\\nvalue: .long V\\n.text");'
    project.program(prints("value", value), f"target_compile_options(app PRIVATE -B{outside})")
    assert project.built() == "1"
    provide(2)
    assert project.built() == "2"


def test_a_link_that_is_given_a_source_follows_an_outside_header(any_project, outside):
    project = any_project
    project.config(f'mounts = ["{outside}"]')
    project.program(
        prints("v", "extern int v;"),
        f"target_link_options(app PRIVATE -I{outside} ${{CMAKE_SOURCE_DIR}}/v.c)",
    )
    project.write("v.c", "#include <v.h>\nint v = V;")
    for value in "12":
        (outside / "v.h").write_text(f"#define V {value}\n")
        assert project.built() == value


def test_a_new_header_shadows_another_inside_the_tree_or_in_a_subfolder_outside(any_project, outside):
    project = any_project
    project.config(f'mounts = ["{outside}"]')
    project.program(prints("V", "sub/v.h"), f"include_directories(early {outside} late)")
    project.write("early/sub/other.h", "")
    for value, path in enumerate(("late/sub/v.h", outside / "sub/v.h", "early/sub/v.h", "sub/v.h")):
        project.write(path, f"#define V {value}\n")
        assert project.built() == str(value)


MAKEFILE = "app: main.o\n\tcc main.o -o app\nmain.o: $(S)/main.c\n\tcc -I$(OUTSIDE) -c $(S)/main.c\n"


@pytest.mark.parametrize("always", ["ON", "OFF", "own command"])
def test_a_makefile_with_no_rules_for_headers_follows_them(project, outside, always):
    make = f"make -f /orch/src/Makefile S=/orch/src OUTSIDE={outside}"
    command = (
        f'command = "mkdir ../build/inner && cd ../build/inner && {make}"' if always == "own command" else ""
    )
    project.config(f'mounts = ["{outside}"]\nartifacts = ["build/inner/app"]\n{command}')
    steps = f'CONFIGURE_COMMAND "" BUILD_COMMAND {make} INSTALL_COMMAND "" BUILD_ALWAYS {always}'
    project.cmake(
        f"include(ExternalProject)\nExternalProject_Add(e SOURCE_DIR /orch/src BINARY_DIR inner {steps})",
        "NONE",
    )
    (project.folder / "Makefile").write_text(MAKEFILE)
    project.write("main.c", prints("A + B", "a.h", "b.h"))
    project.write(outside / "b.h", "#define B 10\n")
    for path, text, total in (("a.h", "A 1", "11"), ("a.h", "A 2", "12"), (outside / "b.h", "B 20", "22")):
        project.write(path, f"#define {text}\n")
        assert project.built() == total
        assert project.submit().json["unscheduled"] == {} or always == "own command"


def test_plain_setuptools_follows_a_header_inside_or_outside(project, outside):
    project.config(f'mounts = ["{outside}"]\nverify = false')
    project.write(
        "pyproject.toml", '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"'
    )
    extension = f'Extension("v", ["v.c"], include_dirs=["{outside}"])'
    project.write(
        "setup.py", f'from setuptools import *\nsetup(name="v", version="1", ext_modules=[{extension}])'
    )
    project.write("v.c", '#include "a.h"\n#include <b.h>\nconst char v[] = A B;')
    project.write(outside / "b.h", '#define B "-b1"\n')
    for path, text, whole in (
        ("a.h", 'A "a1"', b"a1-b1"),
        (outside / "b.h", 'B "-b2"', b"a1-b2"),
        ("a.h", 'A "a2"', b"a2-b2"),
    ):
        project.write(path, f"#define {text}\n")
        (artifact,) = project.submit().json["artifacts"]
        with zipfile.ZipFile(artifact["path"]) as wheel:
            assert whole in wheel.read(next(name for name in wheel.namelist() if name.endswith(".so")))


def test_configure_and_generators_follow_the_machine(lone_project):
    project, cores = lone_project, os.sched_getaffinity(0)
    assert len(cores) > 1, "this test needs two cores"
    body = """
        execute_process(COMMAND nproc OUTPUT_VARIABLE n OUTPUT_STRIP_TRAILING_WHITESPACE)
        add_definitions(-DN=${n})
        add_custom_command(OUTPUT v.h COMMAND nproc > v.h)
        target_sources(app PRIVATE v.h)
    """
    project.program('#include <stdio.h>\nint main() { printf("%d %d", N,\n#include "v.h"\n); }', HEAD + body)
    assert project.built() == f"{len(cores)} {len(cores)}"
    project.orch("stop")
    run("taskset", "-c", str(min(cores)), PROGRAM, "workers", **project.cluster.variables)
    assert project.built() == "1 1"
    causes = project.orch("explain", "--json").json["causes"]
    assert "the machine's processor, memory, GPUs or kernel differ" in {cause["text"] for cause in causes}
