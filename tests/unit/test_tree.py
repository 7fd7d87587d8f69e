import json

import pytest

from orchestrator.errors import UsageError
from orchestrator.store import tree as tree_module
from orchestrator.store.digests import digest_bytes
from orchestrator.store.tree import FOLDER, FORMAT, Entry, Kind, Tree, encode_row, join_rows

EMPTY = digest_bytes(b"")
FILE = Entry(Kind.FILE, EMPTY)


def encode(tree):
    return join_rows({path: encode_row(path, entry) for path, entry in tree.entries.items()}, tree.times)


def test_a_tree_survives_encoding():
    entries = {
        "a b": FOLDER,
        'a b/$é#"\n.h': FILE,
        "run": Entry(Kind.EXECUTABLE, EMPTY, 3),
        "link": Entry(Kind.SYMLINK, "a b"),
    }
    tree = Tree(entries, {"run": 1})
    assert Tree.decode(encode(tree)) == tree


def test_the_blob_keeps_its_bytes():
    tree = Tree({"é": FILE, "d": FOLDER}, {"é": 1})
    rows = [["d", "folder", "", 0], ["é", "file", EMPTY, 0]]
    assert encode(tree) == json.dumps({"times": [0, 1], "entries": rows, "format": 1}).encode()


def test_the_order_of_listing_does_not_change_the_blob():
    one, other = (
        Tree({"a": FILE, "b": FILE}, {"a": 1, "b": 2}),
        Tree({"b": FILE, "a": FILE}, {"b": 2, "a": 1}),
    )
    assert encode(one) == encode(other)


@pytest.mark.parametrize(
    "path",
    ["", "/etc", "..", "d/..", "d/.", "d//x", ".git", "d/.git", "a\0", "unlisted/x", "link/x", "\udcff"],
)
def test_no_path_leaves_the_root_or_names_git(path):
    with pytest.raises(UsageError, match="malformed"):
        Tree.decode(encode(Tree({"d": FOLDER, "link": Entry(Kind.SYMLINK, "/tmp"), path: FILE})))


@pytest.mark.parametrize(
    "blob",
    [
        b"",
        b"[]",
        b"[" * 100_000,
        json.dumps({"format": FORMAT + 1, "entries": []}).encode(),
        json.dumps({"format": FORMAT, "entries": [["a", "device", "", 0]]}).encode(),
        encode(Tree({"a": Entry(Kind.FILE, "../blob")})),
    ],
    ids=["empty", "list", "nested", "format", "kind", "digest"],
)
def test_a_malformed_blob_is_a_usage_error(blob):
    with pytest.raises(UsageError, match="malformed"):
        Tree.decode(blob)


@pytest.mark.parametrize("folder", [{}, {"d": Entry(Kind.SYMLINK, "/tmp")}, {"d": FILE}])
def test_an_unchanged_file_cannot_outlive_its_folder(folder):
    before = Tree({"d": FOLDER, "d/x": FILE})
    with pytest.raises(UsageError, match="malformed"):
        Tree.decode(encode(Tree({**folder, "d/x": FILE})), like=before)


def test_a_similar_tree_changes_nothing_in_the_result():
    before = Tree({"d": FOLDER, "d/same": FILE, "d/gone": FILE, "mode": FILE, "text": FILE})
    new = {"mode": Entry(Kind.EXECUTABLE, EMPTY), "text": Entry(Kind.FILE, digest_bytes(b"x"), 1), "z": FILE}
    after = Tree({"d": FOLDER, "d/same": FILE, **new})
    assert Tree.decode(encode(after), like=before) == after
    assert after.new_since(before) == new
    with pytest.raises(UsageError, match="no digest"):
        Tree.decode(encode(Tree({"d": FOLDER, "text": Entry(Kind.FILE, "../blob")})), like=before)


def test_too_many_entries_are_refused(monkeypatch):
    monkeypatch.setattr(tree_module, "MAX_ENTRIES", 1)
    with pytest.raises(UsageError, match="more than 1 entries"):
        Tree.decode(encode(Tree({"a": FILE, "b": FILE})))
