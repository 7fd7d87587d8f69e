"""Replays the frameworks' builds. The compilers are FAKE; configure, generators, links and wheels are real.

The cluster has a coordinator and workers on simulated machines. sccache is off, since it would run the real
preprocessor for every source, and two cores cannot do that for many slots.
"""

import argparse
import shutil
import sys
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.frameworks import again, compilers, tracing
from benchmarks.frameworks.build import try_wheel
from benchmarks.frameworks.checkout import CONFIG, Framework
from benchmarks.frameworks.compilers import CONFIG_FLAGS
from benchmarks.frameworks.plain import plain_times
from benchmarks.frameworks.system import NAMES
from benchmarks.frameworks.watching import Watched, watch
from benchmarks.sheet import Sheet, fill
from orchestrator.wire.messages import Event
from tests.support.driver import peak_memory
from tests.support.machines import Machine, Network
from tests.support.simulation import lower_bound

_WORKERS, _SLOTS = 2, 128
_FOR_TOOLS = ("CC", "CXX", "LDFLAGS")
_TARGETS = {"onnxruntime": "onnxruntime", "pytorch": "torch_cpu"}


@dataclass(frozen=True)
class _Replay:
    framework: Framework
    folder: Path
    network: Network
    coordinator: psutil.Process
    workers: list[Machine]
    log: Callable[[], str]


@contextmanager
def _cluster(framework: Framework, pace: float, workers: int, slots: int) -> Iterator[_Replay]:
    """Only the coordinator's Python environments outlast it."""
    folder, machines = compilers.check_out(framework), framework.store.with_name("machines")
    compilers.set_pace(framework, pace)
    pythons, kept = machines / "coordinator/home/coordinator/pythons", machines.with_name("pythons")
    shutil.rmtree(machines, ignore_errors=True)
    for each in (pythons.parent, kept):
        each.mkdir(parents=True, exist_ok=True)
    kept.rename(pythons)
    try:
        with Network(machines) as network:
            coordinator = network.coordinator("--cache=off", isolated=False, **tracing.LOGGED)
            flags = (f"--slots={slots // workers}", "--memory=256G")
            started = [network.worker(f"w{number}", *flags) for number in range(workers)]
            yield _Replay(framework, folder, network, coordinator.program(), started, lambda: coordinator.log)
    finally:
        pythons.rename(kept)
        shutil.rmtree(machines)


