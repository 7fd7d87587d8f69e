"""What a killed or frozen worker adds to a build, beyond redoing its jobs. The compilers sleep.

`python -m benchmarks.lost_worker` exits with 1 if that is 15 s or more, with the default lease.
"""

import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.machines import Network, wait_until
from orchestrator.errors import OrchError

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


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder, "machines")) as network:
        (project := Path(folder, "project")).mkdir()
        files = {
            "CMakeLists.txt": _CMAKE,
            "slow.sh": f'sleep {JOB_SECONDS}; exec "$@"',
            "one.c": "",
            "two.c": "",
        }
        for name, text in files.items():
            (project / name).write_text(text)
        try:
            network.coordinator()
            network.worker("other", "--slots=1")
            network.client.submit(project)
            usual = _seconds(network, project, None)
            added = {
                name: _seconds(network, project, fault) - usual - JOB_SECONDS
                for name, fault in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP))
            }
        except OrchError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
    for name, seconds in added.items():
        print(f"a {name} worker adds {seconds:.1f} s to {usual:.1f} s (target: under {MOST_SECONDS})")
    return int(max(added.values()) >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
