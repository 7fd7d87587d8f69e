"""How `orch report` grows with a build's steps. The builds are simulated, and the rest is real.

`python -m benchmarks.report_size` exits with 1 if a step costs twice as much among 20,000 as among 2,000, or
if the page takes three times as long to open as that of a build with one step.
"""

import sys
import tempfile
import time
from pathlib import Path
from random import Random

from benchmarks.sheet import Sheet, fill
from orchestrator.errors import OrchError
from orchestrator.observe.profile import Pass, Profile, Vertex
from orchestrator.report import page
from orchestrator.report.findings import examine
from orchestrator.schedule.protocol import Need, Place
from orchestrator.wire.messages import Attempt, Build, Event
from tests.support.browser import visit

WORKERS, SLOTS = 16, 8


def simulated(steps: int) -> tuple[Build, list[Event], Profile]:
    random, free, moments = Random(0), [0.0] * (WORKERS * SLOTS), []
    for number in range(steps):
        slot, seconds = free.index(min(free)), random.lognormvariate(2, 1)
        began = Attempt(str(number), f"src/{number}.cc", "compile", f"worker-{slot // SLOTS}")
        ended = Attempt(began.id, began.step, began.stage, began.worker, 1, "ran", seconds, memory=1 << 28)
        moments += [Event(0, free[slot], started=began), Event(0, free[slot] + seconds, finished=ended)]
        free[slot] += seconds
    names = [f"worker-{number}" for number in range(WORKERS)]
    places = {name: Place(name, name, SLOTS, frozenset([Need.COMPILER])) for name in names}
    vertices = [Vertex([], [str(number)], Need.COMPILER.name) for number in range(steps)]
    build = Build("simulated", "cpu-linux", "/project", "", "succeeded", 0, max(free))
    return build, sorted(moments, key=lambda event: event.time), Profile("", [Pass("", {}, vertices)], places)


def measure(sheet: Sheet) -> None:
    making, opening = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for steps in (1, 1, 2000, 20_000):  # The first warms the browser up.
            recorded, path, began = simulated(steps), Path(folder, "report.html"), time.monotonic()
            path.write_text(page.render(examine(*recorded, [], [])), "utf-8")
            making[steps] = time.monotonic() - began
            document, console = visit(path)
            opening[steps] = time.monotonic() - began - making[steps]
            if console or f"{steps} attempts in" not in document:
                raise OrchError(f"the page was not drawn: {console}")
            print(
                f"{steps:>6} steps: {making[steps]:.1f} s to make, {opening[steps]:.1f} s to open, "
                f"{path.stat().st_size >> 10:,} kB"
            )
    sheet.at_most("a step, against 2,000", [making[20_000] / making[2000] / 10], 2)
    sheet.at_most("opening, against one step", [opening[20_000] / opening[1]], 3)


if __name__ == "__main__":
    sys.exit(fill(measure))
