"""What hits, and in which tier. After an edit the action cache misses, so sccache is put to the test too."""

import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.projects.test_cuda import kernels
from tests.support.project import Project, prints, run


def tiers(result):
    use = result.json["cache"]
    return use["action_hits"], use["sccache_hits"], use["misses"]


def cuda_program(project, body=""):
    project.cmake(
        f"add_executable(app k.cu)\nset_target_properties(app PROPERTIES CUDA_ARCHITECTURES 80)\n{body}",
        "CUDA",
    )
    project.write("unused.h", "#define COMMIT 1\n")
    project.write(
        "k.cu",
        """
        #include "unused.h"
        #ifndef EXTRA
        #define EXTRA 0
        #endif
        namespace { __global__ void kernel(int *out) {
        #ifdef __CUDA_ARCH__
          *out = 1111;
        #endif
        } }
        void launch(int *out) { kernel<<<1, 1>>>(out); }
        #ifndef __CUDA_ARCH__
        #include <stdio.h>
        int main() { printf("%d", 10 + EXTRA); }
        #endif
        """,
    )
    project.mark_kernel("k.cu")


def device_code(project):
    return run("cuobjdump", "--dump-ptx", project.out / "app")


def test_another_user_at_another_path_with_another_environment_hits(project, tmp_path):
    def environment(name):
        run(sys.executable, "-m", "venv", "--without-pip", tmp_path / name)
        (tmp_path / name / "include/v.h").write_text("#define V 5\n")
        return f"{tmp_path / name}/bin:{project.cluster.variables['PATH']}"

    project.program(prints("V", "#include <v.h>"), "include_directories($ENV{VIRTUAL_ENV}/include)")
    project.submit(PATH=environment("one"))
    other = Project(project.copy(tmp_path / "theirs").folder, project.cluster.other_user(tmp_path / "user"))
    result = other.submit(PATH=environment("two"))
    assert (tiers(result), result.json["workers"], other.output()) == ((1, 0, 0), {}, "5")
    assert result.steps("link").cached == 1


def test_switching_between_branches_with_other_headers_hits_both_ways(project):
    project.program(prints("V", "choice.h"))
    for name, value in (("a", 1), ("b", 2)):
        project.write(f"{name}.h", f"#define V {value}\n")
    seen = []
    for name in "abab":
        project.write("choice.h", f'#include "{name}.h"\n')
        seen.append((tiers(project.submit()), project.output()))
    assert seen == [((0, 0, 1), "1"), ((0, 0, 1), "2"), ((1, 0, 0), "1"), ((1, 0, 0), "2")]


def test_links_and_archives_are_cached_unless_they_have_side_effects(project):
    project.program(
        prints("v", "extern int v;"),
        """
        add_library(v STATIC v.c)
        add_library(shared SHARED v.c)
        set_target_properties(shared PROPERTIES VERSION 1.2 SOVERSION 1)
        target_link_libraries(app v)
        target_link_options(app PRIVATE -Wl,-Map=app.map)
        add_library(staged MODULE v.c)
        add_custom_command(TARGET staged POST_BUILD COMMAND date +%N > stamp)
        """,
    )
    project.write("v.c", "int v = 3;")
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/app*", "build/lib*", "build/stamp"]')
    project.submit()
    first, stamp = project.artifacts(), (project.out / "stamp").read_text()
    result = project.submit("--clean")
    links = result.steps("link")
    assert (result.json["cache"]["link_hits"], result.json["cache"]["link_misses"]) == (5, 0)
    assert (links.cached, links.ran, project.output(), project.artifacts()) == (4, 1, "3", first)
    assert "app.map" in first
    assert (project.out / "libshared.so.1").is_symlink()
    assert (project.out / "stamp").read_text() != stamp


