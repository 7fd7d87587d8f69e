"""Asks CTest which tests a build folder has, and reads their properties as it does."""

import json
import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from orchestrator.action.model import Action, Mode, Volatile, Writes
from orchestrator.engine.engine import Engine
from orchestrator.errors import UsageError
from orchestrator.executors.executor import RunOptions
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.sandbox import overlay
from orchestrator.wire.messages import Test

_LISTING_SECONDS = 600  # GoogleTest's discovery runs the programs.
_PIECE = re.compile(r"\\(.)|\[(\^?)(\]?[^]]*)\]|(.)", re.DOTALL)


@dataclass(frozen=True)
class Case:
    """One test. It has no `argv` if CTest cannot find its program."""

    name: str
    argv: tuple[str, ...]
    folder: str
    properties: Mapping[str, Any]
    timeout: float = math.inf

    def listed(self, name: str) -> Sequence[str]:
        return list(self.properties.get(name) or ())

    @property
    def reads_output(self) -> bool:
        return any(name.endswith("_REGULAR_EXPRESSION") for name in self.properties)

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        base = dict(given)
        base.update(each.partition("=")[::2] for each in self.listed("ENVIRONMENT") if "=" in each)
        found = dict(base)
        for each in self.listed("ENVIRONMENT_MODIFICATION"):
            name, _, change = each.partition("=")
            operation, _, value = change.partition(":")
            if operation in ("reset", "unset"):
                found.pop(name, None)
                found |= {name: base[name]} if operation == "reset" and name in base else {}
            else:
                old = "" if operation == "set" else found.get(name, "")
                between = {"path": ":", "cmake": ";"}.get(operation.partition("_")[0], "") if old else ""
                found[name] = (
                    value + between + old if operation.endswith("prepend") else old + between + value
                )
        return found


def matches(pattern: str, text: str) -> bool:
    """CMake's expressions have no classes such as `\\d`, no counts, and no lines."""

    def piece(found: re.Match[str]) -> str:
        if found[3] is not None:
            return f"[{found[2]}{'-'.join(map(re.escape, found[3].split('-')))}]"
        return re.escape(found[1]) if found[1] else {"$": r"\Z", "{": r"\{"}.get(found[4], found[4])

    with suppress(re.error):  # CTest takes a malformed one for one that matches nothing.
        return bool(re.search(_PIECE.sub(piece, pattern), text, re.DOTALL))
    return False


async def cases_in(engine: Engine, folder: str, asked: Test) -> list[Case]:
    """With the fixtures of those that are selected, as CTest adds them."""
    root = engine.root
    if not root.files.digest(f"{folder}/CTestTestfile.cmake"):
        return []
    cache = cache_entries(root, folder)
    flags = [("-R", asked.names), ("-E", asked.excluded_names), ("-C", cache.get("CMAKE_BUILD_TYPE", ""))]
    flags += [*(("-L", each) for each in asked.labels), *(("-LE", each) for each in asked.excluded_labels)]
    words = [cache.get("CMAKE_CTEST_COMMAND", "ctest"), "--show-only=json-v1"]
    words += (word for pair in flags if pair[1] for word in pair)
    with overlay.temporary(root.workspace.scratch) as layer:
        script = f"exec {shlex.join(words)} > {shlex.quote(root.sandbox.scratch_of(layer))}/tests.json"
        action = Action(argv=("/bin/sh", "-c", script), folder=folder, writes=Writes.DISCARD)
        options = RunOptions(layer=layer, timeout=_LISTING_SECONDS, mode=Mode(untraced=Volatile.PTRACE))
        result = await engine.executor.run(action, options)
        text = os.fsdecode((layer / "scratch/tests.json").read_bytes())
    if not result.succeeded or not (start := re.search(r"(?m)^\{$", text)):
        cause = root.for_user(f"{result.output}{text}").strip()[-1500:]
        raise UsageError(
            f"CTest cannot list the tests:\n{cause}", "Mend the expression, or the test's script."
        )
    if start.start() and (
        complaint := re.search(r"RegularExpression::compile\(\): *(.*)", text[: start.start()])
    ):
        raise UsageError(f"CMake cannot read the expression: {complaint[1]}", "Mend -R, -E, -L or -LE.")
    timeout = _default_timeout(engine, folder)
    return [_case(row, folder, timeout) for row in json.loads(text[start.start() :], strict=False)["tests"]]


def _case(row: Mapping[str, Any], folder: str, timeout: float) -> Case:
    properties = {each["name"]: each["value"] for each in row.get("properties", ())}
    timeout = properties.get("TIMEOUT", timeout) or math.inf
    after_match = properties.get("TIMEOUT_AFTER_MATCH")
    timeout += after_match.get("timeout", 0) if isinstance(after_match, dict) else 0
    own = os.path.join(folder, properties.get("WORKING_DIRECTORY", ""))
    return Case(row["name"], tuple(row.get("command", ())), os.path.normpath(own), properties, timeout)


def _default_timeout(engine: Engine, folder: str) -> float:
    with suppress(OSError):
        if found := re.search(
            rb"(?m)^TimeOut: *(\d+)", engine.root.files.read(f"{folder}/DartConfiguration.tcl")
        ):
            return int(found[1])
    return 0
