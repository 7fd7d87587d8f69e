"""The stamps of many files. Also run by path with `python -I -S`, so it imports nothing of Orch's."""

import marshal
import os
import sys
from functools import partial
from operator import attrgetter

VERSION = 2  # Of marshal. Later ones share objects, so equal stamps could differ in their bytes.
stamp_of = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


def take(root: str, names: bytes, settled: int) -> bytes:
    """Each name ends in a NUL. Gives a byte, true if none has changed since `settled`, and their list.

    It is empty if a file cannot be seen.
    """
    folder = os.open(root, os.O_PATH)
    try:
        stamps = list(map(stamp_of, map(partial(os.lstat, dir_fd=folder), names.split(b"\0")[:-1])))
    except OSError:
        return b""
    finally:
        os.close(folder)
    return bytes([not stamps or max(stamps)[0] < settled]) + marshal.dumps(stamps, VERSION)


if __name__ == "__main__":
    sys.stdout.buffer.write(take(sys.argv[1], sys.stdin.buffer.read(), int(sys.argv[2])))
    sys.stdout.flush()
    os._exit(0)
