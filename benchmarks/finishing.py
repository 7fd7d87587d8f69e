"""What packaging and verifying add to a build. The other benchmarks fetch plain artifacts."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.sheet import Sheet, fill, spread
from benchmarks.subjects import copy_example
from tests.support.driver import Driver

_STAGES = ("package", "verify")


def _spans(orch: Driver, source: Path) -> list[float]:
    """Each stage's seconds, from its first attempt's start to its last one's end."""
    events = list(orch.events(orch.submit(source, "--config=gpu-linux", "--clean")))
    timed = [(attempt.stage, each.time) for each in events if (attempt := each.started or each.finished)]
    times = ([at for stage, at in timed if stage == name] for name in _STAGES)
    return [max(each) - min(each) for each in times]


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
        source = copy_example(Path(folder, "source"))
        first, *later = (_spans(orch, source) for _ in range(rounds + 1))
    for stage, once, *others in zip(_STAGES, first, *later, strict=True):
        sheet.row(stage, f"{spread(others, ' s')}; {once:.2f} s on a new cluster")


if __name__ == "__main__":
    sys.exit(fill(measure))
