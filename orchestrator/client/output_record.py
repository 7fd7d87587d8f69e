"""An output folder's record of the files that Orch has put there, and for whom."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.store.digests import digest_file, digest_text
from orchestrator.store.tree import is_plain
from orchestrator.wire.messages import Build

NAME = ".orch-artifacts.json"  # A folder with it is not uploaded.
REPORT = "orch-report.html"
# What brought a file. A build with --target has a scope named after those targets.
WHOLE_BUILD, BY_PATH, BY_REPORT = "build", "paths", "report"
FOR_EDITORS, BY_TESTS = "editor", "tests"
_FORMAT = 2


@dataclass
class Claim:
    contents: list[str]  # what Orch wrote. While a file is being replaced, also the earlier one's
    scopes: list[str]
    submitted: float = 0  # of the build that it came from
    fetched: float = 0
    stamp: list[int] = field(default_factory=list)  # of a large file, which spares the hashing


def owner_of(build: Build, out: Path) -> str:
    """Names the checkout and config. A checkout may be moved together with an output folder inside it."""
    checkout = os.path.relpath(build.checkout, out) if out.is_relative_to(build.checkout) else build.checkout
    return digest_text(checkout, build.config)[:8]


def content_at(path: Path) -> str:
    """A symlink's target after an arrow, or a file's digest. Empty for anything else."""
    if path.is_symlink():
        return f"-> {os.readlink(path)}"
    return digest_file(path) if path.is_file() else ""


class Record:
    def __init__(self, out: Path, last_owner: Callable[[], str]) -> None:
        """One that cannot be read claims nothing. `last_owner` is for format 1, which names none."""
        self._out = out
        self.claims: dict[str, dict[str, Claim]] = defaultdict(dict)  # by owner, then by file
        self.folders: set[str] = set()  # that Orch made
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads((out / NAME).read_bytes())
            if stored["format"] == 1:
                stored = self._from_format_1(stored["files"], last_owner())
            for owner, claims in stored["owners"].items():
                self.claims[owner] = {name: Claim(**each) for name, each in claims.items() if is_plain(name)}
            self.folders = set(filter(is_plain, stored["folders"]))

    def save(self, scratch: Path) -> None:
        owners = {
            owner: {name: vars(claim) for name, claim in claims.items()}
            for owner, claims in self.claims.items()
            if claims
        }
        stored = {"format": _FORMAT, "owners": owners, "folders": sorted(self.folders)}
        (scratch / NAME).write_text(json.dumps(stored), "utf-8")
        (scratch / NAME).replace(self._out / NAME)

    def _from_format_1(self, names: list[str], owner: str) -> dict[str, Any]:
        """That list was written after its files, so one that is newer has been edited."""
        written, claims = (self._out / NAME).stat().st_mtime_ns, {}
        for name in filter(is_plain, [*names, REPORT]):
            with suppress(OSError):
                if name == REPORT or (self._out / name).lstat().st_mtime_ns <= written:
                    scope = BY_REPORT if name == REPORT else WHOLE_BUILD
                    claims[name] = {"contents": [content_at(self._out / name)], "scopes": [scope]}
        folders = {str(parent) for name in claims for parent in Path(name).parents[:-1]}
        return {"owners": {owner: claims}, "folders": folders}
