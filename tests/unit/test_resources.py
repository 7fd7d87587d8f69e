"""Limits as the two versions of cgroups state them, in a fake /sys and /proc."""

import os

import pytest

from orchestrator.host import resources

V2 = {
    "proc/self/cgroup": "0::/a/b",
    "sys/fs/cgroup/a/cpu.max": "50000 100000",
    "sys/fs/cgroup/a/b/cpu.max": "max 100000",
}
V2 |= {"sys/fs/cgroup/a/b/memory.max": "max", "sys/fs/cgroup/memory.max": "1024"}
V1 = {
    "proc/self/cgroup": "4:memory:/host/path\n2:cpu,cpuacct:/",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1024",
}
V1 |= {f"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_{name}_us": "100000" for name in ("quota", "period")}


@pytest.mark.parametrize("files", [V1, V2])
def test_the_tightest_limit_above_the_process_holds(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (resources.cores(tmp_path), resources.memory(tmp_path)) == (1, 1024)


def test_with_no_limit_the_machine_is_the_limit(tmp_path):
    assert resources.cores(tmp_path) == len(os.sched_getaffinity(0))
    assert resources.default_slots(1 << 20) == 1


@pytest.mark.parametrize(
    ("visible", "architectures"),
    [
        (None, ["80", "90"]),
        ("", []),
        ("-1", []),
        ("1", ["90"]),
        ("1, 0", ["90", "80"]),
        ("0,7,1", ["80"]),
        ("GPU-b", ["90"]),
        ("MIG-1,MIG-2", ["80", "80"]),
    ],
)
def test_only_the_devices_that_cuda_shows_count(tmp_path, monkeypatch, visible, architectures):
    """nvidia-smi is a fake."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU-a1, Old, 8.0'; echo 'GPU-b2, New, 9.0'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [architecture for _, architecture in resources.devices()] == architectures
