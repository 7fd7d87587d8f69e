"""What a killed or frozen worker adds to a build, beyond redoing its jobs. The compilers sleep.

`python -m benchmarks.lost_worker` exits with 1 if that is over 15 s, with the default lease.
"""

import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sheet import Sheet, fill
from orchestrator.errors import OrchError
from tests.support.driver import write_files
from tests.support.machines import Network, wait_until

JOB_SECONDS, MOST_SECONDS = 4, 15
_CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(p C)
set(CMAKE_C_COMPILER_LAUNCHER sh ${CMAKE_SOURCE_DIR}/slow.sh)
add_library(parts one.c two.c)
"""


def _seconds(network: Network, project: Path, fault: signal.Signals | None) -> float:
    """With one job for each worker, nothing else can hide the wait."""
    victim = network.worker(fault.name if fault else "spared", "--slots=1")
    time.sleep(2)  # for Celery to have connected
    id = network.client.run("submit", project, "--clean", "--no-cache", "--detach").stdout.strip()
    wait_until(lambda: network.workers()[victim.folder.name]["running"])
    if fault:
        victim.program().send_signal(fault)
    result = network.client.run("watch", id, "--json").json
    if result["state"] != "succeeded" or result["faults"]["lost"] != bool(fault):
        raise OrchError(f"the build did not go as planned: {result}")
    victim.process.kill()
    wait_until(lambda: victim.folder.name not in network.workers())
    return float(result["seconds"])


def measure(sheet: Sheet) -> None:
    files = {"CMakeLists.txt": _CMAKE, "slow.sh": f'sleep {JOB_SECONDS}; exec "$@"', "one.c": "", "two.c": ""}
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder, "machines")) as network:
        project = write_files(Path(folder, "project"), files)
        network.coordinator()
        network.worker("other", "--slots=1")
        network.client.submit(project)
        usual = _seconds(network, project, None)
        for name, fault in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
            added = _seconds(network, project, fault) - usual - JOB_SECONDS
            sheet.at_most(f"a {name} worker adds", [added], MOST_SECONDS, " s")


if __name__ == "__main__":
    sys.exit(fill(measure))
