"""What a trace shows, with the real strace."""

import os
import subprocess
import sys

import pytest

from orchestrator.action import reads
from orchestrator.host import programs
from orchestrator.sandbox import tracer
from orchestrator.sandbox.files import Files


@pytest.fixture
def trace(tmp_path):
    strace = tracer.Tracer(str(programs.find({"strace": ""}, os.environ["PATH"])["strace"]))
    for name in ("a", "sub/a", "sub/deep/a"):
        (tmp_path / "top" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "top" / name).write_text("")

    def run(*argv):
        subprocess.run(strace.command(argv, str(tmp_path)), cwd=tmp_path / "top", capture_output=True)
        return tracer.read(tmp_path, f"{tmp_path}/top", reads.classifier())

    return run


def below(tmp_path, trace):
    found = reads.of_trace(trace, Files("/orch", tmp_path, None, {}))
    return {read.replace(f"{tmp_path}/top/", "") for read in found if f"{tmp_path}/top/" in read}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("open('a')", {"content:a"}),
        ("os.access('none', 0); os.path.exists('sub/none')", {"kind:none", "kind:sub/none"}),
        ("os.stat('a'); os.lstat('./sub//a')", {"size:a", "size:sub/a"}),
        (
            "os.access('no/../sub/deep/../../a', 0)",
            {"kind:no/../sub/deep/../../a", "kind:no", "kind:no/../sub/deep"},
        ),
        ("os.mkdir('own'); os.access('own/../a', 0)", {"kind:own/../a"}),
        ("os.listdir('sub')", {"size:sub", "names:sub"}),
        ("os.stat('a', dir_fd=os.open('sub', os.O_PATH))", {"size:sub", "size:sub/a"}),
        ("os.fchdir(os.open('sub', os.O_PATH)); os.access('a', 0)", {"size:sub", "kind:sub/a"}),
        (
            "t = Thread(target=os.chdir, args=['sub']); t.start(); t.join(); os.access('a', 0)",
            {"kind:sub", "kind:sub/a"},
        ),
        ("os.fork() or os._exit(os.chdir('sub') or 0); os.wait(); os.access('a', 0)", {"kind:sub", "kind:a"}),
        ("open('new', 'w').close(); open('new'); os.rename('new', 'newer'); os.stat('newer')", set()),
        ("os.link('a', 'b'); os.rename('sub', 'other')", {"tree:a", "tree:sub"}),
        ("os.open('a', os.O_WRONLY | os.O_APPEND)", {"append:a"}),
        ("os.symlink('sub/a', 'way'); open('way'); os.unlink('way')", {"content:sub/a"}),
    ],
)
def test_each_call_gives_the_fact_that_it_learned(trace, tmp_path, code, expected):
    traced = trace(sys.executable, "-I", "-S", "-c", f"import os; from threading import Thread; {code}")
    assert below(tmp_path, traced) == expected


@pytest.mark.parametrize(
    "name", ['q"uote', "a>b<c", "é", "back\\slash", "new\nline", '") = -1 ENOENT (x)', "\udcff"]
)
def test_any_name_survives(trace, tmp_path, name):
    (tmp_path / "top" / name).mkdir()
    (tmp_path / "top" / name / name).touch()
    found = below(tmp_path, trace("sh", "-c", 'cd "./$0" && cat "./$0"', name))
    assert f"content:{name}/{name}" in found


def test_a_scripts_interpreter_counts_though_no_call_names_it(trace, tmp_path):
    (tmp_path / "top/shell").symlink_to("/bin/sh")
    (tmp_path / "top/script").write_text(f"#!{tmp_path}/top/shell\n")
    (tmp_path / "top/script").chmod(0o755)
    assert below(tmp_path, trace("./script")) >= {"content:script", "content:shell"}


def test_a_killed_child_shows(trace):
    assert [trace("sh", "-c", f"sh -c 'kill -{name} $$'; true").was_killed for name in ("KILL", "TERM")] == [
        True,
        False,
    ]


def test_no_call_is_lost_while_other_processes_exit(trace, tmp_path):
    script = "for j in 1 2 3; do for i in $(seq 100); do true | cat none-$j-$i; done & done; wait"
    found = trace("bash", "-c", script)
    expected = {f"kind:none-{job}-{number}" for job in (1, 2, 3) for number in range(1, 101)}
    assert (expected - below(tmp_path, found), found.is_partial) == (set(), False)


@pytest.mark.parametrize(
    ("lines", "is_partial"),
    [
        ('1 access("/a",  <unfinished ...>\nR_OK)   = 0\n', False),
        ('1 ???( <unfinished ...>\n1 access("/a", R_OK) = 0\n', False),
        ('1 ???( <unfinished ...>\n) = ?\n1 access("/a", R_OK) = 0\n', False),
        ('1 access("/a", R_OK) = 0\n1 what(\n', True),
    ],
)
def test_a_line_that_is_cut_is_joined_and_one_that_makes_no_sense_is_not_passed_over(
    tmp_path, lines, is_partial
):
    (tmp_path / tracer.FILE).write_text(f'1 execve("/bin/sh", ["sh"], 0x1) = 0\n{lines}')
    found = tracer.read(tmp_path, "/", reads.classifier())
    assert (found.by_class[None].found, found.is_partial) == ({"/a"}, is_partial)
