"""A workspace's names follow each upload, since they decide whether configure runs again."""

import pytest

from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import FOLDER, Entry, Kind, Tree
from orchestrator.workspace.workspace import Workspace


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"a": (Kind.FILE, "new")}, True),
        ({"a": (Kind.EXECUTABLE, "old")}, False),
        ({"a": (Kind.FOLDER, "")}, False),
        ({"a": None}, False),
        ({"b": (Kind.FILE, "old")}, False),
        ({"a": None, "b": (Kind.FILE, "old")}, False),
        ({"link": (Kind.SYMLINK, "b")}, False),
    ],
)
def test_only_an_edit_of_content_keeps_the_names(tmp_path, change, is_same):
    blobs = BlobStore(tmp_path / "blobs")

    def entry(kind, text):
        others = {Kind.FOLDER: FOLDER, Kind.SYMLINK: Entry(kind, text)}
        return others.get(kind) or Entry(kind, blobs.put(text.encode()), len(text))

    def names(workspace, rows):
        workspace.apply_upload(repr(rows), Tree({path: entry(*row) for path, row in rows.items() if row}))
        return workspace.names()

    kept, fresh = (Workspace(tmp_path / name, blobs) for name in ("kept", "fresh"))
    first = {"a": (Kind.FILE, "old"), "link": (Kind.SYMLINK, "a")}
    before, after = names(kept, first), names(kept, first | change)
    assert (after, after == before) == (names(fresh, first | change), is_same)
