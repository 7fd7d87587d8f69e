"""What the shell offers on Tab. It starts no cluster, and never waits for the network."""

import os
import re
from contextlib import suppress
from pathlib import Path

import typer

from orchestrator.client.api import Api
from orchestrator.client.link import Link
from orchestrator.config import load
from orchestrator.errors import OrchError
from orchestrator.launch.embedded import launcher
from orchestrator.launch.embedded.home import Home

_PLAIN = re.compile(r"[\w.+-]+")  # A shell may expand anything else.


def configs(ctx: typer.Context) -> list[str]:
    folder = ctx.params.get("folder") or next(iter(ctx.args), ".")
    with suppress(OrchError, OSError):
        return list(filter(_PLAIN.fullmatch, dict.fromkeys(load.names(Path(folder), os.environ))))
    return []


def builds() -> list[str]:
    with suppress(OrchError, OSError):
        if not os.environ.get("ORCH_COORDINATOR") and (found := launcher.running(Home())):
            return [build.id for build in Api(Link(found[0].address)).builds()]
    return []
