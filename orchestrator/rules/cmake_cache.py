"""Reads a build folder's CMakeCache.txt."""

import os
import re

from orchestrator.workspace.execution_root import ExecutionRoot


def cache_entries(root: ExecutionRoot, folder: str) -> dict[str, str]:
    path = f"{folder}/CMakeCache.txt"
    text = os.fsdecode(root.files.read(path)) if root.files.digest(path) else ""
    return dict(re.findall(r"(?m)^([^#/:\n][^:\n]*):\w+=(.*)$", text))