def test_the_link_before_post_build_commands_is_cached_and_they_still_run(project):
    """The linker's random build id tells whether it ran."""

    def built(*flags):
        project.submit(*flags)
        linked, after = ((project.out / name).read_bytes() for name in ("linked", "app"))
        assert after == linked + b"once\n"
        return linked, project.output(), (project.out / "stamp").read_text()

    project.program(
        prints("V", "v.h"),
        """
        target_link_options(app PRIVATE -Wl,--build-id=uuid)
        add_custom_command(TARGET app POST_BUILD
          COMMAND cp app linked COMMAND echo once >> app COMMAND date +%N > stamp)
        """,
    )
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/app", "build/linked", "build/stamp"]')
    seen = []
    for value, flags in ((1, ()), (2, ()), (1, ()), (1, ["--clean"]), (1, ["--clean", "--no-cache"])):
        project.write("v.h", f"#define V {value}\n")
        seen.append(built(*flags))
    links, outputs, stamps = zip(*seen, strict=True)
    assert ([links.index(each) for each in links], "".join(outputs)) == ([0, 1, 0, 0, 4], "12111")
    assert len(set(stamps)) == 5
    assert project.submit("--clean", "--audit-cache=1").json["audit"]["unreproducible"] == ["build/app"]


def test_a_link_does_not_see_the_library_that_its_own_post_build_command_left(project):
    project.program(
        prints("v", "extern int v;"),
        """
        add_library(v STATIC one.c)
        add_library(other STATIC two.c)
        set_target_properties(v PROPERTIES ARCHIVE_OUTPUT_DIRECTORY second)
        add_dependencies(app v other)
        target_link_libraries(app -Lfirst -Lsecond -l:libv.a)
        add_custom_command(TARGET app POST_BUILD COMMAND mkdir -p first COMMAND cp libother.a first/libv.a)
        """,
    )
    project.write("one.c", "int v = 1;")
    project.write("two.c", "int v = 2;")
    for added in (0, 10, 0):
        project.write("main.c", prints(f"v + {added}", "extern int v;"))
        assert project.built() == str(1 + added)


def test_a_changed_version_script_that_the_project_does_not_declare(project):
    project.cmake("add_link_options(-Wl,--version-script=${CMAKE_SOURCE_DIR}/map)\nadd_library(v SHARED v.c)")
    project.write("v.c", "int first, second;")
    for name in ("first", "second"):
        project.write("map", f"{{ global: {name}; local: *; }};")
        project.submit("--clean")
        assert run("nm", "-Dj", "--defined-only", project.out / "libv.so").split() == [name]


@pytest.mark.parametrize(
    ("flag", "text"),
    [("@FILE", "-DV=%d"), ("-includeFILE", "#define V %d"), ("-specs=FILE", "*cpp:\n+ -DV=%d\n\n")],
    ids=["response", "include", "specs"],
)
def test_a_changed_file_that_a_flag_names(project, flag, text):
    flag = flag.replace("FILE", "${CMAKE_SOURCE_DIR}/named")
    project.program(prints("V"), f"target_compile_options(app PRIVATE {flag})")
    for value in (1, 2):
        project.write("named", text % value)
        assert project.built() == str(value)


def test_files_behind_nested_response_files_and_a_linkers_wrapper(project):
    project.cmake(
        """
        foreach(name compiled passed direct wrapped)
          add_executable(${name} main.c)
          file(WRITE ${CMAKE_BINARY_DIR}/${name}.rsp "@${CMAKE_SOURCE_DIR}/${name}.txt")
        endforeach()
        target_compile_options(compiled PRIVATE -Wp,@compiled.rsp)
        target_link_options(passed PRIVATE -Wl,-O1,@passed.rsp)
        target_link_options(direct PRIVATE @direct.rsp)
        target_link_options(wrapped PRIVATE -B${CMAKE_SOURCE_DIR}/tools)
        add_custom_command(TARGET direct POST_BUILD COMMAND direct)
        """
    )
    project.write("main.c", "int MARK; int main(void) { return 0; }")
    wrapper = '#!/bin/sh\nexec /usr/bin/ld "$@" $(cat $(dirname $0)/../wrapped.txt)\n'
    project.write("tools/ld", wrapper, executable=True)
    flags = {
        "compiled": "-DMARK=%s",
        "passed": "--defsym=%s=1",
        "direct": "-Wl,--defsym=%s=1",
        "wrapped": "--defsym=%s=1",
    }
    for symbol in ("first", "second"):
        for name, flag in flags.items():
            project.write(f"{name}.txt", flag % symbol)
        project.submit()
        assert [name for name in flags if symbol not in run("nm", "-j", project.out / name).split()] == []
        assert project.submit().steps("link").current == 4


