"""One user's 2,000 compiles fill the cluster, and another submits one file. Each compile also sleeps."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import synthetic
from benchmarks.sheet import Sheet, fill
from orchestrator.client import Client
from tests.support.driver import write_files
from tests.support.machines import Network, wait_until

_COMPILES, _SECONDS = 2000, 5
_SMALL = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(small C)\nadd_executable(app main.c)\n",
    "main.c": "int main(void) { return 0; }\n",
}


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, help="where to keep the small build's report")
    report = parser.parse_args().report
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder, "machines")) as network:
        network.coordinator()
        for name in ("one", "two"):
            network.worker(name, "--slots=2")
        alice, bob = (network.client.run("token", "create", name).stdout.strip() for name in ("alice", "bob"))
        large = synthetic.write(Path(folder, "large"), _COMPILES + _COMPILES // 100 + 1)
        small = write_files(Path(folder, "small"), _SMALL)
        write_files(large, {"slow": f'sleep {_SECONDS}; exec "$@"'})
        slow = "-DCMAKE_C_COMPILER_LAUNCHER=sh;/orch/src/slow"
        network.client.submit(large, "--detach", slow, ORCH_TOKEN=alice)
        wait_until(lambda: all(each["running"] >= 4 for each in network.workers().values()))
        result = network.client.submit(small, "--timeout=60s", ORCH_TOKEN=bob)
        events = list(Client(network.address, bob).find(result.json["id"]).events())
        configured = next(
            each.time for each in events if each.finished and each.finished.stage == "configure"
        )
        ended = next(each for each in events if each.finished and each.finished.stage == "compile")
        assert ended.finished
        sheet.at_most("its compile waits", [ended.time - ended.finished.seconds - configured], _SECONDS, " s")
        told = {each.progress.waiting for each in events if each.progress} - {""}
        sheet.row("its status said", "; ".join(sorted(told)), any("alice" in each for each in told))
        if report:
            network.client.run("report", small, ORCH_TOKEN=bob)
            shutil.copyfile(small / "dist/cpu-linux/orch-report.html", report)


if __name__ == "__main__":
    sys.exit(fill(measure))
