"""The cores, memory, CUDA toolkits and devices that this process may use."""

import math
import os
import re
import resource
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from orchestrator.sandbox.container import Container, cgroups

_OPEN_FILES = 1 << 16


def cores(root: Path = Path("/")) -> int:
    limits = [len(os.sched_getaffinity(0))]
    for folder in cgroups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No limit reads "max", or -1.
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                limits += [math.ceil(quota / period)] if quota > 0 else []
    return min(limits)


def memory(root: Path = Path("/")) -> int:
    limits = (limit for _, limit in Container.find(root).limits)
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def default_slots(memory: int) -> int:
    """One for each core, and at most one for each GiB."""
    return max(1, min(cores(), memory >> 30))


def toolkits() -> tuple[str, ...]:
    programs = {shutil.which("nvcc"), *map(str, Path("/usr/local").glob("cuda*/bin/nvcc"))}
    versions = (re.search(r"release ([\d.]+)", _ask(program, "--version")) for program in programs if program)
    return tuple(sorted({f"nvcc {found[1]}" for found in versions if found}))


def devices() -> list[tuple[str, str]]:
    """The name and architecture of each NVIDIA device that CUDA would show. nvidia-smi lists them all."""
    listed = _ask("nvidia-smi", "--query-gpu=uuid,name,compute_cap", "--format=csv,noheader")
    rows = re.findall(r"(?m)^([^,]+), *(.+), *(\d+)\.(\d)\s*$", listed)
    found = {uuid: (name, major + minor) for uuid, name, major, minor in rows}
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return list(found.values())
    visible = []
    for word in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        named = [uuid for number, uuid in enumerate(found) if word == str(number) or uuid.startswith(word)]
        if word.startswith("MIG-"):  # A slice's id does not name its device, so the first stands for it.
            named = list(found)[:1]
        if not word or len(named) != 1:  # CUDA ignores all from the first bad entry on.
            break
        visible.append(found[named[0]])
    return visible


def hardware() -> str:
    """What a command can learn of this machine from /proc, /sys, /dev and the kernel."""
    kinds = r"(?m)^(?:model name|flags|CPU part|Features)\s*:.*"
    processor = sorted(set(re.findall(kinds, Path("/proc/cpuinfo").read_text())))
    return repr((processor, cores(), memory() >> 30, devices(), os.uname().release))


def _ask(*argv: str) -> str:
    try:
        return subprocess.check_output(argv, stderr=subprocess.DEVNULL, errors="replace", timeout=20)
    except (OSError, subprocess.SubprocessError):
        return ""


def raise_open_files() -> None:
    """Each connection and each job holds some, and the usual limit is 1,024.

    Commands inherit it. Some close every possible descriptor, so it stays well below a billion.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
