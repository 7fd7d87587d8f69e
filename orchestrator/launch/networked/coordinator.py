"""`orch coordinator`: a coordinator on a TCP port, in the foreground."""

import asyncio
import os
import secrets
import shlex
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
from filelock import FileLock, Timeout

from orchestrator import logs
from orchestrator.config import caps
from orchestrator.coordinator.authenticator import CLIENT
from orchestrator.coordinator.sccache_store import SccacheStore
from orchestrator.coordinator.server import Coordinator, Settings
from orchestrator.coordinator.token_store import WORKER
from orchestrator.errors import UsageError
from orchestrator.host import heartbeat, programs, reserve, resources
from orchestrator.host.children import RedisServer, default_cache_size, start_broker, start_cache
from orchestrator.host.socket_folder import socket_folder
from orchestrator.launch import sandboxes
from orchestrator.launch.embedded.home import Home
from orchestrator.launch.networked import identity, machine
from orchestrator.store.folders import write_private
from orchestrator.wire import tokens
from orchestrator.wire.trust import is_loopback, split_address

_SHORT_TOKEN = 16


@dataclass(frozen=True)
class Options:
    listen: str
    broker: str | None
    cache: str | None
    slots: int | None
    memory: str | None
    certificate: Path | None
    key: Path | None
    worker_wait: float
    caps: caps.Caps
    metrics: str
    lease: float
    unconfined: bool


def serve(options: Options, show: Callable[[str], None]) -> None:
    logs.start("coordinator")
    host, _ = split_address(options.listen)
    usable = machine.memory(options.memory)
    home, token = Home(), tokens.from_environment()
    home.create()
    resources.raise_open_files()
    reserve.make_room(home.coordinator)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home.coordinator / "lock", timeout=0))
        except Timeout:
            raise UsageError(f"a coordinator already uses {home.folder}", "Set another ORCH_HOME.") from None
        own = identity.load(home.coordinator, token, options.certificate, options.key)
        sockets = stack.enter_context(socket_folder(home.coordinator))
        sandbox = machine.sandbox(home, home.coordinator, options.unconfined, options.key, [sockets])
        sandbox = sandboxes.with_root(sandbox, home, home.coordinator)
        git = programs.find({"git": ""}, os.environ.get("PATH", ""))["git"]
        os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*os.get_exec_path(), str(git.parent)]))
        os.environ.pop("ORCH_TOKEN", None)
        children = []

        def own_redis(name: str, start: Callable[..., RedisServer], *more: int) -> str:
            program = programs.find({"redis-server": ""}, os.environ["PATH"])["redis-server"]
            children.append(
                start(str(program), sockets / name, home.coordinator / name, *more, secrets.token_hex(16))
            )
            stack.callback(children[-1].stop)
            children[-1].await_ready()
            return children[-1].url

        store, sccache = caps.store(options.cache or "")
        cap = options.caps.sccache or (None if store else default_cache_size())
        cache = SccacheStore(
            store or own_redis("cache", start_cache, cap or 0), cap, sockets / "gateway", sccache
        )
        shown = _tokens_to_show(home.coordinator, own)
        secured = options.certificate or not is_loopback(host)
        settings = Settings(
            folder=home.coordinator,
            address=options.listen,
            slots=options.slots or resources.default_slots(usable),
            memory=usable,
            sandbox=sandbox,
            secrets=own.secrets,
            pin=own.pin,
            tls=grpc.ssl_server_credentials([(own.key, own.certificate)]) if secured else None,
            worker_wait=options.worker_wait,
            lease=options.lease,
            broker=options.broker or own_redis("broker", start_broker),
            cache=cache,
            caps=options.caps,
            metrics=options.metrics,
            second_run_after=caps.second_run_after(),
        )
        asyncio.run(
            _run(
                settings,
                children,
                lambda port: show(_welcome(host, port, shown, token * own.given, bool(secured))),
            )
        )


async def _run(settings: Settings, children: list[RedisServer], announce: Callable[[int], None]) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    coordinator = Coordinator(settings)
    await coordinator.start()
    announce(coordinator.port)
    while not stopped.is_set():
        heartbeat.beat(settings.folder)
        for child in children:
            child.revive()
        with suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), 0.5)
    heartbeat.end(settings.folder)
    await coordinator.stop(None)


def _tokens_to_show(folder: Path, own: identity.Identity) -> dict[str, str]:
    """By role. Output that is no terminal may be a log, so it gets only the names of private files."""
    shown = {}
    for role, secret in own.secrets.items():
        file, token = folder / f"{role}.token", f"{secret}.{own.pin}".rstrip(".")
        if own.given:
            file.unlink(missing_ok=True)
            shown[role] = "..."
        else:
            write_private(file, f"{token}\n")
            shown[role] = token if sys.stdout.isatty() else f"$(cat {shlex.quote(str(file))})"
    return shown


def _welcome(host: str, port: int, shown: dict[str, str], token: str, secured: bool) -> str:
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    lines = [
        f"The coordinator listens on {name}:{port}, {'with TLS' if secured else 'for this machine only'}.",
        "To join a worker:",
        f"  ORCH_TOKEN={shown[WORKER]} orch worker --coordinator {name}:{port}",
        "To build:",
        f"  ORCH_TOKEN={shown[CLIENT]} ORCH_COORDINATOR={name}:{port} orch submit",
    ]
    if host in ("0.0.0.0", "::"):
        lines.append(f"Where the name {name} is not known, any address of this machine will do.")
    if shown[CLIENT].startswith("$"):
        lines.append("The tokens are not printed, since this is no terminal. Copy those files' text.")
    if token:
        lines.append("Both use the ORCH_TOKEN that this coordinator was started with.")
    if token and secured and len(token) < _SHORT_TOKEN:
        lines.append(
            f"warning: a token of under {_SHORT_TOKEN} characters can be guessed. Unset it for strong ones."
        )
    return "\n".join(lines)
