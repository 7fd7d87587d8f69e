"""How much memory a running process tree holds."""

import contextlib
import os
from pathlib import Path

import psutil

_PAGE = os.sysconf("SC_PAGE_SIZE")


def of_tree(pid: int, in_namespace: bool) -> int:
    """Resident bytes that no file backs, in all processes below `pid`. The kernel can drop the rest."""
    total = 0
    with contextlib.suppress(OSError, IndexError, psutil.Error):
        for folder in _in_namespace(pid) if in_namespace else _below(pid):
            with contextlib.suppress(OSError, ValueError), open(f"{folder}/statm", "rb", 0) as file:
                _, resident, shared, *_ = map(int, file.read(200).split())
                total += (resident - shared) * _PAGE
    return total


def _in_namespace(bubblewrap: int) -> list[str]:
    """The sandbox's own /proc lists just this tree, which saves a search of the machine's."""
    first = int(Path(f"/proc/{bubblewrap}/task/{bubblewrap}/children").read_bytes().split()[0])
    proc = f"/proc/{first}/root/proc"
    if os.stat(proc).st_dev == os.stat("/proc").st_dev:  # The sandbox is still being set up.
        return []
    return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]


def _below(reaper: int) -> list[str]:
    return [f"/proc/{each.pid}" for each in psutil.Process(reaper).children(recursive=True)]
