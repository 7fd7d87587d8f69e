"""Build again and again on a cluster whose workers, Redis servers and coordinator keep failing.

`python -m tests.soak.chaos [--seed N] [--count N]` exits with 1 if a build fails or differs from ninja's by a
byte, or if a process or a temporary file is left. It runs in new namespaces, so all that it finds is its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from random import Random

import psutil

from orchestrator.client.api import Api
from orchestrator.client.client import Submitted
from orchestrator.client.link import Link
from orchestrator.client.submit import Submission, submit
from orchestrator.errors import OrchError
from orchestrator.launch.embedded.home import Home
from tests.soak.unruly import FAULTS, PARTS, TOKEN, WORKERS, Unruly
from tests.support.driver import write_files
from tests.support.machines import cut_off

LEASE = 2
CHECKOUTS = 2
_SOURCES = 16
_SCRATCH = Path("/tmp/chaos")
_CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(chaos C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY out)
add_custom_command(OUTPUT value.h DEPENDS value.txt
  COMMAND sh ${CMAKE_SOURCE_DIR}/generate.sh ${CMAKE_SOURCE_DIR})
add_custom_command(OUTPUT other/value.h DEPENDS value.txt WORKING_DIRECTORY other
  COMMAND sh ${CMAKE_SOURCE_DIR}/generate.sh ${CMAKE_SOURCE_DIR})
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/other)
include_directories(${CMAKE_BINARY_DIR})
file(GLOB parts part_*.c)
add_library(parts STATIC ${parts} value.h)
add_executable(app main.c other/value.h)
target_link_libraries(app parts)
"""
# A fault may well find it half done.
_GENERATE = 'printf "#define VALUE " > value.h; sleep 0.2; cat "$1/value.txt" >> value.h\n'


def _write_project(folder: Path) -> None:
    calls = [f"part_{number}()" for number in range(_SOURCES)]
    files = {f"{call[:-2]}.c": f'#include "value.h"\nint {call} {{ return VALUE; }}\n' for call in calls}
    files["main.c"] = f'#include "other/value.h"\nint {", ".join(calls)};\n'
    files["main.c"] += f"int main() {{ return {' + '.join(calls)} - VALUE; }}\n"
    files |= {"CMakeLists.txt": _CMAKE, "generate.sh": _GENERATE, "value.txt": "0\n"}
    files["orch.toml"] = '[config.cpu-linux]\nartifacts = ["build/out/app"]\n'
    write_files(folder, files)


def _build_all(api: Api, checkout: Path, values: range, tally: Counter[str]) -> None:
    """Each value changes every object."""
    reference, out = checkout.with_suffix(".ninja"), checkout.with_suffix(".out")
    _write_project(checkout)
    configure = ["cmake", "-GNinja", "-DCMAKE_BUILD_TYPE=Release", f"-S{checkout}", f"-B{reference}"]
    subprocess.run(configure, check=True, capture_output=True)
    for value in values:
        (checkout / "value.txt").write_text(f"{value}\n")
        asked = Submission(checkout, out=out, remote=True)
        submitted = Submitted(*submit(asked, Home(_SCRATCH / "client"), lambda: api, lambda _: None))
        events = list(submitted.events())
        build = submitted.build
        if build.state != "succeeded":
            raise OrchError(f"build {value} {build.state}: {build.failure}")
        if [event.number for event in events] != list(range(1, len(events) + 1)):
            raise OrchError(f"build {value}: its events are not each told once")
        submitted.download()
        subprocess.run(["ninja", "-j1"], cwd=reference, check=True, capture_output=True)
        if (out / "app").read_bytes() != (reference / "out/app").read_bytes():
            raise OrchError(f"build {value} differs from ninja's")
        done = [e.finished for e in events if e.finished and e.finished.outcome in ("ran", "cached")]
        tally.update(asdict(build.faults), builds=1, steps=len({attempt.step for attempt in done}))
        tally.update(f"remote {each.stage}" for each in done if each.worker and each.stage != "compile")
        tally.update(repeated=len(done) - len({attempt.step for attempt in done}))
        if tally["builds"] % 20 == 0:
            print(_listed(tally), flush=True)


def _torment(cluster: Unruly, random: Random, done: threading.Event) -> Counter[str]:
    """One or two parts at a time, for up to twice the lease."""
    dealt = Counter[str]()
    with ThreadPoolExecutor(2) as pool, (_SCRATCH / "faults").open("w") as log:
        while not done.wait(random.uniform(0, 5)):
            parts = random.sample(PARTS, random.randint(1, 2))
            blows = [(part, random.choice(FAULTS), random.uniform(0, 2 * LEASE)) for part in parts]
            if "coordinator" in parts:  # Its links are also the other part's.
                blows = [blows[parts.index("coordinator")]]
            print(time.strftime("%T"), blows, file=log, flush=True)
            list(pool.map(lambda blow: cluster.suffer(*blow), blows))
            dealt.update(f"{'worker' if part in WORKERS else part} {fault}" for part, fault, _ in blows)
    return dealt


def _leftovers(cluster: Unruly) -> list[str]:
    """While the cluster idles, and then once it has stopped."""
    time.sleep(5 * LEASE)
    found = [str(child) for part in cluster.parts.values() for child in part.children()]
    found += [str(path) for name in ("scratch", "incoming") for path in _SCRATCH.glob(f"*/home/**/{name}/*")]
    cluster.stop()
    found += [str(process) for process in psutil.process_iter() if process.pid not in (1, os.getpid())]
    found += [str(path) for path in _SCRATCH.parent.iterdir() if path != _SCRATCH]
    logs = (part.log for part in cluster.parts.values())
    return found + [log[log.index("Traceback") :][:3000] for log in logs if "Traceback" in log]


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))


def _run(seed: int, count: int) -> None:
    cluster, tally, done = Unruly(_SCRATCH, LEASE), Counter[str](), threading.Event()
    api = Api(Link(cluster.address, TOKEN))
    api.builds(limit=1)
    with ThreadPoolExecutor(CHECKOUTS + 1) as pool:
        tormenting = pool.submit(_torment, cluster, Random(seed), done)
        shares = [range(first + 1, count + 1, CHECKOUTS) for first in range(CHECKOUTS)]
        try:
            list(pool.map(lambda each: _build_all(api, _SCRATCH / str(each[0]), each, tally), shares))
        finally:
            done.set()
            tormenting.result()  # A part that ended by itself explains a failure best.
        print(f"faults: {_listed(tormenting.result())}\nin all: {_listed(tally)}", flush=True)
    if left := _leftovers(cluster):
        raise OrchError("\n".join(["left behind:", *left]))
    print("Nothing is left behind.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a folder for the cluster's logs and state")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        words = cut_off()
        with tempfile.TemporaryDirectory() as folder:
            words += ["--bind", str(arguments.keep or folder), str(_SCRATCH), "--setenv", "TMPDIR", "/tmp"]
            return subprocess.call(
                [*words, sys.executable, "-m", "tests.soak.chaos", "--inside", *sys.argv[1:]]
            )
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    try:
        _run(arguments.seed, max(CHECKOUTS, arguments.count))
    except OrchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
