"""A lexical reading of one CMake file: its commands and the options it declares. Nothing is evaluated."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.text import MAX_BYTES

# What is never closed runs to the end of the file, which keeps the time linear.
_TOKEN = re.compile(
    r"""
      \#\[(?P<level>=*)\[ .*? (?:\](?P=level)\]|\Z)
    | \#[^\n]*
    | \[(?P<depth>=*)\[ (?P<bracket>.*?) (?:\](?P=depth)\]|\Z)
    | " (?P<quoted>(?:[^"\\]|\\.)*+) "?
    | (?P<word>(?:[^\s()\#"\\]|\\.)++)
    | (?P<parenthesis>[()])
    """,
    re.VERBOSE | re.DOTALL,
)
_OPTION_COMMAND = re.compile(r"(?:^|_)option(?:$|_)")


@dataclass(frozen=True)
class Command:
    name: str  # In lower case.
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class Option:
    name: str
    help: str
    default: str  # As written, so perhaps "${CUDA_FOUND}".


def read_commands(path: Path) -> list[Command]:
    """A file that cannot be read has no commands: CMake will report it, if it matters."""
    if not os.path.isfile(path):
        return []
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return list(_commands(file.read(MAX_BYTES)))
    except OSError:
        return []


def _commands(text: str) -> Iterator[Command]:
    name, depth = "", 0
    arguments: list[str] = []
    for token in _TOKEN.finditer(text):
        if token.lastgroup in (None, "level"):
            continue
        value = token[token.lastgroup or 0]
        if token.lastgroup == "parenthesis":
            if value == ")" and depth == 1:
                yield Command(name.lower(), tuple(arguments))
                arguments = []
            depth = depth + 1 if value == "(" else max(depth - 1, 0)
        elif depth:
            arguments.append(value)
        else:
            name = value


def is_constant(value: str) -> bool:
    return value.upper() in ("ON", "OFF", "TRUE", "FALSE", "YES", "NO", "1", "0")


def is_true(value: str) -> bool:
    """As CMake's if() judges a variable with this value."""
    false = ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND")
    return value.upper() not in false and not value.endswith("-NOTFOUND")


def minimum_version(commands: list[Command]) -> str:
    for command in commands:
        if command.name == "cmake_minimum_required" and len(command.arguments) > 1:
            found = re.match(r"[0-9]{1,9}(\.[0-9]{1,9}){1,3}", command.arguments[1])
            return found[0] if found else ""
    return ""


def wrappers(commands: list[Command]) -> set[str]:
    """The macros and functions that declare their first parameter as an option."""
    found: set[str] = set()
    name, parameters = "", ("", "")
    for command in commands:
        if command.name in ("macro", "function") and command.arguments:
            name, *rest = command.arguments
            parameters = ("${ARGV0}", f"${{{rest[0]}}}" if rest else "")
        elif command.name in ("endmacro", "endfunction"):
            name = ""
        elif name and (option := _declared(command, found)) and option.name in parameters:
            found.add(name.lower())
    return found


def options(commands: list[Command], wrappers: set[str]) -> list[Option]:
    declared = (_declared(command, wrappers) for command in commands)
    return [option for option in declared if option and re.fullmatch(r"\w[\w.+-]*", option.name, re.ASCII)]


def _declared(command: Command, wrappers: set[str]) -> Option | None:
    if not command.arguments:
        return None
    name, *rest = command.arguments
    if command.name == "set":
        is_switch = rest[1:3] == ["CACHE", "BOOL"] and "FORCE" not in rest[4:]
        return Option(name, "".join(rest[3:4]), rest[0]) if is_switch else None
    if command.name in wrappers or _OPTION_COMMAND.search(command.name):
        description, default = (*rest, "", "")[:2]
        if is_constant(description):  # Wrappers put these two in either order.
            description, default = default, description
        return Option(name, description, default or "OFF")
    return None
