"""What a manifest means. Every manifest here also goes to the real ninja, which must agree."""

import os
import subprocess

import pytest

from orchestrator.errors import UsageError
from orchestrator.ninja.errors import ManifestError
from orchestrator.ninja.parser import parse
from orchestrator.ninja.paths import canonical

CAT = "rule cat\n  command = cat $in > $out\n"


@pytest.fixture
def ninja(tmp_path):
    def run(*arguments):
        return subprocess.run(["ninja", *arguments], cwd=tmp_path, capture_output=True)

    return run


@pytest.fixture
def read(tmp_path):
    def read_manifest(text, **others):
        for name, content in {"build": text, **others}.items():
            (tmp_path / f"{name}.ninja").write_bytes(os.fsencode(content))
        return parse("build.ninja", lambda name: os.fsdecode((tmp_path / name).read_bytes()))

    return read_manifest


@pytest.fixture
def load(read, ninja):
    def load_and_compare(text, **others):
        graph = read(text, **others)
        listing = ninja("-t", "commands")
        assert listing.returncode == 0, listing.stderr
        assert "".join(f"{command}\n" for command in commands(graph)) == os.fsdecode(listing.stdout)
        return graph

    return load_and_compare


def commands(graph):
    return [step.command for step in graph.closure(graph.defaults) if not step.phony]


def names(steps):
    return [step.outputs[0] for step in steps]


def test_only_explicit_paths_reach_the_command(load):
    (step,) = load(CAT + "build o1 o2 | o3: cat i1 i2 | i3 || i4 |@ v\n").steps
    assert step.command == "cat i1 i2 > o1 o2"
    assert (step.outputs, step.inputs) == (("o1", "o2", "o3"), ("i1", "i2", "i3"))
    assert (step.order_only, step.validations) == (("i4",), ("v",))
    assert (step.index, step.rule, step.where, step.phony) == (0, "cat", "build.ninja:3", False)
    assert {step.depfile, step.rspfile, step.rspfile_content, step.dyndep, step.pool} == {""}


def test_bindings_expand_at_once_and_rules_at_the_end(load):
    graph = load("x = 1\ny = $x\nrule r\n  command = $x $y $z\nbuild o: r\n  z = $x\nx = 2\n")
    assert commands(graph) == ["2 1 1"]


def test_a_steps_bindings_reach_its_paths_but_not_one_another(load):
    graph = load("a = file\nrule r\n  command = $out $b\nbuild $a: r\n  a = step\n  b = $a\n")
    assert commands(graph) == ["step file"]


def test_step_beats_rule_beats_file_unless_the_step_has_no_bindings(load):
    graph = load(
        "description = file\nrule r\n  command = $description\n  description = rule\n"
        "build a: r\n  description = step\nbuild b: r\n  other = 1\nbuild c: r\n"
    )
    assert commands(graph) == ["step", "rule", "file"]


def test_include_shares_the_scope_and_subninja_makes_a_child(load):
    graph = load(
        "rule r\n  command = $x $y\nx = top\nsubninja child.ninja\ninclude shared.ninja\nbuild a: r\n",
        child="x = child\nbuild b: r\nrule r\n  command = own rule\nbuild c: r\n",
        shared="y = shared\n",
    )
    assert commands(graph) == ["child shared", "own rule", "top shared"]
    assert graph.producer("c").where == "child.ninja:5"


def test_escapes(load):
    graph = load(
        "a.b = dotted\na = A\nrule r\n  command = $$ $:$ ${a.b} $a.b $a$\n    b $$$a #x $$\nbuild o: r\n"
    )
    assert commands(graph) == ["$ : dotted A.b Ab $A #x $"]


def test_a_continuation_joins_within_a_path_and_separates_after_a_space(load):
    (step,) = load(CAT + "# not continued $\nbuild $\n  o$\n  ut $\n  : $\n  cat$\n  a $\n  b $\n\n").steps
    assert (step.outputs, step.inputs, step.where) == (("out",), ("a", "b"), "build.ninja:4")


