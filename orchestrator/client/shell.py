"""Connects this process's standard streams to a shell in a build's workspace."""

import contextlib
import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.client.api import Api
from orchestrator.config.load import load
from orchestrator.errors import ClusterError, UsageError
from orchestrator.wire.messages import Build
from orchestrator.wire.v1 import orch_pb2 as proto

_CHUNK = 1 << 16
_LOOK_SECONDS = 0.2  # for a new size of the window, and for the shell's end


def attach(api: Api, build: Build, command: str, tell: Callable[[str], None]) -> int:
    on_terminal, ended = os.isatty(0) and os.isatty(1), threading.Event()
    variables = _variables(build) | {"TERM": os.environ.get("TERM", "dumb")}
    first = proto.ShellInput(id=build.id, command=command, variables=variables, **_size(on_terminal))
    with contextlib.ExitStack() as stack:
        stack.callback(ended.set)
        if on_terminal:
            if not command:
                tell(
                    f"This is the workspace of build {build.id}. What you write here is discarded at `exit`."
                )
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
        for output in api.shell(_inputs(first, on_terminal, ended)):
            newline = "\r\n" if on_terminal else "\n"
            note = (output.note + newline).encode() if output.note else b""
            for stream, data in ((sys.stdout.buffer, output.data), (sys.stderr.buffer, note + output.errors)):
                stream.write(data)
                stream.flush()
            if output.HasField("status"):
                return output.status
    raise ClusterError("the coordinator ended the shell", "Open it again.")


def _variables(build: Build) -> dict[str, str]:
    """The coordinator keeps few values, so the config is asked again if its checkout is here."""
    with contextlib.suppress(UsageError):
        return load(Path(build.checkout), build.config, environ=os.environ, remote=True).env
    return {}


def _size(on_terminal: bool) -> dict[str, Any]:
    if not on_terminal:
        return {}
    columns, rows = os.get_terminal_size(1)
    return {"rows": rows or 24, "columns": columns or 80}


def _inputs(first: proto.ShellInput, on_terminal: bool, ended: threading.Event) -> Iterator[proto.ShellInput]:
    size = _size(on_terminal)
    yield first
    with contextlib.suppress(OSError):
        while not ended.is_set():
            if size != (size := _size(on_terminal)):
                yield proto.ShellInput(**size)
            if select.select([0], [], [], _LOOK_SECONDS)[0]:
                if not (data := os.read(0, _CHUNK)):
                    return
                yield proto.ShellInput(data=data)
