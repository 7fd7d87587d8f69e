"""Checks all that a build depends on, from this machine to the workers."""

from collections.abc import Callable

from orchestrator.client.cluster import connect, workers_of_embedded
from orchestrator.errors import OrchError
from orchestrator.host import checks
from orchestrator.launch.embedded.home import Home
from orchestrator.wire.messages import Check


def examine(address: str, home: Home, tell: Callable[[str], None]) -> list[Check]:
    """With an address, what only a worker on this machine would need gives at most a warning."""
    home.create()
    found = [checks.of_sandbox(home.client)]
    found += [] if found[0].state == "ok" else [checks.of_landlock()]
    found += [checks.of_tracer(home.client), *checks.of_compilers()]
    if address:
        found = [Check(c.name, "warning", c.detail, c.remedy) if c.state == "failed" else c for c in found]
    else:
        found = [*checks.of_programs(), *found]
    try:
        api = connect(address, home, tell)
        if not address:
            workers_of_embedded(api)
        return [*found, *api.diagnose()]
    except OrchError as error:
        return [*found, Check("coordinator", "failed", error.cause, error.remedy)]