def test_comments_and_crlf_do_not_end_a_block(load):
    assert commands(load("rule r\r\n# one\r\n  # two\r\n  command = a$\r\n  b\r\nbuild o: r\r\n")) == ["ab"]


def test_paths_are_quoted_in_commands_and_bare_in_file_names(load):
    (step,) = load(
        "rule r\n  command = cc $in @$rspfile\n  depfile = $out.d\n  rspfile = $out.rsp\n"
        "  rspfile_content = $in_newline\n  description = CC $out\nbuild a$ b: r it's x=y é\udcff\n"
    ).steps
    assert step.command == "cc 'it'\\''s' 'x=y' 'é\udcff' @'a b'.rsp"
    assert (step.depfile, step.rspfile) == ("a b.d", "a b.rsp")
    assert step.rspfile_content == "'it'\\''s'\n'x=y'\n'é\udcff'"


def test_the_response_file_is_the_one_that_ninja_writes(load, ninja, tmp_path):
    (step,) = load(
        "rule r\n  command = cp $rspfile $out\n  rspfile = $out.rsp\n  rspfile_content = $in_newline $x\n"
        "build a$ b c: phony\nbuild o$ 1: r a$ b c\n  x = $$y\n"
    ).steps[1:]
    assert ninja("-d", "keeprsp").returncode == 0
    assert (tmp_path / step.rspfile).read_text() == step.rspfile_content


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("./a//b/./c/", "a/b/c"),
        ("a/../../b", "../b"),
        ("a/..", "."),
        ("//a/b/../c", "/a/c"),
        ("/../a", "/../a"),
        ("a/.../..b", "a/.../..b"),
        ("a\\..\\b", "a\\..\\b"),
    ],
)
def test_paths_are_canonical_by_text_alone(load, path, expected):
    assert load(CAT + f"build o: cat {path}\n").steps[0].inputs == (expected,) == (canonical(path),)


def test_both_names_of_a_cmake_custom_output_have_one_producer(load):
    graph = load(CAT + "dir = /b/\nbuild g.h | ${dir}g.h: cat\nbuild o: cat ./g.h /b/g.h || g.h\n")
    assert graph.producer("g.h") is graph.producer("/b/g.h") is graph.steps[0]
    assert graph.needs(graph.steps[1]) == (0,)
    assert graph.producer("source.c") is None


def test_defaults_are_the_named_paths_or_else_the_roots(load):
    steps = CAT + "build a a2: cat\nbuild b: cat a\nbuild c: cat\n"
    assert load(steps).defaults == ("a2", "b", "c")
    assert load(steps + "default ./c\ndefault a\n").defaults == ("c", "a")


def test_pools_and_dyndep(load):
    graph = load(
        "n = 3\npool link\n  depth = $n\nrule r\n  command = r\n  pool = link\n"
        "build a: r || dd\n  dyndep = ./dd\nbuild b: r\n  pool = console\nbuild c: r\n  pool =\n"
    )
    assert graph.pools == {"console": 1, "link": 3}
    assert [(step.pool, step.dyndep) for step in graph.steps] == [("link", "dd"), ("console", ""), ("", "")]


def test_a_phony_step_that_needs_itself_is_forgiven(load):
    graph = load(CAT + "build x: cat\nbuild all: phony all x\ndefault all\n")
    assert graph.producer("all").inputs == ("x",)


def test_the_closure_holds_what_ninja_would_run_validations_included(read, ninja):
    graph = read(
        "rule r\n  command = $out\nbuild a: r |@ check\nbuild tool: r\nbuild check: r a tool |@ more\n"
        "build more: r\nbuild b: r || a\nbuild unrelated: r\n"
    )
    order = names(graph.closure(["./b"]))
    assert order == ["a", "b", "tool", "check", "more"]
    assert sorted(order) == sorted(line.split()[-1] for line in ninja("-n", "b").stdout.decode().splitlines())


def test_an_unknown_target_names_the_nearest(load):
    graph = load(CAT + "build lib/libgtest.a: cat x.c\nbuild lib/libgmock.a: cat\nbuild all: phony\n")
    assert graph.closure(["x.c"]) == []
    for typo, nearest in [("libgtest.a", "lib/libgtest.a"), ("al", "all")]:
        with pytest.raises(UsageError, match=f"unknown target '{typo}'\nDid you mean '{nearest}'"):
            graph.closure([typo])


