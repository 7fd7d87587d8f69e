"""A recorded build on 64 slots of 8 real workers, against `ninja -j64` and distcc. The compilers SLEEP.

Each step sleeps for its recorded time, so that one small machine can stand for many. Orch's time is that of
its second build, from a new workspace, and one of its slots is the coordinator's.
"""

import argparse
import operator
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.peers import Peers
from benchmarks.sheet import Sheet, fill, seconds
from tests.support import recording, servers
from tests.support.machines import Network
from tests.support.simulation import lower_bound

_WORKERS, _SLOTS = 8, 64
# distcc passes this flag on, as it would no -D. Its run of the preprocessor is free.
_COMPILER = """#!/bin/sh
case " $* " in *" -E "*) exec cc "$@";; esac
for word; do case $word in -frandom-seed=*) sleep "${word#*=}";; esac; done
exec cc "$@"
"""


def write_project(folder: Path, build: recording.Recording) -> Path:
    """Each step becomes a target."""
    folder.mkdir()
    pools = " ".join(f"{name}_={depth}" for name, depth in build.pools.items())
    lines = [
        "cmake_minimum_required(VERSION 3.20)",
        "set(CMAKE_C_COMPILER ${CMAKE_SOURCE_DIR}/sleeping-cc)",
        "project(wide C)",
        f"set_property(GLOBAL PROPERTY JOB_POOLS {pools})",
    ]
    for number, step in enumerate(build.steps):
        name, pool = f"s{number}", f"{step.pool}_" if step.pool else ""
        if step.kind in ("compile", "cuda"):
            (folder / f"{name}.c").write_text(f"int {name};\n")
            lines.append(f"add_library({name} OBJECT {name}.c)")
            lines.append(f"target_compile_options({name} PRIVATE -frandom-seed={step.seconds})")
            lines += [f"set_property(TARGET {name} PROPERTY JOB_POOL_COMPILE {pool})"] if pool else []
        elif step.kind:
            command = f"COMMAND sleep {step.seconds} COMMAND touch {name}.out"
            command += f" JOB_POOL {pool}" if pool else ""
            lines.append(f"add_custom_command(OUTPUT {name}.out {command})")
            lines.append(f"add_custom_target({name} ALL DEPENDS {name}.out)")
        else:
            lines.append(f"add_custom_target({name})")
        lines += (f"add_dependencies({name} s{need})" for need in step.needs)
    (folder / "CMakeLists.txt").write_text("\n".join([*lines, ""]))
    (folder / "orch.toml").write_text('[config.cpu-linux]\nartifacts = ["build/*.out"]\n')
    (folder / "sleeping-cc").write_text(_COMPILER)
    (folder / "sleeping-cc").chmod(0o755)
    return folder


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="llama-cpp-python", choices=recording.names())
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    build = recording.load(arguments.name)
    bound, work = lower_bound(build.steps, _SLOTS), [step.seconds for step in build.steps if step.kind]
    print(
        f"{len(work)} sleeping steps of {sum(work) / len(work):.1f} s on average; the bound is {bound:.1f} s"
    )
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder, "machines")) as network:
        Path(folder).chmod(0o755)  # distccd gives up root.
        source = write_project(Path(folder, "source"), build)
        network.coordinator("--slots=1")
        for number in range(_WORKERS):
            network.worker(f"w{number}", f"--slots={_SLOTS // _WORKERS - (not number)}")
        submit = partial(network.client.submit, source, "--clean", "--no-cache")
        sheet.row("orch, first build", f"{seconds(submit):.2f} s")
        with (
            servers.distcc(_WORKERS, _SLOTS // _WORKERS, [source / "sleeping-cc"]) as hosts,
            Peers(source, Path(folder, "peers"), [], _SLOTS, hosts=hosts) as peers,
        ):
            contenders = {name: partial(peers.cold, name) for name in ("ninja", "distcc")}
            times = sheet.in_turns({"orch": partial(seconds, submit), **contenders}, arguments.rounds)
    sheet.at_most("against the bound", [each / bound for each in times["orch"]], round(1 / 0.92, 3))
    for name, target in (("ninja", 1.05), ("distcc", 1)):
        sheet.at_most(f"against {name}", [*map(operator.truediv, times["orch"], times[name])], target)


if __name__ == "__main__":
    sys.exit(fill(measure))
