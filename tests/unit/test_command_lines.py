import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.compilers import compile_line
from orchestrator.compilers.lexical import Scanner, hides_a_name, scan
from orchestrator.ninja import shell
from orchestrator.rules import link_line


def compile_of(command):
    return compile_line.parse(compile_line.without_launcher(shlex.split(command)), "/b")


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(" ab$#'\"\\&;*\né-"), max_size=5))
def test_quoted_words_come_back_as_they_were(words):
    (simple,) = shell.split(f"cd sub && : && {shlex.join(['run', *words])}", "/b")
    assert (simple.words, simple.folder, simple.literal) == (["run", *words], "/b/sub", True)


@pytest.mark.parametrize(
    "command", ["cc $X", 'cc "$X"', "cc `x`", "cc *.c", "cc a > b", "cc a; cc b", "cc a | b"]
)
def test_what_the_shell_would_act_on_is_not_literal(command):
    assert not shell.split(command, "/")[0].literal


def test_a_compile_loses_its_launcher_and_its_depfile_flags():
    line = compile_of("/x/ccache g++ -Iinc -isystem /s -MMD -MT a.o -MF a.d -include p.h -o a.o -c ../a.cc")
    assert line.argv == ("g++", "-Iinc", "-isystem", "/s", "-include", "p.h", "-o", "a.o", "-c", "../a.cc")
    assert (line.source, line.output, line.language) == ("/b/../a.cc", "/b/a.o", "c++")
    assert (line.search, line.forced) == (("/b/inc", "/s"), ("p.h",))


def test_nvccs_long_flags_and_forwarded_options_are_read():
    line = compile_of(
        "nvcc --generate-dependencies-with-compile --dependency-output k.d -Xcompiler=-g,-Ihost "
        "-ccbin g++ -x cu -dc k.cu -o k.o"
    )
    assert "k.d" not in line.argv
    assert (line.language, line.search, line.selecting, line.has_lines) == (
        "cu",
        ("/b/host",),
        ("-ccbin", "g++"),
        True,
    )


@pytest.mark.parametrize(
    "command",
    [
        "cc a.c -o a",
        "cc -c a.c b.c -o a.o",
        "cc -E -c a.c -o a.o",
        "nvcc -dlink -c a.o -o b.o",
        "sh -c x",
        "-c",
        "-c x",
    ],
)
def test_what_is_not_one_source_in_and_one_object_out_is_no_compile(command):
    assert compile_of(command) is None


def test_response_files_nest_and_a_cycle_ends():
    files = {"a": "-DA @b", "b": "'-DB=x y'", "loop": "@loop"}
    assert compile_line.expand(["@a", "--options-file", "b", "@none"], files.get) == [
        "-DA",
        "-DB=x y",
        "-DB=x y",
        "@none",
    ]
    assert compile_line.expand(["@loop"], files.get) == ["@loop"]


@pytest.mark.parametrize(
    ("command", "pure"),
    [
        (": && cc a.o -o out && :", True),
        (": && cmake -E rm -f out && ar qc out a.o && ranlib out && :", True),
        (": && cc a.o -o out && cd /b && cp out elsewhere", False),
        ("cc -include config.h a.o -Xlinker -x -o out", True),
        ("cc a.o b.cpp -o out", False),
        ("cc a.o -xc generated.txt -o out", False),
        ("cc a.o -Wl,--version-script=x.c -o out", True),
        ("cd /b && touch before && cc a.o -o out", False),
    ],
)
def test_a_link_is_pure_unless_something_rides_along(command, pure):
    line = link_line.parse(shell.split(command, "/b"), ["/b/out"], lambda simple: simple.words, "CUSTOM")
    assert line.pure is pure


def test_the_lexical_scan_finds_what_a_depfile_omits():
    marks = scan(b'#include <a.h>\n# include "b.h"\n#if __has_include(<c.h>)\n#embed "d.bin"\n// __DATE__\n')
    assert (marks.includes, marks.quoted, marks.probes, marks.embeds) == (
        ("a.h", "b.h"),
        ("b.h",),
        ("c.h",),
        ("d.bin",),
    )
    assert not marks.clock
    assert scan(b"char *when = __DATE__;").clock == {"__DATE__"}


@pytest.mark.parametrize(
    "text",
    [
        b"#if __has_include(\\\n<a.h>)",
        b"#if __has_\\\r\ninclude(<a.h>)",
        b"#if __has_include( /* one\ntwo */ <a.h>)",
        b"#if __has_include /**/ (<a.h>)",
        b"#define HAS __has_include // short\n#if HAS(<a.h>)",
        b"\xef\xbb\xbf#define HAS __has_include\f\n#if HAS(<a.h>)",
        b"%:define HAS __has_include\r%:if HAS(<a.h>)",
        b"#warning don't use src/*.c\n#define HAS __has_include\n#if HAS(<a.h>) /**/",
    ],
)
def test_a_probe_is_found_however_it_is_laid_out(text):
    assert "a.h" in probed(scan(text))


@pytest.mark.parametrize("name", ["a b.h", "é.h", "a@2/b.h"])
def test_a_computed_probe_may_ask_for_any_name(name):
    assert name in probed(scan(f'#define NAME "{name}"\n#if __has_include(NAME)'.encode()))


