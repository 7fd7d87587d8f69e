"""What a coordinator asks of a build request before it accepts it."""

import math

from orchestrator.errors import UsageError
from orchestrator.wire.messages import GOALS, BuildRequest


def require_sound(request: BuildRequest, networked: bool) -> None:
    has_programs = networked or (request.environment.cmake and request.environment.ninja)
    if not (request.config and request.checkout and has_programs):
        raise UsageError("a build request needs a config, a checkout, and the paths of cmake and ninja")
    if not 0 <= request.audit <= 1:
        raise UsageError("the share of hits to audit must be from 0 to 1")
    if not 0 <= request.timeout < math.inf:
        raise UsageError("a timeout must be 0 or more")
    if request.backend and not request.python:
        raise UsageError("a backend needs a Python environment of its own: set `python`")
    if request.goal not in ("", *GOALS):
        raise UsageError(f"the coordinator knows no goal {request.goal[:40]!r}", "Upgrade it.")
    if request.borrowed and networked:
        raise UsageError("only the embedded cluster can borrow the client's Python packages")
