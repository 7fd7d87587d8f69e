"""Random manifests, sound and damaged, must mean to Orch what they mean to the real ninja."""

import os
import subprocess
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from orchestrator.ninja.errors import ManifestError
from orchestrator.ninja.parser import parse

QUICK = settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def joined(*pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


ESCAPES = ("$$", "$ ", "$:", "$\n", "$\n  ", "$a", "${a}", "$b", "${a.b}", "$a.b")
VALUES = joined(*ESCAPES, "x", "-", " ", "'", '"', "#", ":", "|", "=", "\\", "é", "\t", "/", most=5)
RULE_VALUES = joined(*ESCAPES, " ", "x", "$in", "$out", "${in_newline}", most=5)
DECORATIONS = joined(*ESCAPES, "x", "'", "#", "@", "é", "\t", "\xa0", "/y", "//y", "/./y", "/y/../z", most=3)
PREFIXES = st.sampled_from(["", "", "./", "../", "/", "d/../", "d//"])
GAPS = st.sampled_from([" ", " ", "  ", " $\n", " $\n    "])
NAMES = st.sampled_from(["a", "b", "a.b", "description", "in", "rspfile"])
FILLER = st.sampled_from(["", "", "", "# note $\n", "  # note\n"])


@st.composite
def projects(draw):
    """Three files. Each output has its own number and needs only earlier ones, so most are sound."""
    outputs = []

    def new_output():
        outputs.append(f"{draw(PREFIXES)}o{len(outputs)}_{draw(DECORATIONS)}.o")
        return outputs[-1]

    def paths(marker, choices):
        chosen = draw(st.lists(st.sampled_from(choices), max_size=2))
        return marker + "".join(draw(GAPS) + path for path in chosen) if chosen else ""

    def binding(indent):
        return f"{draw(FILLER)}{indent}{draw(NAMES)}{draw(GAPS)}= {draw(VALUES)}\n"

    def rule(name):
        command = f"{name} $in $out ${{description}}${{rspfile}}{draw(RULE_VALUES)}"
        description = f"  description = {draw(RULE_VALUES)}\n" if draw(st.booleans()) else ""
        return f"rule {name}\n{draw(FILLER)}  command = {command}\n{description}"

    def build():
        known = [*outputs, f"{draw(PREFIXES)}s{draw(DECORATIONS)}.c"]
        line = f"build {new_output()}" + draw(st.sampled_from([" ", " | ", "|"])) + new_output()
        line += f":{draw(GAPS)}{draw(st.sampled_from(['r', 'r', 's', 'phony']))}"
        line += paths("", known) + paths(" |", known) + paths("||", known)
        return line + "\n" + "".join(binding("  ") for _ in range(draw(st.integers(0, 2))))

    def body():
        return "".join(
            build() if draw(st.booleans()) else binding("") for _ in range(draw(st.integers(1, 3)))
        )

    main = rule("r") + rule("s") + body()
    files = {"shared": body(), "child": (rule("r") if draw(st.booleans()) else "") + body()}
    main += "include shared\nsubninja child\n" + build() + body()
    return {"build.ninja": main, **files}


def ninja_commands(files):
    """What ninja would run, or None if it refuses the manifest."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_bytes(os.fsencode(text))
        done = subprocess.run(["ninja", "-t", "commands"], cwd=folder, capture_output=True)
    return None if done.returncode else os.fsdecode(done.stdout)


def our_commands(files):
    def read(name):
        if name not in files:
            raise FileNotFoundError(name)
        return files[name]

    try:
        graph = parse("build.ninja", read)
    except ManifestError:
        return None
    return "".join(f"{step.command}\n" for step in graph.closure(graph.defaults) if not step.phony)


@seed(1)
@QUICK
@given(projects(), st.sampled_from(["\n", "\r\n"]))
def test_commands_equal_ninjas(files, newline):
    files = {name: text.replace("\n", newline) for name, text in files.items()}
    expected = ninja_commands(files)
    assert expected is not None
    assert our_commands(files) == expected


@seed(2)
@QUICK
@given(projects(), st.randoms(use_true_random=False))
def test_a_damaged_manifest_is_read_or_refused_as_ninja_does(files, random):
    text = files["build.ninja"]
    place = random.randrange(len(text))
    damage = random.choice(["", " ", "\n", "$", "$\n", ":", "|", "||", "\t", "\r", "=", "{"])
    files = {**files, "build.ninja": text[:place] + damage + text[place + random.randrange(2) :]}
    assert our_commands(files) == ninja_commands(files)
