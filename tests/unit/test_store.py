import os
import sqlite3
import time
import zlib
from contextlib import closing

import pytest

from orchestrator.errors import ClusterError
from orchestrator.store import actions
from orchestrator.store.blobs import BadBlobError, BlobStore
from orchestrator.store.database import open_database
from orchestrator.store.digests import digest_bytes
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import Entry, Kind
from orchestrator.wire import transfer


def carry(files, store):
    unpacker = transfer.Unpacker(store.incoming, store.keep)
    try:
        for batch in transfer.pack(files):
            assert batch.ByteSize() < 4 << 20
            unpacker.feed(batch)
    finally:
        unpacker.close()


def test_blobs_of_any_size_arrive_whole(tmp_path):
    sender, receiver = BlobStore(tmp_path / "a"), BlobStore(tmp_path / "b")
    sizes = (transfer.BATCH_BYTES, 0, 1, 2 * transfer.BATCH_BYTES + 5)
    contents = {sender.put(data): data for data in map(os.urandom, sizes)}
    carry([(digest, sender.path(digest)) for digest in contents], receiver)
    assert {digest: receiver.get(digest) for digest in contents} == contents


def test_a_blob_that_differs_from_its_digest_is_not_kept(tmp_path):
    store, digest = BlobStore(tmp_path), digest_bytes(b"before")
    (tmp_path / "file").write_bytes(b"after")
    with pytest.raises(BadBlobError):
        carry([(digest, tmp_path / "file")], store)
    assert (store.find_missing([digest]), os.listdir(store.incoming)) == ([digest], [])


def test_a_damaged_blob_is_dropped_when_read(tmp_path):
    store = BlobStore(tmp_path)
    digest = store.put(b"sound")
    store.path(digest).write_bytes(b"s0und")
    with pytest.raises(BadBlobError):
        store.get(digest)
    assert store.find_missing([digest]) == [digest]


@pytest.mark.parametrize("has_other_name", [False, True])
def test_a_file_is_moved_into_the_store_unless_another_name_could_edit_it(tmp_path, has_other_name):
    store, file, other = BlobStore(tmp_path / "store"), tmp_path / "file", tmp_path / "other"
    file.write_bytes(b"linked")
    if has_other_name:
        os.link(file, other)
    entry = store.put_file(file, file.stat(), may_take=True)
    other.write_bytes(b"edited")
    assert (store.get(entry.content), file.exists()) == (b"linked", has_other_name)


def test_a_database_is_migrated_forward_and_a_newer_one_is_left_alone(tmp_path):
    path, steps = (
        tmp_path / "db",
        ["CREATE TABLE t (a); INSERT INTO t VALUES (1)", "ALTER TABLE t ADD b DEFAULT 2"],
    )
    open_database(path, steps[:1]).close()
    open_database(path, steps).close()
    with pytest.raises(ClusterError, match="newer Orch"):
        open_database(path, steps[:1])
    assert sqlite3.connect(path).execute("SELECT * FROM t").fetchall() == [(1, 2)]


def test_the_first_action_cache_format_opens_whole(tmp_path):
    with closing(open_database(tmp_path / "db", actions._MIGRATIONS[:1])) as old, old:
        old.execute(
            "INSERT INTO actions VALUES ('key', 'command', 'reads', ?, 'said', 2, 3)",
            ['{"o": ["file", "d", 1]}'],
        )
    cache = actions.ActionCache(tmp_path / "db")
    assert cache.read_sets_of("command") == ["reads"]
    assert cache.get("key") == actions.ActionResult({"o": Entry(Kind.FILE, "d", 1)}, "said", 2)


def test_a_read_set_of_the_second_format_opens_whole(tmp_path):
    with closing(open_database(tmp_path / "db", actions._MIGRATIONS[:2])) as old, old:
        old.execute("INSERT INTO read_sets VALUES ('reads', ?)", [zlib.compress(b'["/b.c", "/a.h"]')])
    cache = actions.ActionCache(tmp_path / "db")
    with cache.reader_of_sets() as read:
        assert list(cache.read_set("reads")) == list(read("reads")) == ["/b.c", "/a.h"]


def test_read_sets_share_their_groups_which_go_with_the_last_of_them(tmp_path):
    cache, headers = actions.ActionCache(tmp_path / "db"), [f"/src/{number}.h" for number in range(2000)]
    one, other = ReadSet.of(["/src/a.c", *headers]), ReadSet.of(["/src/b.c", "/src/b.h", *reversed(headers)])
    assert (
        len(one.groups) > 10,
        len({each.digest for each in other.groups} - {each.digest for each in one.groups}),
    ) == (True, 2)
    for each in (one, other):
        cache.put_read_set(each)
    cache.drop_read_sets([one.digest], time.time() + 1)
    reopened = actions.ActionCache(tmp_path / "db")
    assert (reopened.read_set(one.digest), list(reopened.read_set(other.digest))) == (None, list(other))
    cache.drop_read_sets([other.digest], time.time() + 1)
    assert sqlite3.connect(tmp_path / "db").execute("SELECT * FROM path_groups").fetchall() == []
