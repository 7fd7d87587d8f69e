"""What a generator or link observed and wrote on a worker. Both machines value its reads in one way."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.action.observations import Fact
from orchestrator.action.reads import machine_value
from orchestrator.sandbox.files import Files
from orchestrator.store.tree import Entry, Kind


class WrittenFile(NamedTuple):
    path: str
    kind: str = ""  # empty if it was deleted
    content: str = ""
    size: int = 0
    mode: int = 0
    mtime: int = 0  # Zero or less counts from the command's end, since the machines' clocks may differ.
    replaces: bool = False  # a folder that hides whatever was there before

    @property
    def entry(self) -> Entry:
        return Entry(Kind(self.kind), self.content, self.size)


@dataclass(frozen=True)
class CommandReport:
    reads: Sequence[str]  # for its key
    values: dict[str, str]  # of those, and of what it found at the paths that it wrote
    listings: dict[str, list[str]]  # the names in each folder of the workspace that it listed
    written: Sequence[WrittenFile]  # each folder before its content
    programs: Sequence[str]

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def decode(cls, data: bytes) -> "CommandReport":
        fields = json.loads(data)
        return cls(**fields | {"written": [WrittenFile(*row) for row in fields["written"]]})


def value_of(files: Files, visible: tuple[str, ...], fact: str, path: str) -> str:
    """Empty if nothing is there. A folder of the workspace is valued by its kind alone."""
    resolved = files.resolve(path)
    if files.relative(resolved):
        entry = files.entry(resolved)
        detail = entry and (entry.size if fact == Fact.SIZE else "" if fact == Fact.KIND else entry.content)
        return f"{resolved if resolved != path else ''} {entry.kind if entry else ''} {detail or ''}".strip()
    return machine_value(files, visible, fact, resolved)
