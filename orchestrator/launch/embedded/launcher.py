"""Finds, starts, replaces and stops the embedded cluster, from a client's process."""

import os
import signal
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from orchestrator.errors import ClusterError, UsageError
from orchestrator.host import heartbeat, programs, reserve
from orchestrator.launch.embedded import standby
from orchestrator.launch.embedded.home import Home, Record
from orchestrator.launch.embedded.options import Options

RETIRE = signal.SIGUSR1  # stop once no build is left
_START_SECONDS = 120
_STOP_SECONDS = 60
_HANG_SECONDS = 10
_POLL_SECONDS = 0.02
_LOG_BYTES = 8 << 20


def running(home: Home) -> tuple[Record, int] | None:
    """The cluster that answers, and its daemon's process id."""
    if not (record := home.record()):
        return None
    # The kernel says who listens. A process id kept in a file could by now be a stranger's.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(5)
        probe.connect(record.socket)
        pid, user, _ = struct.unpack("iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return (record, pid) if user == os.geteuid() else None
    return None


def ensure(home: Home, tell: Callable[[str], None], up_to_date: bool) -> Record:
    """With `up_to_date`, a cluster that runs other code or settings is replaced once its builds end."""
    options = Options.from_environment()
    identity = cache(options.identity)

    def will_do(record: Record) -> bool:
        return not up_to_date or (record.identity == identity() and os.path.exists(record.python))

    if (found := running(home)) and will_do(found[0]):
        return found[0]
    from filelock import FileLock  # It takes a while to load.

    home.create()
    with FileLock(home.starting_lock):
        if found := running(home):
            record, pid = found
            if will_do(record):
                return record
            tell("Orch or its settings have changed: restarting the embedded cluster once its builds end.")
            _signal(home, pid, RETIRE)
            _await_end(home, -1)
        _await_end(home, _STOP_SECONDS)
        return _start(home, options, identity())


def stop(home: Home) -> bool:
    """Whether one was running. Returns once all its processes are gone."""
    if found := running(home):
        _signal(home, found[1], signal.SIGTERM)
        _see_to_its_end(home, found[1])
    if home.running_lock.exists():
        _await_end(home, _STOP_SECONDS)
    return bool(found)


def _see_to_its_end(home: Home, pid: int) -> None:
    """A daemon that was stopped is woken, with its children. One that hangs is killed, and they follow."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        daemon, began = psutil.Process(pid), time.monotonic()
        for process in (daemon, *daemon.children(recursive=True)):
            with suppress(psutil.Error):
                process.resume()
        while daemon.is_running() and daemon.status() != psutil.STATUS_ZOMBIE:
            # It takes its heartbeat file away as soon as it starts to stop.
            patience = _HANG_SECONDS if heartbeat.exists(home.cluster) else _STOP_SECONDS
            if time.monotonic() - began > patience:
                daemon.kill()
            time.sleep(_POLL_SECONDS)


def _signal(home: Home, pid: int, number: int) -> None:
    if pid <= 0:
        raise ClusterError(
            f"the embedded cluster of {home.folder} runs in another container",
            "Stop it there, or set another ORCH_HOME.",
        )
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def _await_end(home: Home, seconds: float) -> None:
    from filelock import FileLock, Timeout

    try:
        with FileLock(home.running_lock, timeout=seconds):
            pass
    except Timeout:
        raise ClusterError(
            f"the embedded cluster of {home.folder} neither answers nor ends",
            f"Its log is {home.log}. If another machine shares that folder, set another ORCH_HOME.",
        ) from None


def _start(home: Home, options: Options, identity: str) -> Record:
    names = ("redis-server", "sccache", "git", "strace", *(("bwrap",) if options.sandbox else ()))
    reserve.make_room(home.cluster / "coordinator", home.cluster / "worker")
    found = programs.find(dict.fromkeys(names, ""), os.environ.get("PATH", ""))
    if home.log.stat().st_size > _LOG_BYTES:
        home.log.replace(home.log.with_suffix(".old"))
    home.withdraw()
    home.log.touch()
    logged = home.log.stat().st_size
    daemon = standby.start(home.log, home.folder, identity, found)
    deadline = time.monotonic() + _START_SECONDS
    while daemon.poll() is None and time.monotonic() < deadline:
        if record := home.record():
            return record
        time.sleep(_POLL_SECONDS)
    daemon.kill()
    if started := running(home):  # by a client that was interrupted while it waited
        return started[0]
    last_words = home.log.read_bytes()[logged:].decode(errors="replace").strip().splitlines()[-2:]
    if daemon.returncode == UsageError.exit_status and len(last_words) == 2:
        raise UsageError(*last_words)
    raise ClusterError(
        "\n".join(["the embedded cluster did not start", *last_words]), f"Its log is {home.log}."
    )
