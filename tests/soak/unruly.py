"""A real cluster whose parts can be killed, frozen and cut off. It needs a network namespace of its own."""

import contextlib
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from orchestrator.errors import OrchError
from tests.support.driver import PROGRAM, inherited_variables
from tests.support.machines import Machine

TOKEN = "a-token-for-this-namespace-only"
WORKERS = ("one", "two", "three")
_PORTS = {"coordinator": 7000, "broker": 7001, "cache": 7002}
# Each link is a relay: its port, and what it leads to.
_LINKS = {
    "client": (7010, "coordinator"),
    "broker": (7011, "broker"),
    "cache": (7012, "cache"),
    **{name: (7020 + number, "coordinator") for number, name in enumerate(WORKERS)},
}
PARTS = (*_PORTS, *WORKERS)
FAULTS = ("kill", "freeze", "partition", "reset")


class Service:
    def __init__(self, folder: Path, argv: Sequence[str | Path]) -> None:
        self._variables = {**inherited_variables(), "ORCH_HOME": str(folder / "home"), "ORCH_TOKEN": TOKEN}
        self._argv = argv
        self._logs = ""
        self.machine = Machine(folder, argv, self._variables)

    @property
    def log(self) -> str:
        return self._logs + self.machine.log

    def kill(self) -> None:
        """Only the process itself: its children are Orch's to end."""
        self._require_alive()
        self.machine.process.kill()
        self.machine.process.wait()

    def restart(self) -> None:
        self._logs = self.log
        self.machine = Machine(self.machine.folder, self._argv, self._variables)

    def freeze(self) -> None:
        self._require_alive()
        self.machine.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.machine.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        self._require_alive()
        self.machine.process.terminate()
        self.machine.process.wait(60)

    def children(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.machine.process.pid).children(recursive=True)
        return []

    def _require_alive(self) -> None:
        if self.machine.process.poll() is not None:
            raise OrchError(f"{self.machine.folder.name} ended by itself:\n{self.machine.log[-3000:]}")


class Unruly:
    def __init__(self, folder: Path, lease: float) -> None:
        def at(link: str) -> str:
            return f"127.0.0.1:{_LINKS[link][0]}"

        relay = [sys.executable, str(Path(__file__).parents[1] / "support/relay.py")]
        self.address = at("client")
        self.links = {
            name: Service(folder / f"{name}-link", [*relay, str(port), str(_PORTS[target])])
            for name, (port, target) in _LINKS.items()
        }
        self.parts = {
            name: Service(folder / name, ["redis-server", "--port", str(_PORTS[name]), "--save", ""])
            for name in ("broker", "cache")
        }
        for link in self.links.values():
            link.machine.expect("relay on")
        flags = [f"--{name}=redis://{at(name)}" for name in self.parts]
        flags += [f"--listen=127.0.0.1:{_PORTS['coordinator']}", f"--lease={lease}", "--slots=1"]
        self.parts["coordinator"] = Service(folder / "coordinator", [PROGRAM, "coordinator", *flags])
        for name in WORKERS:
            flags = [f"--coordinator={at(name)}", f"--name={name}", "--slots=1"]
            self.parts[name] = Service(folder / name, [PROGRAM, "worker", *flags])
        for name in WORKERS:
            self.parts[name].machine.expect("joined")

    def suffer(self, part: str, fault: str, seconds: float) -> None:
        """A partition drops nothing and answers nothing. A reset closes connections and refuses new ones."""
        links = list(self.links.values()) if part == "coordinator" else [self.links[part]]
        victims = [self.parts[part]] if fault in ("kill", "freeze") else links
        is_fatal = fault in ("kill", "reset")
        for victim in victims:
            victim.kill() if is_fatal else victim.freeze()
        time.sleep(seconds)
        for victim in victims:
            victim.restart() if is_fatal else victim.thaw()

    def stop(self) -> None:
        for service in (*reversed(self.parts.values()), *self.links.values()):
            service.stop()
