"""The keys of orch.toml and their types."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from orchestrator.config import architectures, values
from orchestrator.config.layer import ARCHITECTURES, variable
from orchestrator.config.text import quoted, suggest


class BadKey(ValueError):
    """A fault in one key of a table. It names the key, so that the message can name its line."""

    def __init__(self, key: str, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.key = key
        self.remedy = remedy


def _list_of(
    clean: Callable[[object], str], split: Callable[[object], list[object]] = values.items
) -> BeforeValidator:
    return BeforeValidator(lambda value: tuple(map(clean, split(value))))


def _keyed_by(clean: Callable[[object], str], identity: Callable[[str], str] = str) -> BeforeValidator:
    """Refuses two spellings of one key, of which one would silently be lost."""

    def check(table: object) -> object:
        seen: dict[str, str] = {}
        for key in table if isinstance(table, dict) else ():
            try:
                first = seen.setdefault(identity(clean(key)), key)
            except ValueError as error:
                raise BadKey(key, str(error), "Correct the key.") from None
            if first != key:
                raise BadKey(key, f"{quoted(key)} repeats {quoted(first)}", "Keep one of them.")
        return table

    return BeforeValidator(check)


def _hyphenated(key: object) -> str:
    return str(key).rstrip("_").replace("_", "-")


def _field(key: str) -> str:
    return "from_" if key == "from" else key.replace("-", "_")


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        fields = {}
        for key, value in table.items():
            field = _field(key)
            if field not in cls.model_fields:
                raise cls._unknown(key)
            if field in fields:
                raise BadKey(key, f"{quoted(_hyphenated(key))} is set twice", "Keep one of them.")
            fields[field] = value
        return fields

    @classmethod
    def _unknown(cls, key: str) -> BadKey:
        field = _field(key)
        if cls is File and field in ConfigTable.model_fields:
            remedy = "Move it under a table such as [config.cpu-linux]."
        elif cls is not File and field in File.model_fields:
            remedy = "Move it to the top of the file, above the first table."
        else:
            remedy = suggest(key, map(_hyphenated, cls.model_fields), "keys here")
        return BadKey(key, f"unknown key {quoted(key)}", remedy)


class RetryTable(_Table):
    attempts: Annotated[int | None, BeforeValidator(values.attempts)] = None
    timeout: Annotated[float | None, BeforeValidator(values.timeout)] = None
    wait: Annotated[float | None, BeforeValidator(values.duration)] = None
    give_up_after: Annotated[float | None, BeforeValidator(values.duration)] = None

    def settings(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in self.model_fields_set if key in RetryTable.model_fields}


_OutputPattern = Annotated[str, BeforeValidator(values.output_pattern)]
_CMakeKey = Annotated[str, BeforeValidator(values.cmake_key)]
_CMakeValue = Annotated[str, BeforeValidator(values.cmake_value)]
_EnvKey = Annotated[str, BeforeValidator(values.env_key)]
_EnvValue = Annotated[str, BeforeValidator(values.env_value)]
_Spelling = Annotated[str, BeforeValidator(architectures.spelling)]
_Name = Annotated[str, BeforeValidator(values.name)]


class CodegenTable(RetryTable):
    outputs: Annotated[dict[_OutputPattern, RetryTable], _keyed_by(values.output_pattern)] = {}


_Command = Annotated[str, BeforeValidator(values.command)]
_Switch = Annotated[bool, BeforeValidator(values.switch)]


class PackageTable(_Table):
    kind: Annotated[str, BeforeValidator(values.package_kind)] = ""
    from_: Annotated[str, BeforeValidator(values.staged_folder)] = ""
    command: _Command = ""
    name: Annotated[str, BeforeValidator(values.project_name)] = ""
    version: Annotated[str, BeforeValidator(values.project_version)] = ""
    platform: Annotated[str, BeforeValidator(values.platform)] = ""
    repair: _Switch = False
    split_debug: _Switch = False


class VerifyTable(_Table):
    skip: _Switch = False
    run: _Command = ""
    gpu: _Command = ""
    require_gpu: _Switch = False
    external: Annotated[tuple[str, ...], _list_of(values.name, values.words)] = ()
    requires: Annotated[tuple[str, ...], _list_of(values.package)] = ()
    files: Annotated[tuple[str, ...], _list_of(values.test_files)] = ()
    outputs: Annotated[tuple[str, ...], _list_of(values.glob_below)] = ()


class TestTable(_Table):
    command: _Command = ""
    requires: Annotated[tuple[str, ...], _list_of(values.package)] = ()
    outputs: Annotated[tuple[str, ...], _list_of(values.test_output)] = ()
    gpu_labels: Annotated[tuple[str, ...], _list_of(values.name, values.words)] = ()


def _test(value: object) -> object:
    return {"command": value} if isinstance(value, str) else value


def _package(value: object) -> object:
    """`package = "wheel"` is short for its kind, and `package = false` undoes what is inherited."""
    return {"kind": "none"} if value is False else {"kind": value} if isinstance(value, str | bool) else value


def _verify(value: object) -> object:
    return (
        {"run": value}
        if isinstance(value, str)
        else {"skip": not value}
        if isinstance(value, bool)
        else value
    )


class ConfigTable(_Table):
    extends: _Name | None = None
    cmake: Annotated[dict[_CMakeKey, _CMakeValue], _keyed_by(values.cmake_key, variable)] = {}
    targets: Annotated[tuple[str, ...] | None, _list_of(values.name, values.words)] = None
    env: Annotated[dict[_EnvKey, _EnvValue], _keyed_by(values.env_key)] = {}
    pass_env: Annotated[tuple[str, ...] | None, _list_of(values.env_key, values.words)] = None
    artifacts: Annotated[tuple[str, ...] | None, _list_of(values.artifact)] = None
    mounts: Annotated[tuple[str, ...] | None, _list_of(values.path)] = None
    cluster_paths: Annotated[tuple[str, ...] | None, _list_of(values.path)] = None
    cuda_archs: Annotated[tuple[str, ...] | None, _list_of(values.cuda_arch, values.words)] = None
    cuda_archs_as: Annotated[dict[_EnvKey, _Spelling], _keyed_by(values.env_key)] = {}
    toolchain: Annotated[tuple[str, ...] | None, _list_of(values.package)] = None
    python: Annotated[tuple[str, ...] | None, BeforeValidator(values.python_versions)] = None
    requires: Annotated[tuple[str, ...] | None, _list_of(values.package)] = None
    codegen: CodegenTable | None = None
    command: _Command | None = None
    package: Annotated[PackageTable | None, BeforeValidator(_package)] = None
    verify: Annotated[VerifyTable | None, BeforeValidator(_verify)] = None
    test: Annotated[TestTable | None, BeforeValidator(_test)] = None

    @model_validator(mode="after")
    def _one_list_of_architectures(self) -> "ConfigTable":
        archs = self.cuda_archs or ()
        if archs and ARCHITECTURES in map(variable, self.cmake):
            raise BadKey("cuda-archs", f"cmake sets {ARCHITECTURES} too", "Keep one of them.")
        if len(archs) > 1 and (word := next((arch for arch in archs if not arch[0].isdigit()), None)):
            raise BadKey("cuda-archs", f"CMake takes {quoted(word)} only by itself", "Remove the others.")
        return self


class File(_Table):
    source: Annotated[str, BeforeValidator(lambda value: values.path(value) if value != "" else "")] = ""
    include: Annotated[tuple[str, ...], _list_of(values.tree_pattern)] = ()
    exclude: Annotated[tuple[str, ...], _list_of(values.tree_pattern)] = ()
    config: Annotated[dict[_Name, ConfigTable], _keyed_by(values.name)] = {}
