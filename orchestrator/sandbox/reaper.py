"""Runs a command and outlives all of its descendants: the stand-in for a PID namespace.

When the command ends, on SIGTERM, or when the parent dies, every process below this one is killed, daemons
included. It may first confine itself, and so the command. Run by path with `python -I -S`, so it imports
nothing of Orch's.
"""

import contextlib
import ctypes
import os
import signal
import stat
import struct
import sys

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_SET_NO_NEW_PRIVILEGES = 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # Landlock's calls, on every architecture
_EXECUTE, _WRITE_FILE, _READ_FILE, _LIST, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_SCOPE_SIGNALS = 2


def landlock_version() -> int:
    """Negative if the kernel lacks it, or a filter forbids it."""
    return int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1))


def _confine(rules: list[str]) -> None:
    """Each rule is a path, after r to read below it or w to do anything. Every folder may be listed."""
    library, version = ctypes.CDLL(None, use_errno=True), landlock_version()

    def call(*arguments: object) -> int:
        if (result := int(library.syscall(*arguments))) < 0:
            raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
        return result

    everything = (_TRUNCATE << 1 if version >= 3 else _TRUNCATE) - 1
    rights = {"l": _LIST, "r": _EXECUTE | _READ_FILE, "w": everything}
    handled = struct.pack("QQQ", everything, 0, _SCOPE_SIGNALS if version >= 6 else 0)
    ruleset = call(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    for rule in ("l/", *rules):
        try:
            file = os.open(rule[1:], os.O_PATH)
        except OSError:
            continue
        allowed = rights[rule[0]]
        if not stat.S_ISDIR(os.fstat(file).st_mode):
            allowed &= _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
        call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, file), 0)
        os.close(file)
    library.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _wait_for(child: int) -> int:
    while signal.sigwait({signal.SIGCHLD, signal.SIGTERM}) != signal.SIGTERM:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return 128 + signal.SIGKILL


def main(parent: int, rules: list[str], argv: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGTERM})
    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGTERM), 0, 0, 0)
    if os.getppid() != parent:
        return 1
    try:
        if rules:
            _confine(rules)
        restored = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawnp(argv[0], argv, os.environ, setsid=True, setsigmask=(), setsigdef=restored)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    status = _wait_for(child)
    # Each death hands its orphans to this process, so repeat until none is left.
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in _children():
                    os.kill(pid, signal.SIGKILL)
                os.wait()
    return status


if __name__ == "__main__":
    end = sys.argv.index("--")
    sys.exit(main(int(sys.argv[1]), sys.argv[2:end], sys.argv[end + 1 :]))
