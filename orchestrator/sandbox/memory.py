"""How much memory a running process tree holds."""

import contextlib
import os

import psutil

from orchestrator.sandbox import inside

_PAGE = os.sysconf("SC_PAGE_SIZE")


def of_tree(pid: int, in_namespace: bool) -> int:
    """Resident bytes that no file backs, in all processes below `pid`. The kernel can drop the rest."""
    total = 0
    with contextlib.suppress(OSError, psutil.Error):
        for folder in inside.processes(pid) if in_namespace else _below(pid):
            with contextlib.suppress(OSError, ValueError), open(f"{folder}/statm", "rb", 0) as file:
                _, resident, shared, *_ = map(int, file.read(200).split())
                total += (resident - shared) * _PAGE
    return total


def _below(reaper: int) -> list[str]:
    return [f"/proc/{each.pid}" for each in psutil.Process(reaper).children(recursive=True)]
