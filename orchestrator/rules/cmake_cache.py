"""Reads a build folder's CMakeCache.txt."""

import os
import re

from orchestrator.context import Context


def cache_entries(context: Context, folder: str) -> dict[str, str]:
    path = f"{folder}/CMakeCache.txt"
    text = os.fsdecode(context.files.read(path)) if context.files.digest(path) else ""
    return dict(re.findall(r"(?m)^([^#/:\n][^:\n]*):\w+=(.*)$", text))
