"""The daemon's helper processes: two Redis servers and the worker."""

import logging
import signal
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from orchestrator.errors import ClusterError
from orchestrator.host import resources
from orchestrator.sandbox.process import under_reaper

_MAX_CACHE_BYTES = 2 << 30
_OWN_BYTES = 16 << 20  # Redis counts its own needs and its buffers against its cap.
_START_SECONDS = 60
_SAVE_SECONDS = 30
_ANSWER_SECONDS, _SILENCES = 3, 3
_log = logging.getLogger(__name__)


class Child:
    """It runs under the reaper, so it ends with the daemon even if that is killed."""

    def __init__(self, name: str, argv: Sequence[str], folder: Path) -> None:
        self._name = name
        self._argv = under_reaper(argv)
        self._folder = folder
        folder.mkdir(exist_ok=True)
        self._process = self._spawn()

    def revive(self) -> None:
        if self._process.poll() is not None:
            _log.warning(
                "the %s ended with status %s: starting it again", self._name, self._process.returncode
            )
            self._process = self._spawn()

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()

    def _spawn(self) -> subprocess.Popen[bytes]:
        # In its own session, so that Ctrl-C reaches only its parent, which stops it in order.
        return subprocess.Popen(
            self._argv, cwd=self._folder, stdin=subprocess.DEVNULL, start_new_session=True
        )


class RedisServer(Child):
    """Eviction is per server, so the broker and the cache each have their own."""

    def __init__(
        self, name: str, program: str, socket: Path, folder: Path, password: str, settings: Sequence[str]
    ) -> None:
        file = socket.with_suffix(".conf")  # Any user can read a command line.
        file.write_text(f"requirepass {password}\n" if password else "", "utf-8")
        listen = ("--port", "0", "--unixsocket", str(socket), "--unixsocketperm", "600")
        log = ("--loglevel", "warning", "--logfile", "log")
        super().__init__(name, [program, str(file), *listen, *log, *settings], folder)
        self.socket = socket
        self.url = f"redis+socket://:{password}@{socket}" if password else f"redis+socket://{socket}"
        self._client = redis.Redis(
            unix_socket_path=str(socket),
            password=password or None,
            socket_timeout=_ANSWER_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        self._asking = ThreadPoolExecutor(1)
        self._asked = self._asking.submit(self._answers)
        self._silences = 0

    def revive(self) -> None:
        """Also one that has stopped answering. No call waits for it."""
        if self._asked.done():
            self._silences = 0 if self._asked.result() else self._silences + 1
            if self._silences >= _SILENCES:
                _log.warning("the %s does not answer", self._name)
                self._process.send_signal(signal.SIGCONT)
                super().stop()
                self._silences = 0
            self._asked = self._asking.submit(self._answers)
        super().revive()

    def _answers(self) -> bool:
        """A refusal is an answer too: it may be loading its file."""
        try:
            self._client.ping()
        except redis.RedisError as error:
            return not isinstance(error, redis.TimeoutError)
        return True

    def await_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        dump = self._folder / "dump.rdb"
        while time.monotonic() < deadline:
            with suppress(redis.RedisError):
                self._client.ping()
                return
            if self._process.poll() is not None:
                if not dump.exists():
                    break
                dump.unlink()  # It is damaged, or a newer Redis wrote it. It held only what can be rebuilt.
                super().revive()
            time.sleep(0.01)
        raise ClusterError(f"Redis did not start as the {self._name}", f"Its log is {self._folder}/log.")

    def stop(self) -> None:
        if self._answers():
            with suppress(redis.RedisError, subprocess.TimeoutExpired):
                with suppress(redis.TimeoutError):
                    self._client.shutdown()  # which saves the cache
                self._process.wait(_SAVE_SECONDS)
        super().stop()


def start_broker(program: str, socket: Path, folder: Path, password: str = "") -> RedisServer:
    return RedisServer(
        "broker", program, socket, folder, password, ("--save", "", "--maxmemory-policy", "noeviction")
    )


def default_cache_size() -> int:
    return min(_MAX_CACHE_BYTES, resources.memory() // 8)


def start_cache(program: str, socket: Path, folder: Path, size: int, password: str = "") -> RedisServer:
    settings = [
        "--maxmemory",
        str(size + _OWN_BYTES),
        "--maxmemory-policy",
        "allkeys-lru",
        "--save",
        "300",
        "1",
    ]
    settings += ["--stop-writes-on-bgsave-error", "no", "--rdbcompression", "no"]
    return RedisServer("cache", program, socket, folder, password, settings)