def test_steps_and_pools_cannot_be_changed(load):
    graph = load(CAT + "build a: cat\n")
    with pytest.raises(AttributeError):
        graph.steps[0].outputs = ()
    with pytest.raises(TypeError):
        graph.pools["console"] = 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CAT + "build a: cat\nbuild ./a: cat\n",
            "4:9: 'a' is already an output of the step at build.ninja:3",
        ),
        (CAT + "build a a: cat\n", "3:7: 'a' is already an output"),
        ("build a: $\n   cc b\n", "2:4: unknown rule 'cc'"),
        (CAT + "build a: cat\n  pool = p\n", "3:7: unknown pool 'p'"),
        (CAT + "build a: cat b\nbuild b: cat a\n", "3:1: dependency cycle: a -> b -> a"),
        (CAT + "build a: cat b\nbuild x b: cat c\nbuild c: cat || b\n", "4:1: dependency cycle: b -> c -> b"),
        ("rule r\n  command = $depfile\n  depfile = $command\nbuild a: r\n", "command -> depfile -> command"),
        (CAT + CAT, "3:6: duplicate rule 'cat'"),
        ("rule phony\n  command = x\n", "duplicate rule 'phony'"),
        ("rule r\n  description = x\n", "rule 'r' has no command"),
        ("rule r x\n", "1:8: expected the end of the line"),
        ("rule\n", "expected a rule name"),
        (CAT + "  flags = x\n", "3:3: unexpected variable 'flags'"),
        (CAT + "  rspfile = x\n", "both rspfile and rspfile_content"),
        ("rule r\n\tcommand = x\n", "2:1: tabs are not allowed"),
        ("pool console\n  depth = 2\n", "duplicate pool"),
        ("pool p\n", "has no depth"),
        ("pool p\n  depth = -1\n", "2:11: invalid pool depth"),
        ("pool p\n  size = 1\n", "unexpected variable 'size'"),
        ("x = a$!\n", "1:6: bad $-escape"),
        ("x = ${a\n", "1:5: bad $-escape"),
        ("x 3\n", "1:3: expected '='"),
        ("x = 1", "1:6: unexpected end of file"),
        ("x = 1$\n", "unexpected end of file"),
        ("x = a\rb\n", "1:6: unexpected control character"),
        ("x = a\0b\n", "1:6: unexpected control character"),
        ("x = 1\n  y = 2\n", "2:1: unexpected indent"),
        (CAT + "build a: cat\n\n  y = 2\n", "5:1: unexpected indent"),
        ("build a\n", "1:8: expected ':'"),
        ("build a:\n", "1:9: expected a rule name"),
        ("build : phony\n", "expected an output"),
        ("build a: phony b: c\n", "1:17: expected the end of the line, got ':'"),
        ("build a: phony || b | c\n", "1:21: expected the end of the line, got '|'"),
        ("build a: phony $nothing\n", "1:16: this path expands to nothing"),
        (CAT + "build a: cat\n  dyndep = dd\n", "'dd' is not an input"),
        ("default a\nbuild a: phony\n", "1:9: unknown target 'a'"),
        ("include gone.ninja\n", "1:9: cannot read 'gone.ninja': No such file"),
        ("ninja_required_version = 2.0\n", "needs ninja 2.0"),
    ],
)
def test_what_ninja_refuses_is_refused_with_its_place(read, ninja, text, message):
    with pytest.raises(ManifestError) as refusal:
        commands(read(text))
    assert str(refusal.value).startswith("build.ninja:")
    assert message in str(refusal.value)
    assert ninja("-n").returncode != 0


def test_an_error_shows_the_line_with_a_caret_and_no_terminal_escapes(read):
    with pytest.raises(ManifestError) as refusal:
        read("build \x1b[2Ja: cc b\n")
    assert refusal.value.cause.split("\n") == [
        "build.ninja:1:14: unknown rule 'cc'",
        "  build \\x1b[2Ja: cc b",
        "                  ^",
    ]
