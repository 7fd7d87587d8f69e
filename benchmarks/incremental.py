"""A submit with nothing changed, and one after an edit to one source, against ninja."""

import argparse
import itertools
import operator
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import synthetic
from benchmarks.sheet import Sheet, fill, seconds
from orchestrator.errors import OrchError
from tests.support.driver import SLOTS, Driver, run


def compare(sheet: Sheet, orch: Driver, source: Path, build: Path, rounds: int) -> None:
    """Both have built `source` before. Each finds its own edit."""
    values, ninja = itertools.count(os.getpid()), partial(run, ["ninja", f"-j{SLOTS}"], build)

    def after_an_edit(make: Callable[[], object], program: Path) -> float:
        synthetic.edit_source(source, value := next(values))
        took = seconds(make)
        if run([program], build) != str(value):
            raise OrchError(f"{program} lacks the edit")
        return took

    contenders: dict[str, tuple[Callable[[], object], Path]] = {
        "ninja": (ninja, build / "app"),
        "orch": (partial(orch.submit, source), source / "dist/cpu-linux/app"),
    }
    for make, _ in contenders.values():
        make()
    times = sheet.in_turns({name: partial(seconds, make) for name, (make, _) in contenders.items()}, rounds)
    sheet.at_most("nothing changed: more by", [*map(operator.sub, times["orch"], times["ninja"])], 0.25, " s")
    times = sheet.in_turns({name: partial(after_an_edit, *pair) for name, pair in contenders.items()}, rounds)
    sheet.at_most("one edit: more by", [*map(operator.sub, times["orch"], times["ninja"])], 0.5, " s")


def prepare(orch: Driver, source: Path, build: Path) -> None:
    run(["cmake", "-GNinja", "-B", build, "-DCMAKE_BUILD_TYPE=Release"], source)
    run(["ninja"], build)
    orch.submit(source, ORCH_CACHE="off")  # which halves the wait


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", type=int, default=[3000, 30_000])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    for steps in arguments.steps:
        print(f"{steps:,} steps", flush=True)
        with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
            source, build = synthetic.write(Path(folder, "source"), steps), Path(folder, "build")
            prepare(orch, source, build)
            compare(sheet, orch, source, build, arguments.rounds)


if __name__ == "__main__":
    sys.exit(fill(measure))
