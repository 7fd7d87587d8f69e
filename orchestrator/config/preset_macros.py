"""The macros of CMake presets: ${sourceDir}, $env{NAME} and the rest."""

import re
from collections.abc import Mapping
from pathlib import Path

from orchestrator.config.text import MAX_ANCESTORS, MAX_BYTES, quoted
from orchestrator.errors import UsageError

_MACRO = re.compile(r"\$(env|penv|vendor|)\{([^}]*)(\}?)")


class Macros:
    def __init__(
        self,
        source: Path,
        file: Path,
        where: str,
        environ: Mapping[str, str],
        preset: str = "",
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._where = where
        self._environ = environ
        self._environment = environment or {}
        self._expanded: dict[str, str] = {}
        self._expanding: list[str] = []
        self._budget = 16 * MAX_BYTES
        self._constants = {
            "sourceDir": str(source),
            "sourceParentDir": str(source.parent),
            "sourceDirName": source.name,
            "presetName": preset,
            "generator": "Ninja",
            "hostSystemName": "Linux",
            "fileDir": str(file.parent),
            "dollar": "$",
            "pathListSep": ":",
        }

    def expand(self, text: str) -> str:
        return _MACRO.sub(self._replace, text)

    def variable(self, name: str) -> str:
        """$env{name}: the preset's own value, else the shell's."""
        if name not in self._environment:
            return self._environ.get(name, "")
        if name not in self._expanded:
            if name in self._expanding or len(self._expanding) > MAX_ANCESTORS:
                raise UsageError(
                    f"{self._where}: environment variable {quoted(name)} refers to itself, or through "
                    f"more than {MAX_ANCESTORS} others",
                    "Use $penv{NAME} for the shell's value.",
                )
            self._expanding.append(name)
            self._expanded[name] = self.expand(self._environment[name])
            self._expanding.pop()
        return self._expanded[name]

    def _replace(self, macro: re.Match[str]) -> str:
        match macro.groups():
            case ("", name, "}") if name in self._constants:
                value = self._constants[name]
            case ("env", name, "}") if name:
                value = self.variable(name)
            case ("penv", name, "}") if name:
                value = self._environ.get(name, "")
            case _:
                raise UsageError(
                    f"{self._where}: CMake cannot expand {quoted(macro[0])}",
                    "Use a macro that cmake-presets(7) lists.",
                )
        # Variables that each name the previous one twice would fill all memory.
        self._budget -= len(value)
        if self._budget < 0:
            raise UsageError(f"{self._where}: macros expand to more than 16 MiB", "Shorten them.")
        return value
