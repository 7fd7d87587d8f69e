"""Reading orch.toml, with the file and line of whatever is wrong in it."""

import re
import tomllib

from pydantic import ValidationError

from orchestrator.config.key_lines import KeyLines
from orchestrator.config.layer import Layer
from orchestrator.config.schema import BadKey, ConfigTable, File
from orchestrator.config.settings import FILE_NAME, Settings, Table
from orchestrator.config.text import printable, quoted
from orchestrator.errors import UsageError


def parse(text: str) -> Settings:
    lines = KeyLines(text, FILE_NAME)
    try:
        # A float stays as typed: version 3.10 is not 3.1.
        data = tomllib.loads(text, parse_float=str)
    except ValueError as error:
        raise _syntax_error(error, text) from None
    try:
        file = File.model_validate(data)
    except ValidationError as error:
        raise _schema_error(error, lines) from None
    tables = {name: _table(name, table, lines) for name, table in file.config.items()}
    return Settings(file.source, lines.where("source"), file.include, file.exclude, tables=tables)


def _table(name: str, table: ConfigTable, lines: KeyLines) -> Table:
    mounts_at = lines.where("config", name, "mounts")
    outputs = table.codegen.outputs if table.codegen else {}
    layer = Layer(
        cmake=table.cmake,
        env=table.env,
        targets=table.targets,
        pass_env=table.pass_env,
        artifacts=table.artifacts,
        mounts=None if table.mounts is None else tuple((mount, mounts_at) for mount in table.mounts),
        cluster_paths=table.cluster_paths,
        cuda_archs=None if table.cuda_archs is None else tuple(dict.fromkeys(table.cuda_archs)),
        cuda_archs_as=table.cuda_archs_as,
        toolchain=table.toolchain,
        python=table.python,
        requires=table.requires,
        codegen=table.codegen.settings() if table.codegen else {},
        codegen_for={pattern: retry.settings() for pattern, retry in outputs.items()},
        command=table.command,
        package=table.package.model_dump(exclude_unset=True) if table.package else {},
        verify={"skip": False, **table.verify.model_dump(exclude_unset=True)} if table.verify else {},
        test=table.test.model_dump(exclude_unset=True) if table.test else {},
    )
    return Table(layer, table.extends, lines.where("config", name, "extends"))


def _syntax_error(error: ValueError, text: str) -> UsageError:
    if not isinstance(error, tomllib.TOMLDecodeError):
        return UsageError(f"{FILE_NAME} holds a number that is too long", "Put it in quotes.")
    reason, _, position = str(error).rpartition(" (at ")
    rows = text.rstrip().split("\n")
    found = re.match(r"line (\d+)", position)
    line = min(int(found[1]), len(rows)) if found else len(rows)
    row = rows[line - 1].strip(" \t\r")[:200]
    if not row.replace("\t", " ").isprintable():
        remedy = "Remove the invisible character shown, and end lines with LF or CRLF."
    elif reason == "Invalid value":
        remedy = 'Text needs straight quotes ("Release"); true and false are in lower case.'
    else:
        remedy = "Write each line as `key = value` or `[table]`, and each key or table once."
    return UsageError(f"{FILE_NAME}:{line}: not valid TOML: {printable(reason)}\n  {printable(row)}", remedy)


def _schema_error(error: ValidationError, lines: KeyLines) -> UsageError:
    first = error.errors()[0]
    path = ["from" if key == "from_" else str(key) for key in first["loc"]]
    reason = first.get("ctx", {}).get("error")
    if isinstance(reason, BadKey):
        return UsageError(f"{lines.where(*path, reason.key)}: {reason}", reason.remedy)
    # Every other type is checked in values.py, which gives a reason.
    cause = reason or f"expected a table, not {quoted(first['input'])}"
    key = path[-1] if path[-2:-1] in (["cmake"], ["env"], ["config"]) else path[-1].replace("_", "-")
    return UsageError(f"{lines.where(*path)}: {printable(key)}: {cause}", "Correct the value.")
