"""A look into a running sandbox, by the id of its bubblewrap. Each raises OSError if there is none."""

import contextlib
import os
from pathlib import Path

_OWN_FILE_SYSTEMS = ("/", "/tmp", "/var/tmp", "/dev")


def root(bubblewrap: int) -> str:
    children = Path(f"/proc/{bubblewrap}/task/{bubblewrap}/children").read_bytes().split()
    if not children:
        raise ProcessLookupError
    return f"/proc/{int(children[0])}/root"


def processes(bubblewrap: int) -> list[str]:
    """Their folders. The sandbox's own /proc lists just this tree, which saves a search of the machine's."""
    proc = f"{root(bubblewrap)}/proc"
    if os.stat(proc).st_dev == os.stat("/proc").st_dev:  # The sandbox is still being set up.
        return []
    return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]


def programs(bubblewrap: int) -> list[str]:
    """The names of the live processes."""
    names = []
    for folder in processes(bubblewrap):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name, _, rest = Path(folder, "stat").read_bytes().partition(b"(")[2].rpartition(b") ")
            if not rest.startswith(b"Z"):
                names.append(os.fsdecode(name))
    return names


def own_files(bubblewrap: int, apart_from: str) -> int:
    """How many files are in /tmp and the other places that end with the sandbox."""
    top = root(bubblewrap)
    systems = (os.statvfs(top + folder) for folder in _OWN_FILE_SYSTEMS)
    return sum(each.f_files - each.f_ffree for each in systems) - os.path.lexists(top + apart_from)


def own_bytes(bubblewrap: int) -> int:
    """Of the files in those places, which are memory."""
    folders = _OWN_FILE_SYSTEMS if processes(bubblewrap) else ()
    systems = (os.statvfs(root(bubblewrap) + folder) for folder in folders)
    return sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in systems)
