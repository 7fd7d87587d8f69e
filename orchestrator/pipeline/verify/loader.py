"""Asks the system's loader where it finds each binary's libraries."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.errors import ClusterError
from orchestrator.pipeline.verify.environment import TestEnvironment

_LIST = r"""
command -V ldd && xargs -0 -n1 sh -c 'ldd "$0" 2>&1; printf "\0"' <"$0/files" >"$0/listed"
"""
_LIBRARY = re.compile(r"(?m)^\t(.+?) => (?:not found|(.+) \(0x[\da-f]+\))$|^\t(/.+) \(0x[\da-f]+\)$")
_VERSION = re.compile(r"version `(\S+)' not found")


@dataclass(frozen=True)
class Loaded:
    places: dict[str, str]  # of all that it needs, directly or not, by name. Empty for one that is not found.
    missing_versions: tuple[str, ...]


async def ask(test_env: TestEnvironment, paths: Sequence[str]) -> list[Loaded]:
    if not paths:
        return []
    (test_env.task.scratch / "files").write_bytes(b"\0".join(map(os.fsencode, paths)))
    seen_at = test_env.task.scratch_seen_at
    finished = await test_env.run(["/bin/sh", "-c", _LIST, seen_at])
    answers = (
        os.fsdecode((test_env.task.scratch / "listed").read_bytes()).split("\0") if finished.succeeded else []
    )
    if len(answers) <= len(paths):
        raise ClusterError(
            f"cannot ask the loader: {finished.output.strip()[-300:]}", "Install ldd on the coordinator."
        )
    return [
        Loaded(
            {name or path: place or path for name, place, path in _LIBRARY.findall(answer)},
            tuple(_VERSION.findall(answer)),
        )
        for answer in answers[: len(paths)]
    ]