def _overhead(sheet: Sheet, framework: Framework, pace: float) -> None:
    """The compilers answer at once."""
    with _cluster(framework, 0, 1, 2) as replay:
        client, coordinator, folder = replay.network.client, replay.coordinator, replay.folder
        received: list[int] = []

        def note_bytes(event: Event) -> None:
            if event.finished and event.finished.worker and not received:
                received.append(replay.workers[0].received())

        with tracing.measured(coordinator, replay.log) as cost:
            cold = watch(client, coordinator, folder, *CONFIG_FLAGS, listener=note_bytes)
        cost.tell(sheet)
        waited = cold.ends()[0] - cold.compiling()[0]
        sheet.row("a new worker's first compile", f"{received[0] / 1e6:.1f} MB and {waited:.2f} s to its end")
        sheet.row("sent to it in all", f"{replay.workers[0].received() / 1e6:.0f} MB")
        count = cold.build.steps["compile"].ran
        sheet.row("cold", f"{cold.build.seconds:.0f} s for {count} compiles")
        sheet.at_most("CPU, a compile that runs", [1000 * cold.cpu(*cold.compiling()) / count], 10, " ms")
        ends = cold.ends()
        later = cold.cpu(ends[count // 4], ends[-1]) / (count - count // 4)
        sheet.row("after the first quarter", f"{1000 * later:.1f} ms")
        compilers.edit(framework, folder)
        edit = watch(client, coordinator, folder, *CONFIG_FLAGS)
        whole = edit.cpu(edit.events[0].time, edit.events[-1].time)
        sheet.row(
            "one source edited",
            f"{edit.build.seconds:.0f} s, with {whole:.1f} s of the coordinator's CPU; "
            f"{edit.build.steps['codegen'].ran} generators ran",
        )
        if (
            framework.name == "pytorch"
        ):  # With no command of its own, a project's clean steps are not checked.
            sheet.at_most("CPU, a compile that does not", [1000 * _checking(edit)], 1, " ms")
        sheet.at_most("the coordinator's memory", [peak_memory(coordinator) / 1e9], 1, " GB")
        sheet.at_most("the slowest `orch status`", [max(cold.answers + edit.answers)], 1, " s")
        if compilers.has_objects(framework):
            summary = client.run("fetch", cold.build.id, "--json").json
            sheet.row("its wheel", try_wheel(framework.name, summary))
            _compare_wheel(sheet, framework, summary)


def _checking(edit: Watched) -> float:
    """The CPU's seconds for each step, from the graph's first progress until all compiles were checked."""
    compiles = edit.build.steps["compile"].current
    counts = [(each.time, each.progress) for each in edit.events if each.progress]
    counts = [(time, progress) for time, progress in counts if progress.total >= compiles]
    (start, first), (end, last) = counts[0], next(each for each in counts if each[1].done >= compiles)
    return edit.cpu(start, end) / (last.done - first.done)


def _target(sheet: Sheet, framework: Framework, pace: float) -> None:
    with _cluster(framework, 0, 1, 2) as replay:
        target = _TARGETS[framework.name]
        # With a target no setup.py runs, which would turn these variables into CMake's options.
        variables = tomllib.loads(framework.config)["config"][CONFIG].get("env", {})
        flags = [f"-D{name}={value}" for name, value in variables.items() if name not in _FOR_TOOLS]
        result = replay.network.client.submit(replay.folder, *CONFIG_FLAGS, "--target", target, *flags)
        names = ", ".join(Path(each["path"]).name for each in result.json["artifacts"])
        sheet.row(f"--target {target}", f"{result.steps('compile').ran} compiles: {names}")


def _wide(sheet: Sheet, framework: Framework, pace: float) -> None:
    """The compilers take their recorded times. The first build has only estimates, and cold workers."""
    times = plain_times(framework)
    steps = [
        each._replace(seconds=each.seconds * pace) if each.kind == "compile" else each for each in times.steps
    ]
    bound = times.outside_ninja + lower_bound(steps, _SLOTS)
    sheet.row("the bound", f"{bound:.1f} s, of which {times.outside_ninja:.1f} s lie outside ninja")
    with _cluster(framework, pace, _WORKERS, _SLOTS) as replay:
        for label in ("first build", "with recorded costs"):
            flags = (*CONFIG_FLAGS, "--clean", "--no-cache", "--no-verify")
            watched = watch(
                replay.network.client, replay.coordinator, replay.folder, *flags, asks_status=False
            )
            lost = [each.reason for each in watched.attempts() if each.fault == "lost"]
            submitted, (first, last), packed = watched.events[0].time, watched.compiling(), watched.packed()
            parts = f"{first - submitted:.0f} s to the first compile, {last - first:.0f} s to the last's end"
            sheet.row(label, f"{packed - submitted:.1f} s to the wheel: {parts}")
            sheet.row("jobs lost", f"{len(lost)} {'; '.join(set(lost))}", not lost)
            sheet.at_most("against the bound", [(packed - submitted) / bound], 1.1)


def _members(wheel: Path) -> set[tuple[str, int, int]]:
    with zipfile.ZipFile(wheel) as archive:
        return {(each.filename, each.file_size, each.CRC) for each in archive.infolist()}


def _compare_wheel(sheet: Sheet, framework: Framework, summary: Any) -> None:
    replayed, real = _members(Path(summary["artifacts"][0]["path"])), _members(framework.real_wheel)
    others = sorted({name for name, *_ in replayed ^ real})
    text = f"{len(replayed):,} files, and {len(others)} differ in size or CRC {' '.join(others[:5])}"
    sheet.row("against the real wheel", text, not others)


_PARTS = {
    "overhead": _overhead,
    "target": _target,
    "wide": _wide,
    "again": again.measure_submit,
    "develop": again.measure_develop,
}


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=[*NAMES, []], help=" or ".join(NAMES))
    parser.add_argument("--only", action="append", choices=_PARTS)
    parser.add_argument("--pace", type=float, default=1, help="for `wide`: the share of the recorded times")
    asked = parser.parse_args()
    for framework in map(Framework, asked.names or NAMES):
        print(
            framework.name, "" if compilers.has_objects(framework) else "(with stubs for objects)", flush=True
        )
        for part in asked.only or _PARTS:
            _PARTS[part](sheet, framework, asked.pace)


if __name__ == "__main__":
    sys.exit(fill(measure))
