"""The copy of a view that a worker with no sandbox keeps at the jobs' own paths."""

import os
import threading

import pytest

from orchestrator.sandbox.sandbox import FOLDERS
from orchestrator.store.folders import cache_folder, walk
from orchestrator.store.tree import FOLDER
from orchestrator.wire.jobs import Job, JournalPosition
from orchestrator.wire.messages import Environment
from tests.support.driver import write_files
from workers.fixed_tree import CannotPlaceError, FixedTree
from workers.tree import Tree


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "root"


def view(folder, files, shipped=None):
    for name in FOLDERS:
        (folder / name).mkdir(parents=True)
    write_files(folder, files)
    return Tree(folder, {path: FOLDER for path, _ in walk(folder) if "/" in path}, shipped or {})


def job(root, **fields):
    return Job("", JournalPosition("", "", 0), str(root), Environment(), (), "", **fields)


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.read_text() for path in folder.rglob("[!.]*") if path.is_file()
    }


def test_a_job_on_another_view_waits_and_then_finds_only_its_own_files(root, tmp_path):
    tree, seen = FixedTree(), []
    first = view(tmp_path / "1", {"src/a.h": "1", "src/gone/b.h": "b"})
    second = view(tmp_path / "2", {"src/a.h": "2"})

    def other():
        with tree.turn(job(root), second):
            seen.append(files_in(root))

    with tree.turn(job(root), first), tree.turn(job(root), first):
        (waiting := threading.Thread(target=other)).start()
        waiting.join(0.2)
        assert files_in(root) == {"src/a.h": "1", "src/gone/b.h": "b"}
    waiting.join()
    assert seen == [{"src/a.h": "2"}]


def test_what_a_wrapper_did_is_undone_and_never_through_a_symlink(root, tmp_path):
    tree, files = FixedTree(), {"src/a.h": "a", "src/d/b.h": "b"}
    own, mine = view(tmp_path / "1", files), write_files(tmp_path / "mine", {"b.h": "mine"})
    with tree.turn(job(root, writes_anywhere=True), own):
        write_files(root, {"src/a.h": "edited", "build/new": ""})
        (root / "src/d").rename(root / "build/d")
        (root / "src/d").symlink_to(mine)
    with tree.turn(job(root), own):
        assert files_in(root) == files
    assert (files_in(mine), files_in(own.folder)) == ({"b.h": "mine"}, files)


def test_a_shipped_folder_is_laid_out_only_in_orchs_own_cache_and_leaves_with_the_worker(root, tmp_path):
    tree, source = FixedTree(), write_files(tmp_path / "source", {"bin/cc": "cc"})
    pinned, elsewhere = cache_folder() / "pinned/toolchain", tmp_path / "sdk"

    def turn(path, name):
        return tree.turn(job(root, folders={str(path): ""}), view(tmp_path / name, {}, {str(path): source}))

    with turn(pinned, "1"):
        assert files_in(pinned) == {"bin/cc": "cc"}
    with pytest.raises(CannotPlaceError, match="it has no"), turn(elsewhere, "2"):
        pass
    write_files(elsewhere, {"bin/cc": "mine"})
    with pytest.raises(CannotPlaceError, match="differs"), turn(elsewhere, "3"):
        pass
    tree.close()
    assert (os.listdir(cache_folder()), os.listdir(root)) == ([], [".holder"])
    assert files_in(elsewhere) == {"bin/cc": "mine"}
