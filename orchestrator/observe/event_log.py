"""What the coordinator's log says of a build's events."""

import logging

from orchestrator.wire.messages import Event

_LEVELS = {"failed": logging.INFO, "retried": logging.INFO}
_log = logging.getLogger(__name__)


def log_event(build: str, event: Event) -> None:
    if ended := event.ended:
        cause = f": {ended.failure.cause}" if ended.failure else ""
        _log.info("build %s in %.1f s%s", ended.state, ended.seconds, cause, extra={"build": build})
    elif attempt := event.finished:
        level = logging.WARNING if attempt.fault else _LEVELS.get(attempt.outcome, logging.DEBUG)
        fields = {"build": build, "step": attempt.step, "attempt": attempt.id, "worker": attempt.worker}
        reason = f": {attempt.reason}" if attempt.reason else ""
        _log.log(level, "%s %s%s", attempt.stage, attempt.outcome, reason, extra=fields)
