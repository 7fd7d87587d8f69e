"""Changes that a depfile, or sccache, would overlook."""

import shutil
import time

import pytest

from tests.support.project import prints, run


def test_a_new_header_that_shadows_another_is_used(either_project):
    project = either_project
    project.program(prints("V", "#include <sub/v.h>"), "target_include_directories(app PRIVATE early late)")
    project.write("late/sub/v.h", "#define V 1\n")
    project.submit()
    project.write("early/sub/v.h", "#define V 2\n")
    assert project.built() == "2"
    project.remove("early/sub/v.h")
    assert (project.submit().steps("compile").cached, project.output()) == (1, "1")


@pytest.mark.parametrize(
    "probe",
    [
        '#if __has_include("maybe.h")',
        "#define HAS(x) __has_include(<x.h>)\n#if HAS(maybe)",
        "#define STRING(x) #x\n#if __has_include(STRING(maybe.h))",
        "#define STRING(x) #x\n#define NAME STRING(maybe.h)\n#if __has_include(NAME)",
        "#define HAS __has_include\n#if HAS(<maybe.h>)",
        "#define HAS(x) __has_include(x)\n#define HAS_HEADER(x) HAS(<x.h>)\n#if HAS_HEADER(maybe)",
    ],
)
def test_a_file_that_has_include_now_finds(either_project, probe):
    project = either_project
    project.program(
        prints("V", probe, "#define V 1", "#else", "#define V 0", "#endif"), "include_directories(.)"
    )
    assert project.built() == "0"
    project.write("maybe.h", "")
    assert project.built() == "1"


@pytest.mark.parametrize(
    ("macro", "use"), [('HAVE=__has_include("maybe.h")', "HAVE"), ("HAS=__has_include", 'HAS("maybe.h")')]
)
@pytest.mark.parametrize("in_a_header", [True, False])
def test_a_probe_that_is_defined_elsewhere_looks_beside_its_user(project, macro, use, in_a_header):
    project.write("far/probe.h", f"#define {macro.replace('=', ' ')}\n" * in_a_header)
    project.program(
        prints("V", "far/probe.h", f"#if {use}", "#define V 1", "#else", "#define V 0", "#endif"),
        "" if in_a_header else f"target_compile_options(app PRIVATE [[-D{macro}]])",
    )
    assert project.built() == "0"
    project.write("maybe.h", "")
    assert project.built() == "1"


def test_a_header_that_configure_hard_links(either_project):
    project = either_project
    project.program(
        prints("V", "#include <linked.h>"),
        "file(CREATE_LINK ${CMAKE_SOURCE_DIR}/v.h ${CMAKE_BINARY_DIR}/linked.h)\n"
        "include_directories(${CMAKE_BINARY_DIR})",
    )
    for value in "12":
        project.write("v.h", f"#define V {value}\n")
        assert project.built() == value


@pytest.mark.parametrize("flag", ["-Werror", "-w"])
def test_the_clock_is_never_stale_and_can_be_fixed(project, flag):
    project.program(prints("__TIME__", form="%s"), f"target_compile_options(app PRIVATE {flag})")
    first = project.built()
    time.sleep(1)
    assert project.built() != first
    assert project.built("--env", "SOURCE_DATE_EPOCH=3723") == "01:02:03"
    assert project.submit("--env", "SOURCE_DATE_EPOCH=3723").steps("compile").current == 1


def test_an_incbin_file(project):
    text = r'__asm__(".data\n.globl blob\nblob: .incbin \"" DATA "\"\n.byte 0\n.text"); extern char blob[];'
    literal = text.replace('" DATA "', "../src/data")
    for source in (literal, text):
        project.program(
            prints("blob", source, form="%s"), 'add_definitions(-DDATA="${CMAKE_SOURCE_DIR}/data")'
        )
        for value in ("one", "two"):
            project.write("data", value)
            assert project.built() == value


