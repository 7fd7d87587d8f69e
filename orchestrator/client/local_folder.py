"""Keeps Orch's own folder in an output folder: generated headers, an editable package, programs and counters.

Each file is replaced whole, so a process that has the old one open goes on undisturbed.
"""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.client.output_folder import Download, working_in
from orchestrator.errors import ClusterError
from orchestrator.store.folders import remove
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind, is_plain

_RECORD = "files.json"
_FORMAT = 1


class LocalFolder:
    def __init__(self, out: Path, name: str) -> None:
        if "/" in name or not name.startswith(".orch"):
            raise ClusterError(f"the coordinator named the folder {name!r}, which is not Orch's")
        self._out = out
        self.path = out / name

    def update(self, parts: Mapping[str, Entries], submitted: float, download: Download) -> None:
        """Each part replaces the one of its name, unless a newer build has brought that."""
        if not (any(parts.values()) or self.path.exists()):
            return
        with working_in(self._out) as scratch:
            self.path.mkdir(exist_ok=True)
            record = self._record()
            before = json.dumps(record)
            parts = {
                name: each for name, each in parts.items() if record["submitted"].get(name, 0) <= submitted
            }
            files = {name: entry for each in parts.values() for name, entry in each.items()}
            due = {
                name: entry for name, entry in files.items() if not self._holds(name, entry, record["stamps"])
            }
            download(sorted({entry.content for entry in due.values() if entry.is_file}), scratch)
            record["parts"] |= {name: list(each) for name, each in parts.items()}
            for name in sorted(
                record["stamps"].keys() - set().union(*record["parts"].values()), reverse=True
            ):
                self._remove(name, record["stamps"])
            self._write(due, scratch, record["stamps"])
            if due or json.dumps(record) != before:
                record["submitted"] |= dict.fromkeys(parts, submitted)
                (scratch / _RECORD).write_text(json.dumps(record), "utf-8")
                (scratch / _RECORD).replace(self.path / _RECORD)

    def names(self, part: str) -> Sequence[str]:
        return list(self._record()["parts"].get(part, ()))

    def _record(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            record: dict[str, Any] = json.loads((self.path / _RECORD).read_bytes())
            if record["format"] == _FORMAT and all(map(is_plain, record["stamps"])):
                return record
        return {"format": _FORMAT, "parts": {}, "submitted": {}, "stamps": {}}

    def _holds(self, name: str, entry: Entry, stamps: Mapping[str, list[object]]) -> bool:
        try:
            return stamps.get(name) == _stamp(entry, os.lstat(f"{self.path}/{name}"))
        except OSError:
            return False

    def _remove(self, name: str, stamps: dict[str, list[object]]) -> None:
        """With the folders that this leaves empty."""
        kind, *_ = stamps.pop(name)
        with suppress(OSError):
            if os.path.realpath(folder := (self.path / name).parent) == str(folder):
                (os.rmdir if kind == Kind.FOLDER else os.unlink)(self.path / name)
                while folder != self.path and str(folder.relative_to(self.path)) not in stamps:
                    folder.rmdir()
                    folder = folder.parent

    def _write(self, due: Entries, scratch: Path, stamps: dict[str, list[object]]) -> None:
        last_user, folders = {entry.content: name for name, entry in due.items()}, {""}
        for name, entry in due.items():
            if not is_plain(name) or name == _RECORD:
                raise ClusterError(f"the coordinator named a file {name!r}, which is not a plain path")
            self._make_folder(name if entry == FOLDER else os.path.dirname(name), folders)
            path, fresh = f"{self.path}/{name}", f"{scratch}/{entry.content}"
            if entry.kind is Kind.SYMLINK:
                os.symlink(entry.content, fresh := f"{scratch}/next")
                folders = {each for each in folders if not f"{each}/".startswith(f"{name}/")}
            elif entry.is_file:
                if last_user[entry.content] != name:
                    fresh = shutil.copy(fresh, f"{scratch}/next")
                os.chmod(fresh, _mode(name, entry, os.stat(fresh).st_mode))
            if entry != FOLDER:
                if os.path.isdir(path) and not os.path.islink(path):
                    remove(path)
                os.replace(fresh, path)
            if (
                name.endswith(".gcno") and (counters := f"{name[:-2]}da") not in due
            ):  # Those were of other code.
                remove(self.path / counters)
            stamps[name] = _stamp(entry, os.lstat(path))

    def _make_folder(self, name: str, known: set[str]) -> None:
        """No write passes through a symlink, which may lead into the checkout."""
        if name not in known:
            self._make_folder(os.path.dirname(name), known)
            if (path := self.path / name).is_symlink() or not path.is_dir():
                remove(path)
                path.mkdir()
            known.add(name)


def _stamp(entry: Entry, status: os.stat_result) -> list[object]:
    return [entry.kind, entry.content, *(() if entry == FOLDER else (status.st_size, status.st_mtime_ns))]


def _mode(name: str, entry: Entry, usual: int) -> int:
    """An edit would be lost, so an editor should refuse one. A program adds to its counters."""
    readable = usual & 0o444
    if name.endswith(".gcda"):
        return usual & 0o666
    return readable | readable >> 2 if entry.kind is Kind.EXECUTABLE else readable
