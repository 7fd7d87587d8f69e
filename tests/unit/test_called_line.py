import pytest

from orchestrator.compilers import compile_line
from orchestrator.rules import called_line, make_line


@pytest.mark.parametrize(
    ("line", "variables", "jobs"),
    [
        ("make", {}, 0),
        ("make -C sub -f my.mk CC=gcc all", {}, 0),
        ("make -j 3", {}, 3),
        ("make --jobs=3 clean all", {}, 3),
        ("make", {"MAKEFLAGS": "-j3"}, 3),
        ("make -j3", {"MAKELEVEL": "1", "MAKEFLAGS": " -j8 --jobserver-auth=3,4"}, 3),
        ("make", {"MAKELEVEL": "1", "MAKEFLAGS": " -j8 --jobserver-auth=3,4"}, None),
        ("make", {"MAKELEVEL": "1"}, None),
        ("make", {"MAKEFLAGS": "-j1"}, None),
        ("make -j1", {}, None),
        ("make -j", {}, None),
        ("make -sj1", {}, None),
        ("make clean all", {}, None),
        ("make -n", {}, None),
        ("make --version", {}, None),
    ],
)
def test_the_jobs_that_a_make_asks_for(line, variables, jobs):
    assert make_line.jobs_of_call(line.split(), variables) == jobs


@pytest.mark.parametrize(
    ("flags", "path", "text"),
    [
        ("-MD -o out/a.o", "out/a.d", "out/a.o: a.c \\\n /usr/include/b.h \\\n c\\ $$.h\n"),
        ("-MMD -MP -MQ $x -MFdeps", "deps", "$$x: a.c \\\n c\\ $$.h\nc\\ $$.h:\n"),
        ("-Wp,-MMD,.a.d -o out/a.o", ".a.d", "a.o: a.c \\\n c\\ $$.h\n"),
    ],
)
def test_a_depfile_is_written_as_its_flags_ask(flags, path, text):
    words = compile_line.with_output(f"cc -c a.c {flags}".split())
    depfile = called_line.depfile_of(words, compile_line.parse(words, "/w"), "gcc")
    reads = ["/w/a.c", "/usr/include/b.h", "/w/c $.h"]
    assert (depfile.path, depfile.text(reads, "/w", ["/usr/include"])) == (path, text)
