"""Reading CMakePresets.json, CMakeUserPresets.json and the files that they include."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.config.layer import newest
from orchestrator.config.preset_macros import Macros
from orchestrator.config.text import MAX_ANCESTORS, MAX_NESTING, printable, quoted, read_settings
from orchestrator.errors import UsageError

_TOP_FILES = ("CMakePresets.json", "CMakeUserPresets.json")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)


@dataclass(frozen=True)
class RawPreset:
    """Not yet validated: a fault in one preset does not concern the others."""

    fields: dict[str, Any]
    file: Path
    label: str
    version: int


class PresetFiles:
    def __init__(self, source: Path, environ: Mapping[str, str]) -> None:
        self.source = source
        self.environ = environ
        self.presets: dict[str, RawPreset] = {}
        self.cmake_minimum = ""
        self._seen: set[Path] = set()
        self.files_of: dict[str, frozenset[Path]] = {}  # by preset: those that it could inherit from
        for name in _TOP_FILES:
            if os.path.lexists(source / name):
                self._read(source / name, ())
                self.files_of = dict.fromkeys(self.presets, frozenset(self._seen)) | self.files_of

    def usable(self) -> list[str]:
        return [name for name, preset in self.presets.items() if not preset.fields.get("hidden")]

    def _read(self, file: Path, including: tuple[Path, ...]) -> None:
        label = printable(os.path.relpath(file, self.source))
        real = Path(os.path.realpath(file))
        if real in including:
            raise UsageError(f"{label} includes itself", "Break the cycle of `include`.")
        if real in self._seen:
            return
        if len(self._seen) >= MAX_ANCESTORS:
            raise UsageError(f"{label}: presets span more than {MAX_ANCESTORS} files", "Merge some of them.")
        self._seen.add(real)
        match data := _parse(read_settings(file, label), label):
            case {"version": int(version)}:
                self._note_minimum(data.get("cmakeMinimumRequired"))
            case _:
                raise UsageError(f'{label} is not an object with a numeric "version"', "Add the version.")
        for included in _list_of(str, data, "include", label):
            if version >= 7:
                included = Macros(self.source, file, label, self.environ).expand(included)
            if "\0" in included:
                raise UsageError(f"{label}: {quoted(included)} is not a path", "Correct `include`.")
            self._read(Path(os.path.normpath(file.parent / included)), (*including, real))
        for fields in _list_of(dict, data, "configurePresets", label):
            if not isinstance(name := fields.get("name"), str) or not name:
                raise UsageError(f"{label}: a configure preset has no name", "Give it one.")
            if name in self.presets:
                raise UsageError(f"{label}: preset {quoted(name)} is defined twice", "Rename one of them.")
            self.presets[name] = RawPreset(fields, file, label, version)

    def _note_minimum(self, required: object) -> None:
        if isinstance(required, dict):
            version = ".".join(str(required.get(part, 0)) for part in ("major", "minor", "patch"))
            if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){2}", version):
                self.cmake_minimum = newest(self.cmake_minimum, version.removesuffix(".0"))


def _parse(text: str, label: str) -> Any:
    depth = 0
    for token in _STRING_OR_BRACKET.findall(text):
        depth += (token in "[{") - (token in "]}")
        if depth > MAX_NESTING:
            raise UsageError(f"{label} nests deeper than {MAX_NESTING} levels", "Flatten it.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{label}:{error.lineno}: not valid JSON: {error.msg}", "Correct the line."
        ) from None
    except ValueError:
        raise UsageError(f"{label} holds a number that is too long", "Put it in quotes.") from None


def _list_of(kind: type, data: dict[str, Any], key: str, label: str) -> list[Any]:
    found = data.get(key, [])
    if not isinstance(found, list) or not all(isinstance(item, kind) for item in found):
        expected = "strings" if kind is str else "objects"
        raise UsageError(f'{label}: "{key}" must be a list of {expected}', "Correct it.")
    return found