def test_line_numbers_are_right_after_lines_moved(project):
    project.program("int main(void) { return 0; }\n", "target_compile_options(app PRIVATE -g)")
    project.submit()
    project.write("main.c", "\n" * 76 + project.read("main.c"))
    project.submit()
    assert " 77 " in run("objdump", "--dwarf=decodedline", project.out / "app")


def test_an_unused_macro_is_an_sccache_hit_that_still_knows_its_headers_and_warnings(project):
    project.program(prints("V", "v.h") + "static int unused;\n", "target_compile_options(app PRIVATE -Wall)")
    project.write("v.h", "#define V 1\n")
    project.submit()
    project.append("v.h", "#define UNUSED 1\n")
    hit = project.submit()
    assert (hit.steps("compile").cached, hit.json["workers"]) == (1, {"local": 1})
    assert "-Wunused-variable" in hit.stderr
    assert "-Wunused-variable" in project.submit("--clean").stderr
    project.write("v.h", "#define V 2\n")
    assert project.built() == "2"


@pytest.mark.parametrize("flags", ["-isystem ${DIR} -MMD", "-include ${DIR}/v.h -I${DIR}"])
def test_a_header_outside_the_tree(project, tmp_path, flags):
    project.program(prints("V", "#include <v.h>"), f"target_compile_options(app PRIVATE {flags})")
    (tmp_path / "outside").mkdir()
    for value in "12":
        (tmp_path / "outside/v.h").write_text(f"#define V {value}\n")
        assert project.built(f"-DDIR={tmp_path}/outside") == value


def test_cpath_and_a_changed_wrapper_script(project, tmp_path):
    project.program(prints("V + W", "#include <v.h>"))
    wrapper = tmp_path / "wrapper/bin/cc"
    wrapper.parent.mkdir(parents=True)
    for folder, extra in ((1, 10), (2, 10), (2, 20)):
        project.write(f"{folder}/v.h", f"#define V {folder}\n")
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("gcc")} -DW={extra} "$@"\n')
        wrapper.chmod(0o755)
        assert project.built("--env", f"CPATH={project.folder}/{folder}", CC=str(wrapper)) == str(
            folder + extra
        )


def test_a_compiler_of_any_name_links_and_what_it_reads_counts(project, tmp_path):
    project.program(prints("(int) (long) &mark", "extern char mark;"))
    wrapper = tmp_path / "wrapper/bin/run.sh"
    wrapper.parent.mkdir(parents=True)
    extra = "-no-pie -fno-pie -Wl,--defsym=mark=$(cat ../src/mark.txt 2>/dev/null || echo 1)"
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("gcc")} {extra} "$@"\n')
    wrapper.chmod(0o755)
    for value in ("7", "8"):
        project.write("mark.txt", value)
        assert project.built(CC=str(wrapper)) == value
    assert project.submit(CC=str(wrapper)).steps("link").current == 1


def test_side_files_exist_after_a_job_and_after_a_hit(project):
    project.program(prints("1"), "target_compile_options(app PRIVATE -g -gsplit-dwarf -fstack-usage)")
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/**/*.dwo", "build/**/*.su"]')
    for flags, cached in (((), 0), (("--clean",), 1)):
        assert project.submit(*flags).steps("compile").cached == cached
        assert len(project.artifacts()) == 2


def test_a_library_that_appears_earlier_on_the_link_path(project):
    project.program(prints("v", "extern int v;"), "target_link_directories(app PRIVATE early late)")
    project.append("CMakeLists.txt", "target_link_libraries(app v)")
    for folder, value in (("late", "1"), ("late", "2"), ("early", "3")):
        project.write(f"{folder}/v.c", f"int v = {value};")
        run("sh", "-c", "gcc -c v.c && ar rcs libv.a v.o", cwd=project.folder / folder)
        assert project.built() == value


