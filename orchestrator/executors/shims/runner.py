"""Runs commands side by side in one sandbox, as its input asks, and prints how each has ended.

It runs by path with `python -I -S`, so it imports nothing of Orch's.
"""

import _thread
import json
import os
import signal
import sys
import time
from typing import Any

_NOT_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT)


def run(order: dict[str, Any]) -> None:
    output = (os.POSIX_SPAWN_OPEN, 1, order["output"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    files = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), output, (os.POSIX_SPAWN_DUP2, 1, 2)]
    argv = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', order["folder"], *order["argv"]]
    started, ended, timed_out = time.monotonic(), _thread.allocate_lock(), []
    try:
        pid = os.posix_spawn(
            argv[0], argv, order["variables"], file_actions=files, setpgroup=0, setsigdef=_NOT_IGNORED
        )
    except (OSError, ValueError) as error:
        with open(order["output"], "w", encoding="utf-8") as file:
            print(error, file=file)
        return tell(order["id"], 126, False, 0, 0)

    def watch() -> None:
        if not ended.acquire(timeout=min(order["timeout"], _thread.TIMEOUT_MAX)):
            timed_out.append(True)
            os.killpg(pid, signal.SIGKILL)

    ended.acquire()
    _thread.start_new_thread(watch, ())
    _, status, usage = os.wait4(pid, 0)
    ended.release()
    seconds = time.monotonic() - started
    return tell(
        order["id"], os.waitstatus_to_exitcode(status), bool(timed_out), seconds, usage.ru_maxrss << 10
    )


def tell(*fields: object) -> None:
    os.write(1, json.dumps(fields).encode() + b"\n")


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        _thread.start_new_thread(run, (json.loads(line),))
    os._exit(0)
