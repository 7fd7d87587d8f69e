"""A cold build of 50,000 steps that each read another 500 headers, against one of a tenth the size.

It takes over half an hour. sccache is off, since the coordinator is what is measured.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import synthetic
from benchmarks.sheet import Sheet, fill
from tests.support.driver import Driver, peak_memory

_HEADERS = 500


def _build(sheet: Sheet, steps: int) -> tuple[float, float, float]:
    """The milliseconds of a step, those of the coordinator's CPU, and its peak in megabytes."""
    with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home"), {"ORCH_CACHE": "off"}) as orch:
        source = synthetic.write(Path(folder, "source"), steps, _HEADERS)
        daemon = orch.daemon()
        started, result = time.monotonic(), orch.submit(source)
        wall = (time.monotonic() - started) * 1000 / steps
        cpu, peak = sum(daemon.cpu_times()[:2]) * 1000 / steps, peak_memory(daemon) / 1e6
        attempts = (event.finished for event in orch.events(result) if event.finished)
        pace = statistics.median(each.seconds for each in attempts if each.stage == "compile") * 1000
    sheet.row(f"{steps:,} steps", f"{wall:.1f} ms a step, {cpu:.1f} of the coordinator's CPU; {peak:,.0f} MB")
    sheet.row("a compile itself", f"{pace:.1f} ms, which shows the machine's pace")
    return wall, cpu, peak


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000)
    steps = parser.parse_args().steps
    small, large = _build(sheet, steps // 10), _build(sheet, steps)
    sheet.at_most("a step's time, as a multiple", [large[0] / small[0]], 1.3)
    sheet.at_most("the coordinator's CPU", [large[1] / small[1]], 1.3)
    sheet.at_most("its memory", [large[2]], 1000, " MB")


if __name__ == "__main__":
    sys.exit(fill(measure))
