"""Runs a command under strace, and reads from the trace which paths it touched, and how."""

import codecs
import logging
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

_log = logging.getLogger(__name__)
FILE = "strace.log"
# Orch preloads this. AddressSanitizer refuses to start unless the first library's name is like its own.
LIBRARY = "orch-before-libasan.so"
_OPTIONS = (
    "-DD",  # The tracer runs beside the command, in a process group of its own, and nothing waits for it.
    *("-f", "--seccomp-bpf", "-y", "--quiet=attach,personality", "--signal=!CHLD,ALRM,VTALRM,PROF,URG"),
    "--status=successful,failed",  # Each call is then printed when it returns.
    "--verbose=execve,execveat,clone3,?openat2,connect",
    # No trace shows a file that is opened through a ring. Programs do without one, as they must under Docker.
    "--inject=io_uring_setup:error=ENOSYS",
)
_TRACED = "--trace=%file,?fork,?vfork,clone,clone3,fchdir,?getdents,getdents64,ptrace,io_uring_setup,connect"
_CUT = " <unfinished ...>\n"
_NEVER_MADE = "???("  # by a thread that was ended as it entered a call
_HARMLESS = re.compile(r"--- |\?\?\?\(|.* = \?")  # a signal, or a call that never returned
_FORK_SECONDS = 2  # that a parent may take to return from a fork, unless it was killed there
_CALL = re.compile(r"(\w+)\((.*)\) += (?:-1 (\w+) [^<>\"]*|(\d+)(?:<([^<>]*)>\S*| \(INJ.*)?)$")
_STRING = r'"([^"\\]*(?:\\.[^"\\]*)*)"'
_PATH = re.compile(rf"(?:(?:AT_FDCWD|-?\d+)(?:<([^>]*)>\S*)?, )?{_STRING}(?:, )?")
_UNREADABLE_PATH = re.compile(r"(?:(?:AT_FDCWD|\d+)(?:<[^>]*>)?, )?0x")
_DESCRIPTOR = re.compile(r"\d+<([^>]*)>")
_OPENS = frozenset(("open", "openat", "openat2", "creat"))
_STATS = frozenset(("stat", "lstat", "newfstatat", "statx", "stat64", "lstat64", "fstatat64"))
_FORKS = frozenset(("fork", "vfork", "clone", "clone3"))
_MOVES = frozenset(("rename", "renameat", "renameat2", "link", "linkat"))
_MAKES = frozenset(("mkdir", "mkdirat", "mknod", "mknodat", "symlink", "symlinkat"))
_REMOVES = frozenset(("unlink", "unlinkat", "rmdir"))
_ALTERS = re.compile("chmod|chown|utime|truncate|setxattr|removexattr")

Classify = Callable[[str, Sequence[str]], Hashable]  # from a program's path and the start of its arguments


@dataclass
class Accesses:
    """Absolute paths, as the programs of one class spelled them. What the command made itself is left out."""

    missed: set[str] = field(default_factory=set)  # It found nothing there.
    found: set[str] = field(default_factory=set)  # It learned no more than the kind, or a link's target.
    sized: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    moved: set[str] = field(default_factory=set)  # renamed or hard-linked, and so taken without a read


@dataclass
class Trace:
    by_class: dict[Hashable, Accesses] = field(default_factory=lambda: defaultdict(Accesses))
    programs: set[str] = field(default_factory=set)
    without_library: Counter[str] = field(default_factory=Counter)  # how often each did not load `LIBRARY`
    written: set[str] = field(default_factory=set)  # made, changed or removed
    created: set[str] = field(default_factory=set)  # of those, the ones that kept nothing of what was there
    appended: set[str] = field(default_factory=set)
    refused_moves: dict[str, str] = field(default_factory=dict)  # between mounts: the sources, by target
    was_killed: bool = False  # One of its processes got SIGKILL.
    uses_ptrace: bool = False  # as gdb and LeakSanitizer do, which cannot while they are traced
    wanted_io_uring: bool = False
    wanted_network: bool = False
    counted_cores: bool = False
    chose_cores: bool = False
    recounted_cores: bool = False  # after that choice, or in a way that the tracer cannot answer for
    is_partial: bool = False  # A process kept its paths from the tracer, or a line makes no sense.


