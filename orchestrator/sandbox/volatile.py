"""Mounts an overlay that never waits for the disk.

When the kernel unmounts an ordinary overlay, it first flushes the whole file system below it, whoever wrote
there. The `volatile` option prevents that. Bubblewrap cannot pass it, so util-linux does the mount.
"""

import shutil
from pathlib import Path

from orchestrator.store.folders import remove

# The options name no path of the user's, which could hold a comma. The loader's variables are the build's.
_SCRIPT = """
(unset LD_LIBRARY_PATH LD_PRELOAD; cd "$1" && exec "$0" -cin -t overlay overlay upper \\
  -o volatile,userxattr,lowerdir=/proc/self/fd/3,upperdir=upper,workdir=work 3<"$2") && shift 2 && exec "$@"
"""


def mounting(lower: Path, layer: Path) -> list[str]:
    """The command that follows these words finds the overlay at `layer/upper`, and is root in a namespace."""
    remove(layer / "work" / "work")  # An earlier mount has left a mark there, which forbids another.
    unshare, mount = (shutil.which(name, path="/usr/bin:/bin") or name for name in ("unshare", "mount"))
    return [unshare, "--map-root-user", "--mount", "/bin/sh", "-c", _SCRIPT, mount, str(layer), str(lower)]
