"""`orch worker`: looks at this machine, and then becomes the worker's process."""

import json
import os
import re
import socket
import sys
from dataclasses import asdict
from typing import NoReturn

from orchestrator import logs
from orchestrator.config import caps
from orchestrator.errors import UsageError
from orchestrator.host import programs, resources
from orchestrator.launch.embedded.home import Home
from orchestrator.launch.networked import machine
from orchestrator.sandbox.bubblewrap import Bubblewrap
from orchestrator.sandbox.landlock import Landlocked
from orchestrator.wire import tokens
from orchestrator.wire.jobs import PROTOCOL, WORKER_NAME, WorkerSettings
from orchestrator.wire.messages import Worker
from orchestrator.wire.trust import split_address


def become(
    coordinator: str,
    name: str,
    slots: int | None,
    memory: str | None,
    disk: str,
    cuda: bool,
    unconfined: bool,
) -> NoReturn:
    for what, given in (("--coordinator HOST:PORT", coordinator), ("ORCH_TOKEN", tokens.from_environment())):
        if not given:
            raise UsageError(f"a worker needs {what}", "Use the line that `orch coordinator` printed.")
    split_address(coordinator)
    logs.level()
    name = name or re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())[:63]
    if not WORKER_NAME.fullmatch(name):
        raise UsageError(
            f"{name[:80]!r} cannot name a worker", "Give --name up to 63 letters, digits and ._-"
        )
    usable, cap = machine.memory(memory), caps.size("--disk", disk)
    home = Home()
    home.create()
    resources.raise_open_files()
    folder = home.workers / name
    folder.mkdir(exist_ok=True)
    sandbox = machine.sandbox(home, folder, unconfined)
    toolkits, devices = resources.toolkits(), resources.devices()
    worker = Worker(
        name=name,
        slots=slots or resources.default_slots(usable),
        cuda=cuda and bool(toolkits),
        gpus=tuple(name for name, _ in devices),
        memory=usable,
        toolkits=toolkits,
        architectures=tuple(sorted({architecture for _, architecture in devices})),
        installs_cuda=cuda,
        protocol=PROTOCOL,
        sandbox=sandbox.has_overlays,
    )
    found = programs.find({"sccache": ""}, os.environ.get("PATH", ""))
    settings = WorkerSettings(
        worker,
        str(folder),
        coordinator,
        str(found["sccache"]),
        sandbox.tracer.program,
        sandbox.program if isinstance(sandbox, Bubblewrap) else "",
        sandbox.hidden,
        cap,
        landlock=isinstance(sandbox, Landlocked),
    )
    os.execv(sys.executable, [sys.executable, "-P", "-m", "workers", json.dumps(asdict(settings))])
