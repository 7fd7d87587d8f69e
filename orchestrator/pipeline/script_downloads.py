"""Keeps the files that a project's own scripts fetch with `file(DOWNLOAD)` and a hash.

Such a file is put back before configure. A script may take it for a sign that it has unpacked it too, which a
fresh tree must not suffer. So CMake traces those scripts, and a run that has skipped anything does not count.
"""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path

from orchestrator.pipeline.downloads import key_of, put_back
from orchestrator.store.actions import ActionCache, ActionResult
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING
from orchestrator.store.tree import Entries, is_plain
from orchestrator.workspace.execution_root import ExecutionRoot

_FORMAT = "orch script downloads 1"
_DOWNLOADS = re.compile(rb"file\s*\(\s*DOWNLOAD\b", re.IGNORECASE)
_TRACE = "trace.json"
# A trace turns on each policy's optional warning, unless a variable says otherwise.
_QUIET_POLICIES = "".join(
    f'set(CMAKE_POLICY_WARNING_CMP{each:04} OFF CACHE BOOL "")\n' for each in range(300)
)
# What a script does only for the sake of a download. Calls of its own functions are traced inside too.
_HARMLESS = {"if", "elseif", "else", "message", "list", "return", "function", "macro", "foreach", "while"}
_HARMLESS_ON_FILES = re.compile(r"DOWNLOAD|MD5|SHA\w+|MAKE_DIRECTORY|REMOVE")


@dataclass
class _Trace:
    hashes: dict[str, str] = field(default_factory=dict)  # of the downloads, by place
    effects: list[str] = field(default_factory=list)  # digests of the other commands
    is_in_vain: bool = False  # to put the files back has been tried, and changed what the scripts did


class ScriptDownloads:
    def __init__(self, root: ExecutionRoot, actions: ActionCache) -> None:
        self._root = root
        self._actions = actions
        self._key = key_of(root, _FORMAT)
        found = None if root.request.no_cache else actions.get(self._key)
        self._kept = found.outputs if found else {}
        self._last = _Trace(**json.loads(found.printed)) if found else _Trace()
        self._restored: Entries = {}
        self._scripts: list[str] = []
        self._has_failed = False

    def restore(self) -> None:
        """Into a fresh tree. Safe in a thread."""
        files, workspace = self._root.files, self._root.workspace
        scripts = (
            f"{files.root}/{path}"
            for path in workspace.uploaded
            if path.endswith((".cmake", "CMakeLists.txt"))
        )
        self._scripts = [
            path for path in scripts if files.digest(path) and _DOWNLOADS.search(files.read(path))
        ]
        wanted = {} if self._has_failed or self._last.is_in_vain or not self._scripts else self._kept
        self._restored = {path: entry for path, entry in wanted.items() if put_back(workspace, path, entry)}

    def options(self, layer: Path) -> list[str]:
        if not self._scripts:
            return []
        (layer / "scratch/quiet.cmake").write_text(_QUIET_POLICIES, "ascii")
        scratch = self._root.sandbox.scratch_of(layer)
        target = f"--trace-redirect={scratch}/{_TRACE}"
        return [
            *("-C", f"{scratch}/quiet.cmake"),
            "--trace-expand",
            "--trace-format=json-v1",
            target,
            *(f"--trace-source={each}" for each in self._scripts),
        ]

    def accept(self, layer: Path, succeeded: bool) -> bool:
        """Whether the run counts. If not, the next one gets no file."""
        trace, words = self._read(layer / "scratch" / _TRACE)
        last, entries = self._last, self._root.workspace.index.entries
        skipped = [path for path in self._restored if trace.hashes.get(path) != last.hashes[path]]
        if skipped and not (
            all(last.hashes[path] in words for path in skipped) and set(last.effects).issubset(trace.effects)
        ):
            self._has_failed = True
            return False
        if succeeded:
            if skipped:
                trace.hashes |= {path: last.hashes[path] for path in skipped}
            is_same = (trace.hashes, trace.effects) == (last.hashes, last.effects)
            trace.is_in_vain = is_same and (self._has_failed or last.is_in_vain)
            kept = {path: entry for path in trace.hashes if (entry := entries.get(path)) and entry.is_file}
            if (kept, trace) != (self._kept, last):
                actions, result = self._actions, ActionResult(kept, json.dumps(asdict(trace)), 0)
                actions.put(self._key, self._key, actions.put_read_set(NOTHING), result)
        return True

    def _read(self, file: Path) -> tuple[_Trace, set[str]]:
        """Also every word that a command was given, in lower case."""
        commands = []
        with suppress(FileNotFoundError, ValueError), open(file, "rb") as lines:
            for row in map(json.loads, lines):
                commands.append((row.get("cmd", "if").lower(), row.get("args", [])))
        own = {arguments[0].lower() for name, arguments in commands if name in ("function", "macro")}
        trace = _Trace()
        for name, arguments in commands:
            if name == "file" and _HARMLESS_ON_FILES.fullmatch(arguments[0]):
                hashes = [
                    value for flag, value in pairwise(arguments) if flag in ("EXPECTED_HASH", "EXPECTED_MD5")
                ]
                place = self._root.files.locate(arguments[2]) if hashes else ""
                if place.startswith(("src/", "build/")) and is_plain(place):
                    trace.hashes[place] = hashes[0].rpartition("=")[2].lower()
            elif name not in _HARMLESS and name not in own:
                trace.effects.append(digest_text(name, *arguments)[:16])
        return trace, {word.lower() for _, arguments in commands for word in arguments}
