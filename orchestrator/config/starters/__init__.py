"""Configs for projects that Orch knows. Each one's first line names the project, and files that show it."""

import os
from pathlib import Path
from typing import NamedTuple


class Starter(NamedTuple):
    project: str
    markers: list[str]
    text: str


def every() -> list[Starter]:
    found = []
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        text = path.read_text("utf-8")
        project, _, markers = text.partition("\n")[0].removeprefix("# ").partition(", known by ")
        found.append(Starter(project, markers.split(", "), text))
    return found


def find(checkout: Path) -> Starter | None:
    matches = (each for each in every() if all(os.path.isfile(checkout / name) for name in each.markers))
    return next(matches, None)
