"""Resolving one configure preset as `cmake --preset` does, less its generator and build folder."""

import os
import re
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from orchestrator.config import values
from orchestrator.config.layer import Layer
from orchestrator.config.preset_files import PresetFiles
from orchestrator.config.preset_macros import Macros
from orchestrator.config.text import MAX_ANCESTORS, printable, quoted, suggest
from orchestrator.errors import UsageError

# From this version of the format, an inherited ${fileDir} is the folder of the file that spells it.
_OWN_FILE_DIR = 12


class _Object(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, alias_generator=to_camel, defer_build=True)


class _Typed(_Object):
    type: str = ""
    value: str | bool


class _Preset(_Object):
    inherits: str | list[str] = []
    condition: bool | dict[str, Any] | None = None
    cache_variables: dict[str, str | bool | _Typed | None] = {}
    environment: dict[str, str | None] = {}
    toolchain_file: str = ""
    install_dir: str = ""


def resolve(files: PresetFiles, name: str) -> Layer:
    raw = files.presets[name]
    where = f"{raw.label}: preset {quoted(name)}"
    preset = _inherited(files, name, (), {})
    environment = {key: value for key, value in preset.environment.items() if value is not None}
    macros = Macros(files.source, raw.file, where, files.environ, name, environment)
    if preset.condition is not None and not _holds(preset.condition, macros, where):
        raise UsageError(f"{where} is disabled by its condition", "Choose a preset that applies to Linux.")
    cache = {key: _entry(value, macros) for key, value in preset.cache_variables.items() if value is not None}
    if preset.toolchain_file:
        cache["CMAKE_TOOLCHAIN_FILE"] = ("FILEPATH", macros.expand(preset.toolchain_file))
    if preset.install_dir:
        prefix = os.path.normpath(files.source / macros.expand(preset.install_dir))
        cache["CMAKE_INSTALL_PREFIX"] = ("PATH", prefix)
    try:
        return Layer(
            cmake={
                values.cmake_key(f"{key}:{kind}" if kind else key): values.cmake_value(value)
                for key, (kind, value) in cache.items()
            },
            env={values.env_key(key): values.text(macros.variable(key)) for key in environment},
            cmake_minimum=files.cmake_minimum,
        )
    except ValueError as error:
        raise UsageError(f"{where}: {error}", "Correct the preset.") from None


def _entry(value: str | bool | _Typed, macros: Macros) -> tuple[str, str]:
    if isinstance(value, _Typed):
        return value.type, _entry(value.value, macros)[1]
    if isinstance(value, bool):
        return "BOOL", str(value).upper()
    return "", macros.expand(value)


def _inherited(files: PresetFiles, name: str, heirs: tuple[str, ...], done: dict[str, _Preset]) -> _Preset:
    """A preset's own fields win, then those of its earlier parents."""
    if name in done:
        return done[name]
    raw = files.presets[name]
    where = f"{raw.label}: preset {quoted(name)}"
    if name in heirs:
        raise UsageError(f"{where} inherits from itself", "Break the cycle of `inherits`.")
    if len(heirs) + len(done) > MAX_ANCESTORS:
        raise UsageError(f"{where}: more than {MAX_ANCESTORS} presets are inherited", "Merge some of them.")
    fields = _with_file_dir(raw.fields, str(raw.file.parent)) if raw.version >= _OWN_FILE_DIR else raw.fields
    try:
        preset = _Preset.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        path = first["loc"][: 2 if first["loc"][0] in ("cacheVariables", "environment") else 1]
        field = printable(".".join(map(str, path)))
        raise UsageError(f"{where}: {field} cannot be {quoted(first['input'])}", "Correct it.") from None
    # An explicit null enables this preset, and leaves its heirs to their other parents.
    has_condition = "condition" in preset.model_fields_set
    for parent_name in dict.fromkeys(
        [preset.inherits] if isinstance(preset.inherits, str) else preset.inherits
    ):
        if parent_name not in files.presets:
            raise UsageError(
                f"{where} inherits from unknown preset {quoted(parent_name)}",
                suggest(parent_name, files.presets, "presets"),
            )
        parent = _inherited(files, parent_name, (*heirs, name), done)
        preset = preset.model_copy(
            update={
                "cache_variables": parent.cache_variables | preset.cache_variables,
                "environment": parent.environment | preset.environment,
                "toolchain_file": preset.toolchain_file or parent.toolchain_file,
                "install_dir": preset.install_dir or parent.install_dir,
                "condition": preset.condition if has_condition else parent.condition,
            }
        )
        has_condition = has_condition or parent.condition is not None
    done[name] = preset
    return preset


def _with_file_dir(value: Any, folder: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_file_dir(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_file_dir(item, folder) for item in value]
    return value.replace("${fileDir}", folder.replace("$", "${dollar}")) if isinstance(value, str) else value


def _holds(condition: object, macros: Macros, where: str) -> bool:
    match condition:
        case bool(value) | {"type": "const", "value": bool(value)}:
            return value
        case {"type": "equals" | "notEquals" as kind, "lhs": str(left), "rhs": str(right)}:
            return (macros.expand(left) == macros.expand(right)) is (kind == "equals")
        case {"type": "inList" | "notInList" as kind, "string": str(text), "list": list(choices)}:
            wanted = macros.expand(text)
            return any(macros.expand(str(choice)) == wanted for choice in choices) is (kind == "inList")
        case {"type": "matches" | "notMatches" as kind, "string": str(text), "regex": str(regex)}:
            try:
                return bool(re.search(macros.expand(regex), macros.expand(text))) is (kind == "matches")
            except (re.error, RecursionError, OverflowError):
                raise UsageError(
                    f"{where}: {quoted(regex)} is no regular expression", "Correct it."
                ) from None
        case {"type": "anyOf", "conditions": list(conditions)}:
            return any(_holds(each, macros, where) for each in conditions)
        case {"type": "allOf", "conditions": list(conditions)}:
            return all(_holds(each, macros, where) for each in conditions)
        case {"type": "not", "condition": inner}:
            return not _holds(inner, macros, where)
    raise UsageError(f"{where}: {quoted(condition)} is not a condition", "See cmake-presets(7).")
