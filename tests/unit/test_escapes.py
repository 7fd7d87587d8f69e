"""Paths and sizes from the other end of the wire, which a fake stands in for."""

import asyncio
from types import SimpleNamespace

import pytest

from orchestrator.checkout.snapshot import snapshot
from orchestrator.client.fetch import fetch
from orchestrator.coordinator import builds
from orchestrator.errors import ClusterError, UsageError
from orchestrator.executors.remote import receive
from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import MAX_FILE_BYTES, Entry, Kind
from orchestrator.wire import transfer
from orchestrator.wire.messages import Artifact
from orchestrator.workspace.workspace import Workspace


@pytest.fixture
def take(tmp_path):
    workspace = Workspace(tmp_path / "workspace", BlobStore(tmp_path / "blobs"))
    file = Entry(Kind.FILE, workspace.blobs.put(b"x"), 1)
    context, plan = SimpleNamespace(workspace=workspace), SimpleNamespace(name="step", stage="compile")
    return lambda outputs: asyncio.run(
        receive(context, plan, {path: entry or file for path, entry in outputs.items()})
    )


@pytest.mark.parametrize("path", ["build/../../escaped", "/escaped", "home/escaped", "src/.git/escaped"])
def test_a_workers_output_outside_the_tree_is_refused(take, tmp_path, path):
    with pytest.raises(ClusterError, match="outside the workspace"):
        take({path: None})
    assert not list(tmp_path.rglob("escaped"))


def test_a_workers_output_never_passes_through_a_symlink(take, tmp_path):
    take({"build/link": Entry(Kind.SYMLINK, str(tmp_path)), "build/link/file": None})
    assert list(tmp_path.rglob("file")) == [tmp_path / "workspace/root/build/link/file"]


@pytest.mark.parametrize("names", [["../escaped"], ["/escaped"], ["link", "link/escaped"]])
def test_an_artifact_outside_the_output_folder_is_refused(tmp_path, names):
    api = SimpleNamespace(
        artifacts=lambda id: [Artifact(name, "symlink", str(tmp_path), 0, "") for name in names]
    )
    with pytest.raises(ClusterError, match="not a plain path"):
        fetch(api, SimpleNamespace(id="", empty_folders=()), tmp_path / "out", 0, print)
    assert not list(tmp_path.iterdir())


def test_a_file_past_the_limit_is_refused_at_both_ends(tmp_path, monkeypatch):
    (tmp_path / "tree").mkdir()
    with open(tmp_path / "tree/sparse", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UsageError, match="larger than 16 GiB"):
        snapshot(tmp_path / "tree", include=(), exclude=(), skip=(), cache=tmp_path / "cache").digest()
    monkeypatch.setattr(transfer, "MAX_FILE_BYTES", 1000)
    with pytest.raises(UsageError, match="larger than"):
        transfer.Unpacker(tmp_path, print).feed(next(transfer.pack([("digest", tmp_path / "tree/sparse")])))


def test_a_full_queue_refuses_the_next_build():
    full = SimpleNamespace(_active=range(builds.MAX_ACTIVE))
    with pytest.raises(ClusterError, match="1,000 builds are queued"):
        asyncio.run(builds.Builds.submit(full, None))
