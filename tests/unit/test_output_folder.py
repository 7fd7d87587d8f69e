"""Random histories of an output folder, with a fake coordinator. No foreign or edited file is ever lost."""

import os
import random
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from orchestrator.client.output_folder import Delivery, deliver
from orchestrator.errors import UsageError
from orchestrator.store.digests import digest_bytes
from orchestrator.store.tree import FOLDER, Entry, Kind
from orchestrator.wire.messages import Build
from tests.support.machines import wait_until
from tests.support.project import ROOT

NAMES = ("a", "b", "a/x", "a/y", "a/x/deep", "b/x", "sp ace\n", "\u00fc/-x", "lib/c")
TEXTS = {digest_bytes(text): text for text in (b"one", b"two", b"three", b"")}
ONE, TWO, THREE = (Entry(Kind.FILE, digest) for digest in list(TEXTS)[:3])
BUILD = Build("id", "cpu-linux", "/checkout", "", "succeeded", 1)


def download(digests, folder):
    for digest in digests:
        (folder / digest).write_bytes(TEXTS[digest])


def fetch(out, files, build=BUILD, scope="build", side=None, how=download, **more):
    told = []
    deliver(out, Delivery(build, scope, files, side or {}, how, **more), lambda: "", told.append)
    return told


def state(folder):
    """Each file's bytes, and each symlink's text."""
    paths = (path for path in folder.rglob("*") if path.name not in (".orch-artifacts.json", ".gitignore"))
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def random_files(rng):
    files = {}
    for name in rng.sample(NAMES, rng.randint(0, 4)):
        if not any(f"{name}/".startswith(f"{each}/") or each.startswith(f"{name}/") for each in files):
            kinds = [Entry(rng.choice([Kind.FILE, Kind.EXECUTABLE]), digest) for digest in TEXTS]
            link = Entry(Kind.SYMLINK, rng.choice(["a", "b", "../elsewhere"]))
            files[name] = rng.choice([*kinds, FOLDER, link])
    return files


def act_as_a_user(rng, out, number):
    """Returns the name that it has touched, and whether there is now something of the user's."""
    path = out / (name := rng.choice(NAMES))
    is_folder = path.is_dir() and not path.is_symlink()
    if is_folder or any(each.is_symlink() or each.is_file() for each in path.parents):
        return "", False
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if (choice := rng.random()) < 0.4:
        path.write_text(f"mine {number}")
    elif choice < 0.55:
        path.symlink_to(out.with_name("elsewhere"))
    return name, choice < 0.55


@pytest.mark.parametrize("seed", range(60))
def test_a_fetch_brings_exactly_its_files_or_changes_nothing_and_never_loses_anothers(tmp_path, seed):
    rng, out, users, owners = random.Random(seed), tmp_path / "out", set(), {}
    for folder in (out, tmp_path / "elsewhere"):
        folder.mkdir()
    (tmp_path / "elsewhere/x").write_text("outside")
    for number in range(25):
        if rng.random() < 0.3:
            name, is_mine = act_as_a_user(rng, out, number)
            (users.add if is_mine else users.discard)(name)
            owners.pop(name, None)
            continue
        owner = rng.choice([("/p", "cpu")] * 4 + [("/p", "gpu"), ("/q", "cpu")])
        files, before = random_files(rng), state(out)
        build = replace(BUILD, checkout=owner[0], config=owner[1])
        try:
            fetch(out, files, build, rng.choice(["build", "build", "targets x", "paths"]))
        except UsageError as error:
            assert ("would overwrite" in error.cause, state(out)) == (True, before)
            continue
        after = state(out)
        for name, entry in files.items():
            if entry == FOLDER:
                assert ((out / name).is_dir(), name in after) == (True, False)
            else:
                assert after[name] == TEXTS.get(entry.content, entry.content)
                assert not entry.is_file or Kind.of_file((out / name).stat().st_mode) is entry.kind
        foreign = users | {name for name, each in owners.items() if owner not in each or len(each) > 1}
        assert {name: after.get(name) for name in foreign} == {name: before[name] for name in foreign}
        for name in files.keys() & after.keys():
            owners.setdefault(name, set()).add(owner)
        owners = {name: each for name, each in owners.items() if name in after}
        for name in [name for name, each in owners.items() if len(each) > 1 and name not in files]:
            owners[name] = owners[name] - {owner}
    assert state(tmp_path / "elsewhere") == {"x": b"outside"}


@pytest.mark.parametrize("seed", range(20))
def test_by_itself_one_config_is_never_refused_and_leaves_nothing_old(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(15):
        fetch(tmp_path, files := random_files(rng))
        leaves = {path for path in tmp_path.rglob("*") if path.is_symlink() or not any(path.glob("*"))}
        assert leaves - {tmp_path / ".orch-artifacts.json"} == {tmp_path / name for name in files}


def test_a_fetch_that_stops_between_two_files_leaves_both_replaceable(tmp_path):
    fetch(tmp_path, {"a": ONE, "b": ONE})
    with pytest.raises(UsageError, match="cannot write"):
        fetch(tmp_path, {"a": TWO, "b": THREE}, how=lambda digests, folder: download(digests[:1], folder))
    assert state(tmp_path) == {"a": b"two", "b": b"one"}
    fetch(tmp_path, {"a": THREE, "b": THREE})
    assert state(tmp_path) == {"a": b"three", "b": b"three"}


def test_an_older_build_that_ends_later_gives_way_unless_it_is_asked_for(tmp_path):
    fetch(tmp_path, {"a": TWO}, replace(BUILD, submitted=2))
    with pytest.raises(UsageError, match="a newer build"):
        fetch(tmp_path, {"a": ONE}, submitted_here=1)
    assert state(tmp_path) == {"a": b"two"}
    fetch(tmp_path, {"a": ONE})
    assert state(tmp_path) == {"a": b"one"}


def test_what_stays_is_named(tmp_path):
    fetch(tmp_path, {"a": ONE}, side={"m.json": ONE})
    (tmp_path / "a").write_text("edited")
    (told,) = fetch(tmp_path, {}, side={"m.json": ONE})
    assert "a is no longer built. It stays, since it has changed" in told
    (told,) = fetch(tmp_path, {}, replace(BUILD, config="other"), side={"m.json": TWO})
    assert state(tmp_path) == {"a": b"edited", "m.json": b"one", told.rpartition(" ")[2][:-1]: b"two"}


def test_a_checkout_may_move_with_its_output_folder(tmp_path):
    fetch(tmp_path / "one/dist/x", {"a": ONE}, replace(BUILD, checkout=str(tmp_path / "one")))
    (tmp_path / "one").rename(tmp_path / "two")
    fetch(tmp_path / "two/dist/x", {"a": TWO}, replace(BUILD, checkout=str(tmp_path / "two")))
    assert state(tmp_path / "two/dist/x") == {"a": b"two"}


def test_a_killed_fetch_leaves_no_litter(tmp_path):
    script = """
import os, pathlib, sys
from tests.unit.test_output_folder import ONE, download, fetch
def die(digests, folder):
    download(digests, folder)
    os.kill(os.getpid(), 9)
fetch(pathlib.Path(sys.argv[1]), {"a": ONE}, how=die)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT).returncode == -signal.SIGKILL
    assert wait_until(lambda: not os.listdir(tmp_path), 20)


def test_files_that_were_fetched_by_path_outlast_the_next_build(tmp_path):
    fetch(tmp_path, {"build/log": ONE}, BUILD, "paths")
    fetch(tmp_path, {"a": TWO})
    assert state(tmp_path) == {"build/log": b"one", "a": b"two"}