@pytest.mark.parametrize("damage", ["truncate", "delete"])
def test_damaged_blobs_are_detected_and_made_again(lone_project, damage):
    project = lone_project
    project.program(prints("7"))
    project.submit()
    for blob in project.cluster.home.glob("cluster/*/blobs/v1/*/*"):
        blob.write_bytes(blob.read_bytes()[:-1] + b"?") if damage == "truncate" else blob.unlink()
    shutil.rmtree(project.out)
    assert project.built("--clean") == "7"


@pytest.mark.parametrize("rule", ["custom", "link"])
def test_a_header_of_a_source_that_is_compiled_in_a_link(project, rule):
    project.write("value.c", '#include "v.h"\nint value = V;')
    project.program(prints("value", "extern int value;"), "target_link_options(app PRIVATE ../src/value.c)")
    if rule == "custom":
        project.cmake("""
            add_library(main OBJECT main.c)
            add_custom_command(OUTPUT app DEPENDS main
              COMMAND cc ../src/value.c $<TARGET_OBJECTS:main> -o app)
            add_custom_target(linked ALL DEPENDS app)
        """)
    for value in "12":
        project.write("v.h", f"#define V {value}\n")
        assert project.built() == value


@pytest.mark.parametrize(
    "text",
    [
        r'".incbin \"../src/" "data\""',
        r'".incbin \"../src/" "data\"\n#" __DATE__',
        r'".INCBIN \"../src/data\""',
        r'DIRECTIVE(incbin) "\"../src/data\""',
        r'".Include \"../src/outer.inc\""',
        r'".include \"../src/macro.inc\""',
    ],
)
def test_a_file_that_is_embedded_in_a_roundabout_way(project, text):
    blob = rf'__asm__(".data\n.globl blob\nblob: " {text} "\n.byte 0\n.text"); extern char blob[];'
    project.program(prints("blob", '#define DIRECTIVE(x) "." #x " "', blob, form="%s"))
    project.write("outer.inc", '.include "../src/inner.inc"\n')
    project.write("inner.inc", '.incbin "../src/data"\n')
    project.write("macro.inc", '.macro take name\n.incbin "../src/\\name"\n.endm\ntake data\n')
    for value in ("one", "two"):
        project.write("data", value)
        assert project.built() == value


def test_a_file_that_a_flag_embeds(project):
    blob = r'__asm__(".data\n.globl blob\nblob: " TAKE "\n.byte 0\n.text"); extern char blob[];'
    flag = r'target_compile_definitions(app PRIVATE [[TAKE=".incbin \"../src/data\""]])'
    project.program(prints("blob", blob, form="%s"), flag)
    for value in ("one", "two"):
        project.write("data", value)
        assert project.built() == value


def test_a_new_header_beside_a_computed_include(project):
    project.program(
        prints("V", '#define NAME "v.h"', "#include NAME"), "target_include_directories(app PRIVATE late)"
    )
    project.write("late/v.h", "#define V 1\n")
    project.submit()
    project.write("v.h", "#define V 2\n")
    assert project.built() == "2"


def test_the_clock_in_a_flag_is_never_stale(project):
    project.program(prints("STAMP", form="%s"), "add_definitions(-DSTAMP=__TIME__)")
    first = project.built()
    time.sleep(1)
    assert project.built() != first


def test_an_assembler_that_appears_earlier_on_the_path(project, tmp_path):
    project.program(prints("mark", '__asm__(".data\\nmark: .long MARK\\n.text"); extern int mark;'))
    path = project.cluster.variables["PATH"]
    folders = [tmp_path / name / "bin" for name in ("early", "late")]
    for folder in folders:
        folder.mkdir(parents=True)
    for value, folder in enumerate(reversed(folders), 1):
        (folder / "as").write_text(f'#!/bin/sh\nexec {shutil.which("as")} --defsym MARK={value} "$@"\n')
        (folder / "as").chmod(0o755)
        assert project.built(PATH=f"{folders[0]}:{folders[1]}:{path}") == str(value)


