"""Replays the frameworks' builds. The compilers are FAKE; configure, generators, links and wheels are real.

The cluster has a coordinator and workers on simulated machines. sccache is off, since it would run the real
preprocessor for every source, and two cores cannot do that for many slots.
"""

import argparse
import sys
import zipfile
from pathlib import Path
from typing import Any

from benchmarks.frameworks import again, compilers, tenfold, tracing, wide
from benchmarks.frameworks.build import try_wheel
from benchmarks.frameworks.checkout import Framework
from benchmarks.frameworks.cluster import cluster
from benchmarks.frameworks.compilers import CONFIG_FLAGS
from benchmarks.frameworks.system import NAMES
from benchmarks.frameworks.watching import Watched, watch
from benchmarks.sheet import Sheet, fill
from tests.support.driver import peak_memory

_TARGETS = {"onnxruntime": "onnxruntime", "pytorch": "torch_cpu"}


def _overhead(sheet: Sheet, framework: Framework) -> None:
    """The compilers answer at once."""
    with cluster(framework, 0, 1, 2) as replay:
        client, coordinator, folder = replay.network.client, replay.coordinator, replay.folder
        with tracing.measured(coordinator, replay.log) as cost:
            cold = watch(client, coordinator, folder, *CONFIG_FLAGS)
        cost.tell(sheet)
        sheet.row("sent to the worker", f"{replay.workers[0].received() / 1e6:.0f} MB")
        count = cold.build.steps["compile"].ran
        sheet.row("cold", f"{cold.build.seconds:.0f} s for {count} compiles")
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


def _target(sheet: Sheet, framework: Framework) -> None:
    with cluster(framework, 0, 1, 2) as replay:
        target = _TARGETS[framework.name]
        result = replay.network.client.submit(replay.folder, *compilers.flags_for(framework, target))
        names = ", ".join(Path(each["path"]).name for each in result.json["artifacts"])
        sheet.row(f"--target {target}", f"{result.steps('compile').ran} compiles: {names}")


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
    "wide": wide.measure,
    "tenfold": tenfold.measure,
    "again": again.measure_submit,
    "develop": again.measure_develop,
}


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=[*NAMES, []], help=" or ".join(NAMES))
    parser.add_argument("--only", action="append", choices=_PARTS)
    asked = parser.parse_args()
    for framework in map(Framework, asked.names or NAMES):
        print(
            framework.name, "" if compilers.has_objects(framework) else "(with stubs for objects)", flush=True
        )
        for part in asked.only or [
            name for name in _PARTS if name != "tenfold" or framework.name == "pytorch"
        ]:
            _PARTS[part](sheet, framework)


if __name__ == "__main__":
    sys.exit(fill(measure))
