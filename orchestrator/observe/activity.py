"""Something slow that a build is doing, and what it has last said."""

import time

from orchestrator.units import duration

_SHOWN = 200  # characters of a line


class Activity:
    def __init__(self, label: str) -> None:
        self._label = label
        self._began = time.monotonic()
        self._output = b""

    def hear(self, output: bytes) -> None:
        """Safe in a thread."""
        self._output = (self._output + output)[-4 * _SHOWN :]

    def __str__(self) -> str:
        lines = self._output.decode(errors="replace").strip().splitlines()
        said = f": {lines[-1].strip()[:_SHOWN]}" if lines else ""
        return f"{self._label} ({duration(round(time.monotonic() - self._began))}){said}"