def test_a_dependency_that_configure_installs_in_the_home_folder(project):
    body = """
        configure_file(v.h $ENV{HOME}/dependency/v.h COPYONLY)
        configure_file(w.c $ENV{HOME}/dependency/w.c COPYONLY)
        execute_process(COMMAND sh -c "cc -c w.c && ar rcs libw.a w.o"
          WORKING_DIRECTORY $ENV{HOME}/dependency)
        target_include_directories(app PRIVATE $ENV{HOME}/dependency)
        target_link_directories(app PRIVATE $ENV{HOME}/dependency)
        target_link_libraries(app w)
    """
    project.program(prints("V + w", "#include <v.h>", "extern int w;"), body)
    for v, w in ((1, 10), (2, 10), (2, 20)):
        project.write("v.h", f"#define V {v}\n")
        project.write("w.c", f"int w = {w};\n")
        assert project.built() == str(v + w)


def test_a_dependency_that_a_generator_installs_in_the_home_folder(either_project):
    project = either_project
    project.program(
        prints("V + w", "#include <v.h>", "extern int w;"),
        """
        add_custom_command(OUTPUT stamp DEPENDS v.h w.c install.sh
          COMMAND sh ../src/install.sh && touch stamp)
        add_custom_target(dependency DEPENDS stamp)
        add_dependencies(app dependency)
        target_include_directories(app PRIVATE $ENV{HOME}/include)
        target_link_directories(app PRIVATE $ENV{HOME})
        target_link_libraries(app w)
        """,
    )
    script = "mkdir -p ~/include; cp ../src/*.h ~/include; cc -c ../src/w.c; ar rcs ~/libw.a w.o"
    project.write("install.sh", script)
    for v, w in ((1, 10), (2, 10), (2, 20)):
        project.write("v.h", f"#define V {v}\n")
        project.write("w.c", f"int w = {w};\n")
        assert project.built() == str(v + w)


def test_a_file_that_a_linker_script_includes(project):
    flags = "-no-pie -L../src/early -L../src ../src/outer.ld"
    project.program(
        prints("(int) (long) mark", "extern char mark[];"), f"target_link_options(app PRIVATE {flags})"
    )
    project.append("CMakeLists.txt", "add_definitions(-fno-pie)")
    project.write("outer.ld", 'INCLUDE "middle.ld"\n')
    project.write("middle.ld", "INCLUDE inner.ld\n")
    for name, value in (("inner.ld", "1"), ("inner.ld", "2"), ("early/inner.ld", "3")):
        project.write(name, f"mark = {value};\n")
        assert project.built() == value


def test_a_commits_id_in_a_common_header_recompiles_only_its_users(project):
    """One header mentions the line, as glibc's does, and one has a pragma in a comment, as Eigen's does."""
    project.write("common.h", "#define HERE __builtin_LINE()\n// #pragma unroll is for SYCL\n")
    project.program(prints("COMMIT", "id.h", "common.h"), "target_sources(app PRIVATE other.c)")
    project.write("other.c", '#include "id.h"\n#include "common.h"\nint other(void) { return HERE; }\n')
    for commit, hits in ((1, 0), (22, 1)):
        project.write("id.h", f"#define COMMIT {commit}\n")
        assert (project.submit().json["cache"]["sccache_hits"], project.output()) == (hits, str(commit))


def test_a_hit_never_has_the_line_of_another_branch_or_place(project):
    branches = ("#if CHOICE", "int line(void) { return __builtin_LINE(); }", "#else")
    project.write("line.h", "\n".join([*branches, branches[1], "#endif\n"]))
    project.program(prints("line()", "choice.h", "line.h"))
    for choice, line in ((1, "2"), (0, "4")):
        project.write("choice.h", f"#define CHOICE {choice}\n")
        assert project.built() == line
    project.write("line.h", "#define UNUSED\n" + project.read("line.h"))
    assert project.built() == "5"
