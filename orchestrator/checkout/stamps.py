"""One digest of many files' stamps. Also run by path with `python -I -S`, so it imports nothing of Orch's."""

import hashlib
import marshal
import os
import sys
from functools import partial
from operator import attrgetter

_STAMP = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


def digest(root: str, names: bytes, settled: int) -> str:
    """Each name ends in a NUL. Empty if a file cannot be seen, or has changed since the time `settled`."""
    folder = os.open(root, os.O_PATH)
    try:
        stamps = list(map(_STAMP, map(partial(os.lstat, dir_fd=folder), names.split(b"\0")[:-1])))
    except OSError:
        return ""
    finally:
        os.close(folder)
    if stamps and max(stamps)[0] >= settled:
        return ""
    return hashlib.sha256(marshal.dumps((names, stamps), 2)).hexdigest()  # Later versions share objects.


if __name__ == "__main__":
    print(digest(sys.argv[1], sys.stdin.buffer.read(), int(sys.argv[2])), end="", flush=True)
    os._exit(0)
