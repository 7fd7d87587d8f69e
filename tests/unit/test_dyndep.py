"""Dyndep files, each also given to the real ninja."""

import subprocess

import pytest

from orchestrator.ninja.dyndep import Discovered, parse_dyndep
from orchestrator.ninja.errors import ManifestError

VERSION = "ninja_dyndep_version = 1\n"


@pytest.fixture
def ninja(tmp_path):
    def run(dyndep, *arguments):
        (tmp_path / "build.ninja").write_text("rule r\n  command = r\nbuild out: r || dd\n  dyndep = dd\n")
        (tmp_path / "dd").write_text(dyndep)
        return subprocess.run(["ninja", *arguments], cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_statement_adds_outputs_and_inputs(ninja, tmp_path):
    text = "# modules\nninja_dyndep_version = 1.0\n\n"
    text += "build ./out | a$ b.mod: dyndep | x/../c.mod $\n d$:e$v\n  restat = 0\n"
    assert parse_dyndep("dd", text) == {"out": Discovered(("a b.mod",), ("c.mod", "d:e"))}
    assert "    | c.mod\n    | d:e\n" in ninja(text, "-t", "query", "out").stdout
    (tmp_path / "a b.mod").touch()
    assert "Remove a b.mod" in ninja(text, "-v", "-t", "clean").stdout


def test_a_statement_may_add_nothing(ninja):
    text = VERSION + "build out: dyndep\n"
    assert parse_dyndep("dd", text) == {"out": Discovered((), ())}
    assert ninja(text, "-n").returncode == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "dd:1:1: expected 'ninja_dyndep_version = 1'"),
        ("build out: dyndep\n", "dd:1:1: expected 'ninja_dyndep_version = 1'"),
        ("ninja_dyndep_version = 1.1\nbuild out: dyndep\n", "dd:1:24: expected 'ninja_dyndep_version = 1'"),
        (VERSION + "x = 1\nbuild out: dyndep\n", "dd:2:1: expected 'build'"),
        (VERSION + "build out: r\n", "dd:2:12: expected the rule 'dyndep'"),
        (VERSION + "build out more: dyndep\n", "exactly one explicit output"),
        (VERSION + "build out: dyndep dd\n", "only implicit inputs"),
        (VERSION + "build out: dyndep || dd\n", "only implicit inputs"),
        (VERSION + "build out: dyndep | $x\n", "expands to nothing"),
        (VERSION + "build out: dyndep\n  pool = console\n", "dd:3:3: a dyndep statement sets only 'restat'"),
        (VERSION + "build out: dyndep\nbuild ./out: dyndep\n", "dd:3:7: a second statement for 'out'"),
        (VERSION + "build out: dyndep", "unexpected end of file"),
    ],
)
def test_what_ninja_refuses_is_refused_with_its_place(ninja, text, message):
    with pytest.raises(ManifestError) as refusal:
        parse_dyndep("dd", text)
    assert message in str(refusal.value)
    assert ninja(text, "-n").returncode != 0
