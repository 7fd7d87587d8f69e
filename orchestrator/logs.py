"""The logs of a coordinator and a worker: JSON lines, or plain ones on a terminal."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

from orchestrator.credentials import masked
from orchestrator.errors import UsageError

_LEVELS = ("debug", "info", "warning", "error")
_FIELDS = ("build", "step", "attempt", "job", "worker")  # which a call gives as `extra`


def start(role: str, default_level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(role, sys.stderr.isatty()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("orchestrator", "workers"):
        logging.getLogger(package).setLevel(level(default_level).upper())
    for package in ("celery", "kombu"):  # They print a traceback whenever the broker is away.
        logging.getLogger(package).setLevel(logging.CRITICAL)


def level(default: str = "info") -> str:
    asked = os.environ.get("ORCH_LOG_LEVEL", "").strip().lower() or default
    if asked not in _LEVELS:
        raise UsageError(f"ORCH_LOG_LEVEL is {asked[:40]!r}", f"Set it to {', '.join(_LEVELS)}, or unset it.")
    return asked


class _Formatter(logging.Formatter):
    def __init__(self, role: str, for_people: bool) -> None:
        super().__init__()
        self._role = role
        self._for_people = for_people

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC)
        fields = {name: value for name in _FIELDS if (value := getattr(record, name, ""))}
        trace = {"traceback": masked(self.formatException(record.exc_info))} if record.exc_info else {}
        message = masked(record.getMessage())
        if self._for_people:  # json.dumps spells out control characters.
            words = [f"{when.astimezone():%T}", json.dumps(message)[1:-1]]
            words += (f"{name}={json.dumps(value)}" for name, value in fields.items())
            return "\n".join([" ".join(words), *trace.values()])
        head = {"time": when.isoformat(timespec="milliseconds"), "level": record.levelname.lower()}
        return json.dumps({**head, "role": self._role, "message": message, **fields, **trace})
