"""A mirror, fed by a fake coordinator."""

import os
from dataclasses import replace

import pytest

from orchestrator.executors.shipping import with_news
from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import FOLDER, Entry, Kind
from orchestrator.wire.jobs import FileState, Job, JournalPosition
from orchestrator.wire.messages import Environment
from orchestrator.workspace.index import Index
from orchestrator.workspace.supply import Supply
from workers.mirror import Mirror


class FakeJournal:
    def __init__(self, folder):
        self.blobs, self.changes = BlobStore(folder / "blobs"), [FileState("src", "folder")]
        self.mirror = Mirror("w", folder / "mirror", self.blobs, self.follow, lambda digests: None)

    def position(self):
        return JournalPosition("w", "epoch", len(self.changes))

    def follow(self, at):
        return self.position(), self.changes[at.position :]

    def write(self, path, text):
        self.changes.append(FileState(path, "file", self.blobs.put(text.encode()), len(text), 5))

    def view(self):
        return self.mirror.view(self.position())


def test_a_jobs_files_never_change_while_it_runs(tmp_path):
    journal = FakeJournal(tmp_path)
    journal.write("src/a.h", "old")
    journal.write("src/gone.h", "")
    with journal.view() as first:
        journal.write("src/a.h", "new")
        journal.write("src/added.h", "")
        journal.changes.append(FileState("src/gone.h"))
        with journal.view() as second:
            seen = [
                {path.name: path.read_text() for path in view.folder.glob("src/*")}
                for view in (first, second)
            ]
    assert seen == [{"a.h": "old", "gone.h": ""}, {"a.h": "new", "added.h": ""}]


def test_equal_files_keep_their_own_inodes_and_the_workspaces_mtime(tmp_path):
    journal = FakeJournal(tmp_path)
    journal.write("src/a.h", "same")
    journal.write("src/b.h", "same")
    with journal.view() as view:
        a, b = ((view.folder / "src" / name).stat() for name in ("a.h", "b.h"))
    assert a.st_ino != b.st_ino
    assert a.st_mtime_ns == b.st_mtime_ns == 5


@pytest.mark.parametrize("path", ["src/../escaped", "/escaped", "src/link/escaped"])
def test_no_path_leads_out_of_a_mirror(tmp_path, path):
    journal = FakeJournal(tmp_path)
    journal.changes.append(FileState("src/link", "symlink", str(tmp_path)))
    journal.write(path, "")
    with pytest.raises(ValueError, match="is not"), journal.view():
        pass
    assert not list(tmp_path.rglob("escaped"))


def test_a_job_that_goes_again_after_another_has_told_the_news_still_gets_the_new_file(tmp_path):
    blobs, index = BlobStore(tmp_path / "blobs"), Index()
    index.put("src", FOLDER, 0, "")
    for name in ("first", "second"):
        index.put(f"src/{name}", Entry(Kind.FILE, blobs.put(name.encode()), len(name)), 1, "")
    supply = Supply(index, {})

    def position():
        return JournalPosition("workspace", supply.epoch, supply.position)

    def send(job):
        return with_news(replace(job, needs=position()), supply, blobs)

    def names_seen_by(job):
        with mirror.view(job.needs, job.news, job.news_after) as view:
            return sorted(os.listdir(view.folder / "src"))

    mirror = Mirror(
        "workspace",
        tmp_path / "mirror",
        blobs,
        lambda at: (position(), supply.changes_after(at.position)),
        list,
    )
    supply.grant(["src", "src/first"])
    job = send(Job("", position(), "/orch", Environment(), (), "/orch"))
    assert names_seen_by(job) == ["first"]
    supply.grant(["src/second"])
    assert send(job).news
    assert names_seen_by(send(job)) == ["first", "second"]
