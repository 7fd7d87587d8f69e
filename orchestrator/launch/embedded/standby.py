"""The process that becomes the daemon once it gets its order. It ends if its client ends first.

A first submit starts it before its own imports, so that the two load their code side by side.
"""

import importlib
import json
import os
import select
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_LOADED_AHEAD = ("orchestrator.launch.embedded.daemon", "orchestrator.coordinator.server")
_waiting: list[subprocess.Popen[bytes]] = []


def prepare() -> None:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env={**os.environ, "GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "ERROR"},
        cwd="/",
        umask=0o022,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    _waiting.append(process)


def start(log: Path, home: Path, identity: str, programs: Mapping[str, Path]) -> subprocess.Popen[bytes]:
    if not _waiting:
        prepare()
    process = _waiting.pop()
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin as pipe:  # The caller sees that it has ended.
        pipe.write(json.dumps([log, home, identity, programs], default=str).encode())
    return process


def _main() -> None:
    for name in _LOADED_AHEAD:
        if not select.select([sys.stdin], [], [], 0)[0]:
            with suppress(Exception):  # It fails again below, where there is a log.
                importlib.import_module(name)
    if order := sys.stdin.buffer.read():
        log, *arguments = json.loads(order)
        with open(log, "ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        from orchestrator.launch.embedded import daemon

        daemon.main(*arguments)


if __name__ == "__main__":
    _main()
