"""All that a traced command has left behind, in a form that can be stored and laid out again."""

import json
import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from orchestrator.store.actions import ActionResult
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind
from orchestrator.workspace.workspace import Workspace

_TICK = 10_000_000  # A file's time lags the clock a little.


class Left(NamedTuple):
    """What became of one path."""

    entry: Entry | None  # None: deleted
    mode: int = 0  # unless it is the usual one for its kind
    mtime: int = (
        0  # An old time, as from an archive, stays. A new one is minus its rank, which make compares.
    )
    owner: str = ""  # a step that the command asked for

    def mtime_at(self, now: int) -> int:
        return self.mtime if self.mtime > 0 else now - self.mtime


FOUND_FOLDER = Left(FOLDER, mtime=1)  # It might have made this one, had no other step come first.


@dataclass(frozen=True)
class Effects:
    files: Mapping[str, Left] = field(default_factory=dict)
    output: str = ""
    errors: str = ""  # where they are kept apart
    status: int = 0
    seconds: float = 0.0
    value: Any = None  # as JSON gives it back

    @classmethod
    def of_entries(cls, entries: Entries, **rest: Any) -> "Effects":
        return cls({path: Left(entry) for path, entry in entries.items()}, **rest)

    @cached_property
    def entries(self) -> Entries:
        return {path: left.entry for path, left in self.files.items() if left.entry}

    @property
    def contents(self) -> list[str]:
        return [entry.content for entry in self.entries.values() if entry.is_file]

    @cached_property
    def digest(self) -> str:
        return digest_text(repr(sorted(self.entries.items())))

    def stored(self) -> ActionResult:
        details = {path: left[1:] for path, left in self.files.items()}
        text = json.dumps([details, self.output, self.errors, self.status, self.value])
        return ActionResult(self.entries, text, self.seconds)

    @classmethod
    def load(cls, result: ActionResult) -> "Effects":
        details, output, errors, status, value = json.loads(result.printed)
        files = {path: Left(result.outputs.get(path), *rest) for path, rest in details.items()}
        return cls(files, output, errors, status, result.seconds, value)


def usual_mode(kind: Kind) -> int:
    return 0o644 if kind is Kind.FILE else 0o755


def describe(
    found: Mapping[str, tuple[Entry, os.stat_result | None] | None], started: int
) -> dict[str, Left]:
    """A file that is not on disk has no status. A time before `started` is an old one."""
    times = {each[1].st_mtime_ns for each in found.values() if each and each[1]}
    new = (time for time in sorted(times) if time >= started - _TICK)
    ranks = {time: -rank for rank, time in enumerate(new)}

    def left(entry: Entry, status: os.stat_result | None) -> Left:
        if not (status and entry.is_file):
            return Left(entry)
        mode, mtime = stat.S_IMODE(status.st_mode), ranks.get(status.st_mtime_ns, max(1, status.st_mtime_ns))
        return Left(entry, 0 if mode == usual_mode(entry.kind) else mode, mtime)

    return {path: left(*each) if each else Left(None) for path, each in sorted(found.items())}


def in_workspace(workspace: Workspace, paths: Iterable[str], started: int) -> dict[str, Left]:
    """As they are now."""

    def look(path: str) -> tuple[Entry, os.stat_result | None] | None:
        if not (entry := workspace.index.entries.get(path)):
            return None
        try:
            return entry, None if entry == FOLDER else os.lstat(f"{workspace.root}/{path}")
        except OSError:
            return entry, None

    return describe({path: look(path) for path in paths}, started)
