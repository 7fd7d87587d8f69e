"""Manifests that are huge or never end. Ninja is no oracle here: it runs out of stack or memory."""

import pytest

from orchestrator.ninja.errors import ManifestError
from orchestrator.ninja.parser import MAX_NESTING, parse


def parse_text(text):
    return parse("build.ninja", lambda _: text)


def chain(length):
    return "".join(f"build n{i + 1}: phony n{i}\n" for i in range(length))


def test_a_chain_may_be_100_000_deep():
    graph = parse_text(chain(100_000))
    assert [step.index for step in graph.closure(graph.defaults)] == list(range(100_000))


def test_a_long_cycle_gets_a_short_message():
    graph = parse_text(chain(5_000) + "build n0: phony n5000\n")
    with pytest.raises(ManifestError, match=r"n0 -> n5000 -> .* \(4981 more\) -> n0") as refusal:
        graph.closure(["n0"])
    assert len(str(refusal.value)) < 500


def test_a_missing_manifest_is_an_error(tmp_path):
    with pytest.raises(ManifestError, match="cannot read 'gone': No such file"):
        parse("gone", lambda name: (tmp_path / name).read_text())


def test_an_include_loop_is_named():
    with pytest.raises(ManifestError, match="b:1:10: include loop: a -> b -> a"):
        parse("a", {"a": "include b\n", "b": "subninja ./a\n"}.__getitem__)


def test_files_nest_up_to_the_limit():
    def nested(depth):
        return lambda name: f"subninja {int(name) + 1}\n" if int(name) < depth else "build a: phony\n"

    assert parse("1", nested(MAX_NESTING)).defaults == ("a",)
    with pytest.raises(ManifestError, match="nested more than 64 deep"):
        parse("1", nested(MAX_NESTING + 1))


def test_includes_that_double_at_each_level_are_refused():
    with pytest.raises(ManifestError, match="included repeatedly"):
        parse("0", lambda name: f"include {int(name) + 1}\n" * 2 if int(name) < 50 else "")


def test_a_variable_that_keeps_doubling_is_refused():
    with pytest.raises(ManifestError, match=r"build\.ninja:27:5: a value expands to more than 32 MiB"):
        parse_text("x = x\n" + "x = $x$x\n" * 60)


def test_many_large_values_are_refused():
    with pytest.raises(ManifestError, match="256 MiB plus 200 times"):
        parse_text("x = x\n" + "x = $x$x\n" * 20 + "y = .$x\n" * 1000)


def test_rule_variables_that_multiply_are_expanded_once_each():
    names = ["command", "description", "depfile", "deps", "restat", "generator", "leaf"]
    rule = "rule r\n" + "".join(
        f"  {name} = {f'${names[i + 1]}' * 100}\n" for i, name in enumerate(names[:-1])
    )
    assert parse_text(rule + "build a: r\n").steps[0].command == ""
    with pytest.raises(ManifestError, match="more than 32 MiB"):
        parse_text(rule + "build a: r\n  leaf = x\n")


def test_an_error_in_a_long_line_shows_only_its_surroundings():
    with pytest.raises(ManifestError, match="1:1000005: bad") as refusal:
        parse_text("x = " + "a" * 10**6 + "$!" + "b" * 10**6 + "\n")
    assert len(str(refusal.value)) < 300
