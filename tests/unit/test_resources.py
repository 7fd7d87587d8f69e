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
