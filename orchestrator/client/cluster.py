"""Which coordinator a command talks to, and which build it means."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.client.api import Api
from orchestrator.client.link import Link
from orchestrator.errors import UsageError
from orchestrator.launch.embedded import launcher
from orchestrator.launch.embedded.home import Home
from orchestrator.wire.messages import Build, Worker

_JOIN_SECONDS = 10
_BUILDS_SEARCHED = 1000


def connect(address: str, home: Home, tell: Callable[[str], None], to_submit: bool = False) -> Api:
    """With no address, the embedded cluster, which is started if need be."""
    if address := address.strip():
        return Api(Link(address, tell=tell))
    record = launcher.ensure(home, tell, up_to_date=to_submit)
    remedy = f"Run the command again: that restarts the embedded cluster. Its log is {home.log}."
    return Api(Link(record.address, "", tell, remedy, lambda: launcher.ensure(home, tell, False).address))


def workers_of_embedded(api: Api) -> list[Worker]:
    """Its worker joins a moment after the coordinator starts."""
    deadline = time.monotonic() + _JOIN_SECONDS
    while not (workers := api.workers()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return workers


def find_build(api: Api, name: str | None, owner: str, unended_first: bool = False) -> Build:
    """By id, or the latest of a checkout: the one in or around the named folder, or else one below it.

    Other machines may have the same paths, so on a shared cluster only the builds of `owner` count.
    """
    if name is not None and not os.path.isdir(name):
        return api.get(name)
    folder = Path(os.path.realpath(name or "."))
    for candidate in (folder, *folder.parents):
        if latest := api.builds(str(candidate), _BUILDS_SEARCHED if unended_first else 1, owner):
            return min(latest, key=lambda build: build.ended)
    for build in api.builds(limit=_BUILDS_SEARCHED, owner=owner):
        if folder in Path(build.checkout).parents or folder in Path(build.out).parents:
            return build
    whose = " of yours from this machine" if owner else ""
    raise UsageError(
        f"{folder} has no build{whose} yet", "Run `orch submit`, or name one that `orch builds` lists."
    )
