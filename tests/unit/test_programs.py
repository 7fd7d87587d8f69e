"""Installations here are real. Programs made by `fake_script` and `fake_binary` only print a version."""

import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from orchestrator.errors import ClusterError
from orchestrator.host.programs import find

FIND_NINJA = "from orchestrator.host.programs import find; print(find({'ninja': ''}, '')['ninja'])"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/orch"


@pytest.fixture
def go_offline(monkeypatch):
    """Sends all traffic to a proxy port that refuses it."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def switch():
            for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
                monkeypatch.delenv(name)
            monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{closed.getsockname()[1]}")

        yield switch


def fake_script(program, body):
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f"#!/bin/sh\n{body}\n")
    program.chmod(0o755)
    return program


def fake_binary(program, shell_command):
    program.parent.mkdir(parents=True, exist_ok=True)
    source = f'#include <stdlib.h>\nint main() {{ return system("{shell_command}") != 0; }}'
    subprocess.run(["g++", "-xc++", "-", "-o", program], input=source, text=True, check=True)
    return program


def path_of(*programs):
    return os.pathsep.join(str(program.parent) for program in programs)


def python(code, stderr=subprocess.PIPE):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=stderr, text=True)


def version_of(*command):
    return subprocess.check_output([*command, "--version"], text=True)


@pytest.mark.parametrize(
    ("name", "minimum", "too_old", "new_enough"),
    [
        ("ninja", "", "1.9.0", "1.10.0.git.kitware.jobserver-1"),
        ("cmake", "", "cmake version 3.19.8", "cmake3 version 3.20.0"),
        ("cmake", "3.5", "cmake version 3.19.8", "cmake version 4.0.0-rc1"),
        ("cmake", "3.28.0", "cmake version 3.27.9", "cmake version 3.28"),
        ("redis-server", "", "Redis server v=6.0.16 sha=00000000:0", "Redis server v=6.2.0 sha=00000000:0"),
        ("bwrap", "", "bubblewrap 0.8.0", "bubblewrap 0.11.0"),
        ("git", "", "git version 2.29.2", "git version 2.30.0"),
    ],
)
def test_first_program_that_is_new_enough_wins(tmp_path, name, minimum, too_old, new_enough):
    old = fake_script(tmp_path / "a" / name, f"echo {too_old}")
    new = fake_script(tmp_path / "b" / name, f"echo {new_enough}")
    later = fake_script(tmp_path / "c" / name, "echo 99.0")
    assert find({name: minimum}, path_of(old, new, later)) == {name: new}


def test_sccache_without_redis_does_not_count(tmp_path):
    body = '[ "$1" = --help ] && echo "    Redis:     {}" || echo sccache 0.11.0'
    without = fake_script(tmp_path / "a/sccache", body.format("false"))
    with_redis = fake_script(tmp_path / "b/sccache", body.format("true"))
    assert find({"sccache": ""}, path_of(without, with_redis)) == {"sccache": with_redis}


def test_failing_shim_is_passed_over_whatever_it_prints(tmp_path):
    shim = fake_script(tmp_path / "shims/ninja", "echo exists in version 3.11.7; exit 127")
    real = fake_script(tmp_path / "bin/ninja", "echo 1.11.1")
    assert find({"ninja": ""}, path_of(shim, real)) == {"ninja": real}


@pytest.mark.parametrize("kind", ["script", "link to a dispatcher"])
def test_shim_is_asked_every_time(tmp_path, monkeypatch, kind):
    shim = fake_script(tmp_path / "shims/ninja", "echo $SELECTED")
    if kind != "script":
        shim.unlink()
        shim.symlink_to(fake_binary(tmp_path / "dispatcher", "echo $SELECTED"))
    other = fake_script(tmp_path / "bin/ninja", "echo 1.11.1")
    for selected, expected in [("1.12.0", shim), ("1.8.2", other)]:
        monkeypatch.setenv("SELECTED", selected)
        assert find({"ninja": ""}, path_of(shim, other)) == {"ninja": expected}


def test_binary_is_asked_once_until_it_changes(tmp_path):
    calls = tmp_path / "calls"
    ninja = fake_binary(tmp_path / "a/ninja", f"echo >> {calls}; echo 1.12.0")
    other = fake_script(tmp_path / "b/ninja", "echo 1.11.1")
    for _ in range(3):
        assert find({"ninja": ""}, path_of(ninja, other)) == {"ninja": ninja}
    assert calls.read_text() == "\n"

    before = ninja.stat()
    ninja.write_bytes(ninja.read_bytes().replace(b"echo 1.12.0", b"echo 1.02.0"))
    os.utime(ninja, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert find({"ninja": ""}, path_of(ninja, other)) == {"ninja": other}


def test_damaged_or_unwritable_cache_does_not_hide_a_program_on_path(tmp_path, cache):
    ninja = fake_binary(tmp_path / "bin/ninja", "echo 1.12.0")
    find({"ninja": ""}, path_of(ninja))
    (note,) = (cache / "versions").iterdir()
    note.write_bytes(b"[\xff")
    assert find({"ninja": ""}, path_of(ninja)) == {"ninja": ninja}
    shutil.rmtree(cache)
    cache.touch()
    assert find({"ninja": ""}, path_of(ninja)) == {"ninja": ninja}


def test_relative_path_entry_and_link_lead_to_the_real_file(tmp_path, monkeypatch):
    real = fake_script(tmp_path / "prefix/bin/ninja", "echo 1.12.0")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/ninja").symlink_to(real)
    monkeypatch.chdir(tmp_path)
    assert find({"ninja": ""}, "links") == {"ninja": real}


def test_installed_cmake_4_serves_only_projects_that_need_it(cache, go_offline):
    go_offline()
    four = fake_script(cache / "programs/cmake-a/bin/cmake", "echo cmake version 4.1.0")
    assert find({"cmake": "4.0"}, "") == {"cmake": four}
    with pytest.raises(ClusterError):
        find({"cmake": "3.28"}, "")
    three = fake_script(cache / "programs/cmake-b/bin/cmake", "echo cmake version 3.31.8")
    assert find({"cmake": "3.28"}, "") == {"cmake": three}


def test_missing_programs_are_installed_together_and_run_with_only_their_prefix_mounted(cache, capfd):
    found = find({"bwrap": "", "ninja": ""}, "")
    out, err = capfd.readouterr()
    assert out == ""
    assert err.startswith("Installing bwrap, ninja from conda-forge\n")
    assert "\x1b" not in err and "\r" not in err

    prefix = found["ninja"].parent.parent
    assert prefix.is_relative_to(cache)
    mounts = []
    for folder in ("/usr", "/lib", "/lib64", prefix):
        mounts += ["--ro-bind-try", folder, folder]
    assert version_of(found["bwrap"], *mounts, found["ninja"]).startswith("1.")


def test_racing_processes_install_once_and_later_ones_need_no_network_or_installer(go_offline):
    racers = [python(FIND_NINJA), python(FIND_NINJA)]
    (first, first_log), (second, second_log) = (racer.communicate() for racer in racers)
    assert [racer.returncode for racer in racers] == [0, 0]
    assert first == second
    assert (first_log + second_log).count("Installing ninja") == 1

    go_offline()
    later = python(f"{FIND_NINJA}; import sys; print({{'rattler', 'rich', 'filelock'}} & set(sys.modules))")
    assert later.communicate() == (f"{first}set()\n", "")


def test_killed_installation_leaves_no_program_and_is_redone(cache):
    killed = python(
        "import os; from orchestrator.host import conda\n"
        f"conda._Bar.on_link_complete = lambda *_: os.kill(os.getpid(), 9)\n{FIND_NINJA}"
    )
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    assert not list(cache.glob("programs/ninja*"))
    assert version_of(find({"ninja": ""}, "")["ninja"]).startswith("1.")


def test_terminal_gets_a_progress_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    child = python(FIND_NINJA, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how a terminal says that its other end has closed
        while chunk := os.read(screen, 65536):
            shown += chunk
    os.close(screen)
    assert Path(child.communicate()[0].strip()).is_file()
    assert b"packages" in shown


def test_no_network_names_the_program_and_the_way_out(go_offline):
    go_offline()
    with pytest.raises(ClusterError) as raised:
        find({"bwrap": ""}, "")
    assert raised.value.cause.startswith("cannot install bwrap from conda-forge: ")
    assert "Connection refused" in raised.value.cause
    assert "Install bubblewrap>=0.11 yourself on PATH" in raised.value.remedy
    assert "HTTPS_PROXY" in raised.value.remedy


def test_version_that_conda_forge_lacks_names_that_program_alone():
    with pytest.raises(ClusterError) as raised:
        find({"ninja": "", "cmake": "999"}, "")
    assert raised.value.cause.startswith("cannot install cmake from conda-forge: ")
    assert raised.value.remedy == "Install cmake>=999 yourself on PATH."
