"""What one compile costs the coordinator, and what it costs on a worker beyond the compiler's own time.

A header of every source is edited, and one slot of a worker on a simulated machine compiles them all.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import synthetic
from benchmarks.peers import Peers
from benchmarks.sheet import Sheet, fill, spread
from tests.support.machines import Network

_STEPS = 300
_DEFINES = ["-DCMAKE_BUILD_TYPE=Release"]


def _compare(sheet: Sheet, folder: Path, flags: list[str], rounds: int) -> None:
    source = synthetic.write(folder / "source", _STEPS)
    with Network(folder / "machines") as network, Peers(source, folder / "peers", _DEFINES, 1) as peers:
        coordinator = network.coordinator(*flags).program()
        network.worker("one", "--slots=1")
        network.client.submit(source)
        bare, launcher, more, cpu = [], [], [], []
        for value in range(1, rounds + 1):
            synthetic.edit_header(source, value)
            ninja, before = peers.build("ninja")[1], sum(coordinator.cpu_times()[:2])
            result = network.client.submit(source)
            scale = 1000 / result.steps("compile").ran
            cpu.append((sum(coordinator.cpu_times()[:2]) - before) * scale)
            bare.append(ninja * scale)
            more.append((result.json["seconds"] - ninja) * scale)
            if not flags:
                launcher.append((peers.build("sccache")[1] - ninja) * scale)
    sheet.row("a compile under ninja", spread(bare, " ms"))
    if launcher:
        sheet.row("more with sccache alone", spread(launcher, " ms"))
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
