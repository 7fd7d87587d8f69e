"""The coordinator's end of the preloaded stand-in: one call, and the answers that it can get."""

import asyncio
import contextlib
import os
import socket
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.action.model import Action
from orchestrator.sandbox import overlay
from orchestrator.sandbox.threads import run_process
from orchestrator.sandbox.tracer import LIBRARY
from orchestrator.wire.messages import Environment
from orchestrator.workspace.execution_root import ExecutionRoot

SOCKET = "programs.sock"
CLOCK_SHIFT = 400 * 86400 + 49043  # seconds. Each part of a date differs, and the weekday.
_MAX_CALL_BYTES = 16 << 20
_BUILD = """
for compiler in /usr/bin/cc /usr/bin/gcc /usr/bin/clang "$2"; do
  "$compiler" -shared -fPIC -O1 -s "$1/$4" "$5" -o "$1/$3" &&
    [ -z "$(LD_PRELOAD=$1/$3 /bin/sh -c : 2>&1)" ] && exit
done
exit 1
"""


class Exit(NamedTuple):
    status: int = 0
    output: str = ""
    errors: str = ""


class FileChange(NamedTuple):
    verb: Literal["copy", "link", "mkdir", "remove"]
    path: str
    source: str = ""
    details: str = ""  # of a copy: its mode in octal, and the seconds and nanoseconds of its mtime


@dataclass(frozen=True)
class ProgramCall:
    """With no answer, the program runs unchanged."""

    pid: str  # as the trace has it
    program: str
    folder: str
    argv: Sequence[str]
    variables: Mapping[str, str]
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def read(cls, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> "ProgramCall | None":
        try:
            size = min(int(await reader.readline()), _MAX_CALL_BYTES)
            pid, program, folder, count, *rest = os.fsdecode((await reader.readexactly(size))[:-1]).split(
                "\0"
            )
            argv, pairs = rest[: int(count)], (each.partition("=") for each in rest[int(count) :])
        except (ValueError, OSError, EOFError):
            return None
        variables = {name: value for name, _, value in pairs}
        return (
            cls(pid, os.path.join(folder, program), folder, argv, variables, reader, writer) if argv else None
        )

    @property
    def process(self) -> str:
        """Its folder in this machine's /proc."""
        credentials = self.writer.get_extra_info("socket").getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, 12
        )
        return f"/proc/{struct.unpack('3i', credentials)[0]}"

    def replace_arguments(self, argv: Sequence[str]) -> None:
        self._answer("exec", *argv)

    def finish(self, exit: Exit, changes: Sequence[FileChange] = ()) -> None:
        """The stand-in does that in the program's place."""
        printed = (text.replace("\0", "") for text in exit[1:])
        self._answer("done", str(exit.status), *printed, *chain.from_iterable(changes))

    async def follow(self, is_alone: bool) -> Exit | None:
        """Lets the program run, and keeps its caller waiting until this call is closed.

        If it `is_alone`, the programs that it starts run unchanged.
        """
        self._answer("follow alone" if is_alone else "follow")
        try:
            status, *sizes = map(int, (await self.reader.readline()).split())
            if sum(sizes) > _MAX_CALL_BYTES:
                return None
            return Exit(status, *[os.fsdecode(await self.reader.readexactly(size)) for size in sizes])
        except (ValueError, OSError, EOFError):
            return None

    def run_unchanged(self) -> None:
        """The programs that it starts then run unchanged too."""
        self._answer("run")

    async def ended(self) -> None:
        with contextlib.suppress(OSError):
            await self.reader.read()

    def _answer(self, *words: str) -> None:
        self.writer.write(b"%d\n" % len(words) + b"".join(os.fsencode(word) + b"\0" for word in words))


class StandInLibrary:
    """Compiles the stand-in when a build first needs it, with the system's compiler or else the build's."""

    def __init__(self, shifts_clock: bool = False) -> None:
        self._source = "shifted_clock.c" if shifts_clock else "stand_in.c"
        self._lock = asyncio.Lock()
        self._library = b""
        self._tried: set[str] = set()

    async def for_build(self, root: ExecutionRoot) -> bytes:
        """Empty if no compiler can make it."""
        own = root.environment.variables.get("CC", "cc")
        async with self._lock:
            if not self._library and own not in self._tried:
                self._library = await _compile(root, own, self._source)
                self._tried.add(own)
        return self._library


async def _compile(root: ExecutionRoot, compiler: str, source: str) -> bytes:
    with overlay.temporary(root.workspace.scratch) as layer:
        for file in Path(__file__).parent.glob("*.c"):
            (layer / "scratch" / file.name).write_bytes(file.read_bytes())
        path = f"{os.defpath}:{root.environment.variables.get('PATH', '')}"
        environment = Environment(
            {"PATH": path}, root.environment.mounts, toolchain=root.environment.toolchain
        )
        arguments = (root.sandbox.scratch_of(layer), compiler, LIBRARY, source, f"-DSHIFT={CLOCK_SHIFT}")
        argv = ("/bin/sh", "-c", _BUILD, "sh", *arguments)
        finished = await run_process(
            root.launch_action(Action(argv=argv, folder="/", environment=environment), layer), 60
        )
        return b"" if finished.status else (layer / "scratch" / LIBRARY).read_bytes()