@pytest.mark.parametrize("test", ["ifdef ", "ifndef ", "if defined ", "if defined ( ", 'error "', "endif //"])
def test_asking_whether_probes_exist_is_no_probe(test):
    assert not scan(f'#{test}__has_include"'.encode()).computes_probe


def test_a_name_pasted_in_one_file_may_be_probed_in_another():
    pastes, probes = scan(b"#define HAS_OP(x) HAS(<ops/x.h>)"), scan(b"#define HAS(x) __has_include(x)")
    assert hides_a_name([pastes, probes])
    assert not hides_a_name([pastes]) and not hides_a_name([probes])


def test_an_include_is_found_around_comments():
    assert scan(b"#include /* one\ntwo */ <a.h>\n#include <b//c.h>\n").includes == ("a.h", "b//c.h")
    assert scan(b"#include /**/ NAME").computes_include
    assert scan(b"# /**/ include NAME").computes_include


@pytest.mark.parametrize(
    ("text", "is_used"),
    [
        (b"""f('"', __TIME__, '"');""", True),
        (rb"""f('\"', __TIME__, "");""", True),
        (b'f(R"(")", __TIME__, "");', True),
        (b'f(u8R"x(\n/*)x", __TIME__);', True),
        (b"f(__TI\\\nME__);", True),
        (b"#warning don't compile old/*.c\nf(__TIME__); /**/", True),
        (b"f('/*', '//', 'a\"', __TIME__, \"\"); /**/", True),
        (b"f(1'000, '\"', __TIME__, \"\");", True),
        (b'f(R"(", __TIME__);', True),
        (b"#include <a/*b.h>\nf(__TIME__);", True),
        (b"// one\rf(__TIME__);", True),
        (b"f(1'000); // __TIME__", False),
        (b'f(R"(\n__TIME__)");', False),
        (b"// one \\\n__TIME__", False),
    ],
)
def test_no_literal_hides_the_clock_or_passes_for_it(text, is_used):
    assert bool(scan(text).clock) is is_used


def test_a_macro_on_the_command_line_is_read_like_one_in_a_file():
    assert Scanner().of_defines(("HAS(x)=__has_include(<x.h>)",)).hides_a_name
    assert not Scanner().of_defines(('__DATE__="never"',)).clock


def test_macros_are_hidden_from_sccache_in_the_order_in_which_gcc_takes_them():
    argv = "cc -Wp,-UA -DA=1,2 -Xlinker -Dx -U B -D_FORTIFY_SOURCE=2 -c a.c"
    moved = "cc -Xpreprocessor -DA=1,2 -Xpreprocessor -UB -Wp,-UA -Xlinker -Dx -D_FORTIFY_SOURCE=2 -c a.c"
    assert compile_line.with_used_macros_hashed(argv.split(), has_lines=True) == tuple(moved.split())
    assert compile_line.with_used_macros_hashed(argv.split(), has_lines=False)[1:3] == (
        "-Xpreprocessor",
        "-dU",
    )
    assert not compile_line.with_used_macros_hashed([*argv.split(), "-frecord-gcc-switches"], has_lines=False)


@pytest.mark.parametrize(
    "flags",
    [
        "--fmad false",
        "-fmad false",
        "--split-compile 2",
        "-default-stream per-thread",
        "--diag-error 20012",
        "-MJ k.json",
    ],
)
def test_an_options_value_is_no_second_source(flags):
    line = compile_line.parse(f"nvcc {flags} -c k.cu -o k.o".split(), "/b")
    assert (line.source, line.named, line.beyond_sccache) == ("/b/k.cu", (), "-MJ" in flags)


@pytest.mark.parametrize(
    ("flags", "is_altered"),
    [
        ("-frewrite-includes", True),
        ("-g -fdebug-macro", True),
        ("-Xclang -dM", True),
        ("-Xcompiler=-O2,-P", True),
        ("--directives-only", True),
        ("--dump=M", True),
        ("-MD -MP -MF k.d", False),
        ("-Wp,-MD,k.d -DM -dumpbase k", False),
    ],
)
def test_sccache_gets_no_flag_that_alters_the_preprocessed_text(flags, is_altered):
    assert compile_line.parse(f"cc {flags} -c k.c -o k.o".split(), "/b").beyond_sccache is is_altered


def test_a_file_has_the_same_layout_whatever_its_macros_are():
    def layout(text):
        return scan(text.encode()).layout

    assert layout('#define A "one"\nint a;\n') == layout("#define B 2\nint a;")
    assert layout("int a;\n") == layout("int a;\n#define A \\\n 1\n")
    texts = [
        "int a;",
        "\nint a;",
        "int  a;",
        "/* b */ int a;",
        "/*\n#define */ int a;",
        "/*\n#define */  int a;",
    ]
    assert len(set(map(layout, texts))) == len(texts)


def test_a_pragma_in_a_comment_hides_no_macro():
    assert scan(b"#pragma unroll COUNT\n").hides_macro
    assert not scan(b"// A macro wraps #pragma unroll for SYCL\n").hides_macro


def probed(marks):
    return marks.probes + marks.mentions * marks.computes_probe
