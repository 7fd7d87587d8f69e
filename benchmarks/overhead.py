"""What one compile costs the coordinator, and what it costs on a worker beyond the compiler's own time.

A header of every source is edited, and one slot of a worker on a simulated machine compiles them all.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import synthetic
from benchmarks.driver import run
from benchmarks.machines import Network
from benchmarks.sheet import Sheet, fill, seconds, spread

_STEPS = 300


def _compare(sheet: Sheet, folder: Path, flags: list[str], rounds: int) -> None:
    source, build = synthetic.write(folder / "source", _STEPS), folder / "build"
    run(["cmake", "-GNinja", "-B", build, "-DCMAKE_BUILD_TYPE=Release"], source)
    with Network(folder / "machines") as network:
        coordinator = network.coordinator(*flags).program()
        network.worker("one", "--slots=1")
        network.client.submit(source)
        bare, more, cpu = [], [], []
        for value in range(1, rounds + 1):
            synthetic.edit_header(source, value)
            ninja, before = seconds(lambda: run(["ninja", "-j1"], build)), sum(coordinator.cpu_times()[:2])
            result = network.client.submit(source)
            scale = 1000 / result.steps("compile").ran
            cpu.append((sum(coordinator.cpu_times()[:2]) - before) * scale)
            bare.append(ninja * scale)
            more.append((result.json["seconds"] - ninja) * scale)
    sheet.row("a compile under ninja", spread(bare, " ms"))
    sheet.at_most("more on a worker", more, 30, " ms")
    sheet.at_most("the coordinator's CPU", cpu, 5, " ms")


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    for title, flags in (("with sccache", []), ("without", ["--cache=off"])):
        print(title, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            _compare(sheet, Path(folder), flags, rounds)


if __name__ == "__main__":
    sys.exit(fill(measure))
