"""What one build needs in order to make Python environments."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.observe.recorder import Recorder
from orchestrator.workspace.execution_root import ExecutionRoot


@dataclass(frozen=True)
class Pythons:
    root: ExecutionRoot
    recorder: Recorder
    folder: Path  # where environments are kept, for all builds
    locks: Mapping[str, asyncio.Lock]  # on those, by key
    interpreter: str  # of the private Python, if there is one
    interpreter_for: Callable[[str], str]  # a version; it blocks
    used: set[str] = field(default_factory=set)  # the keys of the shared environments that it has used