def test_a_changed_plugin(project):
    project.program(prints("1"), "target_compile_options(app PRIVATE -fplugin=${CMAKE_SOURCE_DIR}/hello.so)")
    for word in ("first", "second"):
        body = f'int plugin_is_GPL_compatible; int plugin_init() {{ return puts("{word} plugin") < 0; }}'
        project.write("hello.c", f"#include <stdio.h>\n{body}")
        run("gcc", "-shared", "-fPIC", "hello.c", "-o", "hello.so", cwd=project.folder)
        assert f"{word} plugin" in project.submit().stderr


def test_a_changed_profile(project):
    project.program(
        prints("1"), "target_compile_options(app PRIVATE -fprofile-use=${CMAKE_SOURCE_DIR}/p.gcda)"
    )
    for text in ("one", "two"):
        project.write("p.gcda", text)
        assert tiers(project.submit()) == (0, 0, 1)


def test_a_compiler_replaced_in_place_and_its_changed_system_header(project, tmp_path):
    """The stand-in is a program, not a script, so Orch has only its bytes to go by."""
    tools = tmp_path / "tools"
    for folder in ("bin", "include"):
        (tools / folder).mkdir(parents=True)
    project.program(prints("V + SYSTEM", "#include <system.h>"))
    for built_in, system in ((1, 10), (2, 10), (2, 20)):
        (tools / "include/system.h").write_text(f"#define SYSTEM {system}\n")
        (tools / "cc.c").write_text(
            f"""#include <unistd.h>
            int main(int count, char **given) {{
              char *words[999] = {{"{shutil.which("gcc")}", "-DV={built_in}", "-isystem{tools}/include"}};
              for (int at = 1; at < count; at++) words[at + 2] = given[at];
              return execv(words[0], words);
            }}"""
        )
        run("gcc", "cc.c", "-o", "bin/gcc", cwd=tools)
        assert project.built(CC=f"{tools}/bin/gcc") == str(built_in + system)


def test_line_numbers_are_right_after_a_headers_lines_moved(project):
    project.program(prints("f()", "f.h"), "target_compile_options(app PRIVATE -g -O0)")
    for blank in (0, 76):
        project.write("f.h", "\n" * blank + "int f(void) { return 0; }\n")
        project.submit()
    assert re.search(r"f\.h +77 ", run("objdump", "--dwarf=decodedline", project.out / "app"))


def test_sources_of_equal_text_keep_their_own_names_under_one_sccache_server(project):
    project.program(prints("1"), "file(GLOB more *.c)\ntarget_sources(app PRIVATE ${more})")
    for number in range(12):
        project.write(f"twin{number}.c", "__attribute__((used)) static int value = 1;\n")
    assert tiers(project.submit()) == (0, 0, 13)
    assert len(set(re.findall(r"twin\d+\.c", run("readelf", "--syms", project.out / "app")))) == 12


def test_coverage_notes_exist_after_a_job_and_after_a_hit(project):
    project.program(
        prints("1"), "target_compile_options(app PRIVATE --coverage)\ntarget_link_libraries(app gcov)"
    )
    project.write("orch.toml", '[config.cpu-linux]\nartifacts = ["build/**/*.gcno"]')
    for flags, expected in (((), (0, 0, 1)), (("--clean",), (1, 0, 0))):
        assert (tiers(project.submit(*flags)), len(project.artifacts())) == (expected, 1)


def test_a_command_that_sccache_cannot_parse_runs_bare(project):
    project.program(
        prints("4"),
        "target_compile_options(app PRIVATE -fno-working-directory -fsyntax-only -fno-syntax-only)",
    )
    assert (tiers(project.submit()), project.output()) == ((0, 0, 1), "4")