@dataclass(frozen=True)
class Tracer:
    program: str = ""  # strace; empty where it does not work

    @property
    def mounts(self) -> tuple[str, ...]:
        prefix = os.path.dirname(os.path.dirname(self.program))
        return (prefix,) if prefix.strip("/") else ()

    def command(
        self,
        argv: Sequence[str],
        folder: str,
        on_worker: bool = False,
        preload: str = "",
        cores: Collection[int] = (),
    ) -> Sequence[str]:
        """The trace goes to `FILE` in `folder`. On a worker it also shows the use of network and cores.

        `preload` is for the command alone: what starts the sandbox would look for it outside.
        If it asks which cores it has, it is told `cores`.
        """
        options = [*_OPTIONS, f"{_TRACED},socket,sched_getaffinity" if on_worker else _TRACED]
        if cores:
            mask = sum(1 << core for core in cores).to_bytes(max(cores) // 8 + 1, "little")
            options[-1] += ",sched_getaffinity,sched_setaffinity"
            options.append(f"--inject=sched_getaffinity:poke_exit=@arg3={mask.hex()}")
        options += ["-E", f"LD_PRELOAD={preload}"] if preload else []
        return [self.program, *options, "-o", f"{folder}/{FILE}", "--", *argv] if self.program else argv


def read(folder: Path, start: str, classify: Classify) -> Trace | None:
    """Takes the trace out of `folder`. None if there is none. The command started in the folder `start`."""
    return TraceReader(folder, start, classify).finish()


class TraceReader:
    """Reads a trace while its command runs. strace prints each call before the process goes on."""

    def __init__(self, folder: Path, start: str, classify: Classify) -> None:
        self._file = folder / FILE
        self._parser = _Parser(start, classify)
        self._offset = 0
        self._start_of_line = ""
        self._orphans: set[str] = set()

    def changes(self) -> set[str]:
        """The paths that the command has made, changed or removed since the last call."""
        parser = self._parser
        self._read()
        early, deadline = parser.early.keys() - self._orphans, time.monotonic() + _FORK_SECONDS
        while not early.isdisjoint(parser.early) and time.monotonic() < deadline:
            time.sleep(0.001)
            self._read()
        self._orphans |= early & parser.early.keys()
        changed, parser.changed = parser.changed, set()
        if changed is None:
            return parser.trace.written.union(*[each.moved for each in parser.trace.by_class.values()])
        return changed

    @property
    def is_partial(self) -> bool:
        return self._parser.trace.is_partial

    def follow(self, pid: str, folder: str) -> Callable[[], Trace] | None:
        """For a process that waits. The function gives what it and its children have done from now on."""
        return self._parser.follow(pid, folder)

    def is_followed(self, pid: str) -> bool:
        return self._parser.is_followed(pid)

    def so_far(self) -> Trace:
        self._read()
        return self._parser.trace

    def finish(self) -> Trace | None:
        self._read()
        self._file.unlink(missing_ok=True)
        trace = self._parser.finish()
        return trace if trace.programs else None

    def _read(self) -> None:
        with suppress(FileNotFoundError), open(self._file, encoding="latin-1", newline="\n") as lines:
            lines.seek(self._offset)
            for line in lines:
                if not line.endswith("\n"):
                    break
                self._offset += len(line)
                # If another process exits during a call, that call's line is cut in two.
                line, self._start_of_line = self._start_of_line + line, ""
                if line.endswith(_CUT):
                    start = line.removesuffix(_CUT)
                    self._start_of_line = "" if start.endswith(f" {_NEVER_MADE}") else start
                    continue
                pid, _, text = line.partition(" ")
                if pid != ")":  # which ends such a call
                    self._parser.take(pid, text.strip())


@dataclass
class _Process:
    folder: list[str]  # of one item, which its threads share
    accesses: Accesses
    followers: tuple["_Parser", ...] = ()  # They are given its lines too.
    loading: str = ""  # its program, until that has loaded the library
    is_under_ldd: bool = False  # That runs only the loader, and without the library.


class _Parser:
    def __init__(self, start: str, classify: Classify) -> None:
        self._start = start
        self._classify = classify
        self.trace = Trace()
        self._processes: dict[str, _Process] = {}
        self.early: dict[str, list[str]] = {}  # A child may get far before its parent's fork returns.
        self._has_begun = False
        self.changed: set[str] | None = None  # since someone last asked, if anyone has

    def finish(self) -> Trace:
        trace = self.trace
        while self.early:  # Their parents were killed in the fork.
            self._adopt(next(iter(self.early)), self._orphan())
        trace.refused_moves = {
            new: old for new, old in trace.refused_moves.items() if new not in trace.written
        }
        return trace

    def follow(self, pid: str, folder: str) -> Callable[[], Trace] | None:
        if not (process := self._processes.get(pid)):
            return None
        process.followers += (follower := _Parser(folder, self._classify),)
        return follower.finish

    def is_followed(self, pid: str) -> bool:
        return pid not in self._processes or bool(self._processes[pid].followers)

    def take(self, pid: str, text: str) -> None:
        if not self._has_begun:
            self._has_begun, self._processes[pid] = True, self._orphan()
        if not (process := self._processes.get(pid)):
            self.early.setdefault(pid, []).append(text)
            return
        for follower in process.followers:
            follower.take(pid, text)
        if text.startswith(("+++ exited", "+++ killed")):
            del self._processes[pid]
            self.trace.was_killed |= "SIGKILL" in text
        elif text.endswith("AT_EMPTY_PATH) = 0") and text.startswith("newfstatat") and '>, "", ' in text:
            pass  # This is fstat, which is a third of all calls.
        elif call := _CALL.match(text):
            self._call(process, *call.groups(""))
        elif not _HARMLESS.match(text):
            _log.warning("strace printed a line that Orch cannot read: %s", text.partition("(")[0][:40])
            self.trace.is_partial = True

    def _note_change(self, *paths: str) -> None:
        if self.changed is not None:
            self.changed.update(paths)

    def _orphan(self) -> _Process:
        return _Process([self._start], self.trace.by_class[None])

    def _adopt(self, pid: str, process: _Process) -> None:
        self._processes[pid] = process
        for text in self.early.pop(pid, ()):
            self.take(pid, text)

    def _call(
        self, process: _Process, name: str, arguments: str, error: str, value: str, opened: str
    ) -> None:
        if name.startswith("symlink") and (target := _PATH.match(arguments)):
            arguments = arguments[target.end() :]
        if not (named := _PATH.match(arguments)):
            return self._call_without_path(process, name, arguments, error, value)
        path, rest, accesses = _absolute(process, named), arguments[named.end() :], process.accesses
        if name in _MOVES and (second := _PATH.match(rest)):
            self._move(accesses, path, _absolute(process, second), error)
        elif error:
            self._note(accesses.listed if error == "ENOTEMPTY" else accesses.missed, path)
            if error == "ENOENT" and (name in _MAKES or "O_CREAT" in rest):
                self._note(accesses.missed, os.path.dirname(path))
        elif name in _OPENS:
            if process.loading and path.endswith(LIBRARY):
                self.trace.without_library[process.loading] -= 1
                process.loading = ""
            self._open(accesses, path, _text(opened), "O_TRUNC" if name == "creat" else rest)
        elif name in _STATS:
            self._note(accesses.sized, path)
        elif name.startswith("execve"):
            words = [_text(word) for word in re.findall(_STRING, rest)]
            process.accesses = self.trace.by_class[self._classify(path, words)]
            self.trace.programs.add(path)
            if not process.is_under_ldd:
                self.trace.without_library[path] += 1
                process.loading, process.is_under_ldd = path, path.endswith("/ldd")
            self._note(process.accesses.read, path)
        else:
            self._other(process, name, path)
        return None

    def _call_without_path(
        self, process: _Process, name: str, arguments: str, error: str, value: str
    ) -> None:
        trace = self.trace
        if name in _FORKS:
            trace.uses_ptrace |= "CLONE_UNTRACED" in arguments
            if not error:
                folder = process.folder if "CLONE_FS" in arguments else process.folder.copy()
                self._adopt(value, replace(process, folder=folder, loading=""))
        elif name == "ptrace":
            trace.uses_ptrace = True
        elif name == "io_uring_setup":
            trace.wanted_io_uring = True
        elif name in ("socket", "connect"):
            trace.wanted_network |= arguments.startswith("AF_INET") or "{sa_family=AF_INET" in arguments
        elif name == "sched_getaffinity":
            trace.counted_cores, trace.recounted_cores = True, trace.recounted_cores or trace.chose_cores
        elif name == "sched_setaffinity":
            trace.chose_cores = True
        elif error or name == "getcwd":
            trace.is_partial |= error == "ENOENT" and bool(_UNREADABLE_PATH.match(arguments))
        elif name.startswith("getdents") or name == "fchdir":
            if not (descriptor := _DESCRIPTOR.match(arguments)):
                trace.is_partial = True
            elif name == "fchdir":
                process.folder[0] = _text(descriptor[1])
            else:
                self._note(process.accesses.listed, _text(descriptor[1]))
        else:
            trace.is_partial |= bool(_UNREADABLE_PATH.match(arguments))

    def _open(self, accesses: Accesses, path: str, real: str, flags: str) -> None:
        """`real` is where the path led. A symlink on the way may be gone when the command ends."""
        trace, paths = self.trace, (path, real or path)
        trace.recounted_cores |= real.endswith("/status") and real.startswith("/proc/")
        if "O_TMPFILE" in flags:
            return
        if "O_TRUNC" in flags or "O_EXCL" in flags:
            self._note_change(*paths)
            trace.created.update(paths)
            trace.written.update(paths)
        elif "O_WRONLY" in flags and "O_APPEND" in flags:
            self._note_change(*paths)
            trace.appended.update(each for each in paths if each not in trace.created)
            trace.written.update(paths)
        else:
            for each in paths:
                self._note(
                    accesses.sized if "O_PATH" in flags or "O_DIRECTORY" in flags else accesses.read, each
                )
            if "O_RDONLY" not in flags or "O_CREAT" in flags:
                trace.written.update(paths)
                self._note_change(*paths)

    def _move(self, accesses: Accesses, old: str, new: str, error: str) -> None:
        if error:
            self._note(accesses.missed, old)
            self._note(accesses.missed, new)
            self._note(accesses.missed, os.path.dirname(new))
            if error == "EXDEV":
                self.trace.refused_moves[new] = old
        else:
            self._note(accesses.moved, old)
            self.trace.created.add(new)
            self.trace.written.add(new)
            self._note_change(old, new)

    def _other(self, process: _Process, name: str, path: str) -> None:
        if name in _MAKES:
            self.trace.created.add(path)
        self._note(process.accesses.found, path)
        if name == "chdir":
            process.folder[0] = path
        elif name in _MAKES or name in _REMOVES or _ALTERS.search(name):
            self.trace.written.add(path)
            self._note_change(path)

    def _note(self, paths: set[str], path: str) -> None:
        if path not in self.trace.created:
            paths.add(path)


def _absolute(process: _Process, named: re.Match[str]) -> str:
    """A `..` stays, since what comes before it may be a symlink."""
    path = _text(named[2])
    if not path.startswith("/"):
        path = f"{_text(named[1]) if named[1] else process.folder[0]}/{path}"
    if "//" in path or "/./" in path or path.endswith(("/", "/.")):
        return "/" + "/".join(name for name in path.split("/") if name not in ("", "."))
    return path


def _text(escaped: str) -> str:
    if "\\" not in escaped:
        return escaped
    return os.fsdecode(codecs.decode(escaped, "unicode_escape").encode("latin-1"))
