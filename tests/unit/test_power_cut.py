"""A workspace that is opened after a reboot. The boot's time and the lost write are injected."""

import asyncio
import os
import time

import psutil

from orchestrator.coordinator.workspaces import Workspaces
from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import Entry, Kind


def test_a_file_that_kept_its_size_and_time_but_lost_its_bytes_is_restored(tmp_path, monkeypatch):
    blobs = BlobStore(tmp_path / "blobs")

    async def opened():
        async with Workspaces(tmp_path / "workspaces", blobs).hold("one") as workspace:
            return workspace

    before = asyncio.run(opened())
    before.write("build/a.o", Entry(Kind.FILE, blobs.put(b"object"), 6), "step")
    file = before.root / "build/a.o"
    file.write_bytes(bytes(6))
    os.utime(file, ns=(0, before.index.mtimes["build/a.o"]))
    before.database.put_fact("saved", time.time_ns() + 30 * 10**9)
    before.database.save(before.index)
    before.database.close()
    monkeypatch.setattr(psutil, "boot_time", lambda: time.time() + 60)
    asyncio.run(opened()).database.close()
    assert file.read_bytes() == b"object"