def test_each_half_of_a_cuda_source_and_nvccs_variables_count(project):
    cuda_program(
        project,
        "target_compile_options(app PRIVATE --generate-dependencies-with-compile --dependency-output=k.d)",
    )
    assert (tiers(project.submit()), project.output()) == ((0, 0, 1), "10")
    assert "kernel" in kernels(project)
    project.write("unused.h", "#define COMMIT 2\n")
    assert tiers(project.submit()) == (0, 1, 0)
    project.edit("k.cu", "10 + EXTRA", "20 + EXTRA")
    assert (tiers(project.submit()), project.output()) == ((0, 0, 1), "20")
    project.edit("k.cu", "1111", "2222")
    assert tiers(project.submit()) == (0, 0, 1)
    assert "2222" in device_code(project)
    for end, extra in (("APPEND", 1), ("PREPEND", 2)):
        assert project.built("--env", f"NVCC_{end}_FLAGS=-DEXTRA={extra}") == str(20 + extra)


@pytest.mark.parametrize(
    "flags", ["", pytest.param("-Xcompiler=-Winvalid-pch", marks=pytest.mark.long)], ids=["sccache", "bare"]
)
def test_cuda_objects_and_device_links_are_reproducible(project, flags):
    cuda_program(
        project,
        "set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON)\n"
        f"target_compile_options(app PRIVATE {flags})",
    )
    project.submit()
    audit = project.submit("--clean", "--audit-cache", "1").json["audit"]
    assert (audit["mismatches"], audit["unreproducible"]) == ([], [])
    assert audit["checked"] >= 2


def test_a_header_that_changes_during_a_job_poisons_neither_tier(project, tmp_path):
    """Fault injection: the compiler holds still after sccache has hashed the text, and the header changes."""
    tools, seen = tmp_path / "tools", socket.create_server(("127.0.0.1", 0))
    (tools / "bin").mkdir(parents=True)
    (tools / "cc.c").write_text(
        f"""#include <arpa/inet.h>
        #include <string.h>
        #include <unistd.h>
        int main(int count, char **words) {{
          int compiles = 0, own = 0, peer = socket(AF_INET, SOCK_STREAM, 0);
          struct sockaddr_in test = {{AF_INET, htons({seen.getsockname()[1]}), {{htonl(INADDR_LOOPBACK)}}}};
          for (int at = 1; at < count; at++)
            compiles |= !strcmp(words[at], "-c"), own |= !!strstr(words[at], "main.c");
          if (compiles && own && !connect(peer, (void *)&test, sizeof test)) read(peer, &own, 1);
          words[0] = "{shutil.which("gcc")}";
          return execv(words[0], words);
        }}"""
    )
    run("gcc", "cc.c", "-o", "bin/gcc", cwd=tools)
    (tools / "v.h").write_text("#define V 1\n")
    project.program(prints("V", "#include <v.h>"), f"include_directories({tools})")
    with ThreadPoolExecutor() as pool:
        built = pool.submit(project.built, CC=f"{tools}/bin/gcc")
        seen.settimeout(120)
        with seen.accept()[0], seen:
            (tools / "v.h").write_text("#define V 2\n")
        assert built.result() == "2"
    (tools / "v.h").write_text("#define V 1\n")
    assert project.built("--clean", CC=f"{tools}/bin/gcc") == "1"


def test_a_kernel_with_no_external_symbol_gives_the_same_object_each_time(project):
    project.cmake(
        "add_library(k STATIC k.cu)\nset_target_properties(k PROPERTIES CUDA_ARCHITECTURES 80)", "CUDA"
    )
    project.write(
        "k.cu", "namespace { __global__ void k() {}\nstruct Own { Own() { k<<<1, 1>>>(); } } own; }\n"
    )
    project.submit()
    audit = project.submit("--clean", "--audit-cache", "1").json["audit"]
    assert (audit["checked"], audit["mismatches"], audit["unreproducible"]) == (3, [], [])
