"""A hundred builds in a row on one cluster must not grow its memory, its descriptors or the broker's keys.

Five kinds take turns: an edit, no change, a changed header with no cache, a new workspace, and a failure.
Their sources repeat, since a cache is meant to grow with new ones.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import redis

from benchmarks import synthetic
from benchmarks.sheet import Sheet, fill
from orchestrator.errors import OrchError
from tests.support.driver import Driver

_STEPS = 40
_NOISE = 1.03  # in memory, for the allocator's own ways


def _ten_builds(orch: Driver, source: Path) -> None:
    for value in (1, 2):
        synthetic.edit_source(source, value)
        orch.submit(source)
        orch.submit(source)
        synthetic.edit_header(source, value)
        orch.submit(source, "--no-cache")
        orch.submit(source, "--clean")
        (source / "parts/0/s0.c").write_text("#error on purpose\n")
        if orch.run("submit", source).status != 1:
            raise OrchError("a build that should fail did not")


def _census(orch: Driver) -> dict[str, int]:
    time.sleep(2)  # for the last build's bookkeeping
    daemon = orch.daemon()
    family = [daemon, *daemon.children(recursive=True)]
    sockets = Path(orch.run("cluster", "--json").json["address"].removeprefix("unix:")).parent
    stores = [redis.Redis(unix_socket_path=str(sockets / name)) for name in ("broker", "cache")]
    found = {
        "the coordinator's kB": daemon.memory_info().rss >> 10,
        "the others' kB": sum(each.memory_info().rss for each in family[1:]) >> 10,
        "descriptors": sum(each.num_fds() for each in family),
        "processes": len(family),
        "Redis keys": sum(len(list(store.scan_iter())) for store in stores),
    }
    for store in stores:
        store.close()
    return found


def measure(sheet: Sheet) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
        source, counts = synthetic.write(Path(folder, "source"), _STEPS), []
        for tens in (2, 5, 5):  # The first twenty fill the pools of threads and connections.
            for _ in range(tens):
                _ten_builds(orch, source)
            counts.append(_census(orch))
    for name, first in counts[0].items():
        text = f"{first:,} before; {counts[1][name]:,} after 50 builds; {counts[2][name]:,} after 100"
        sheet.row(name, text, counts[2][name] <= first * (_NOISE if name.endswith("kB") else 1))


if __name__ == "__main__":
    sys.exit(fill(measure))
