"""Ten copies of each of PyTorch's compiles, against one. The compilers are FAKE, and answer at once.

A copy has its original's flags and depfile, and a stub for its object. Configure and the generators are real.
"""

import re
import shutil
from collections import defaultdict
from functools import cache
from pathlib import Path

from benchmarks.frameworks import compilers, record
from benchmarks.frameworks.checkout import Framework
from benchmarks.frameworks.cluster import cluster
from benchmarks.frameworks.watching import watch
from benchmarks.sheet import Sheet
from tests.support.driver import peak_memory

_COPIES, _WORKERS, _SLOTS = 10, 2, 16
_GENERATORS = "ATEN_CPU_FILES_GEN_TARGET generate-torch-sources"
_LIBRARY = """
  file(GLOB sources copies/{name}/*)
  add_library({name} STATIC ${{sources}})
  foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
    set_property(TARGET {name} PROPERTY ${{property}} "$<TARGET_PROPERTY:{original},${{property}}>")
  endforeach()
  add_dependencies({name} {generators})
  add_dependencies(copies {name})
"""


def _add_copies(framework: Framework, checkout: Path, copies: int) -> None:
    outputs = defaultdict(list)  # by target
    for step in record.load(framework.name):
        if step.is_compile and (target := re.search(r"CMakeFiles/([^/]+)\.dir/", step.output)):
            outputs[target[1]].append(step.output)
    text = "\nadd_custom_target(copies)\n"
    for original, own in outputs.items():
        for copy in range(copies):
            name = f"{original}_copy{copy}"
            text += _LIBRARY.format(name=name, original=original, generators=_GENERATORS)
            for number, output in enumerate(own):
                _add_source(framework.store, checkout, name, number, output)
    with (checkout / "CMakeLists.txt").open("a") as lists:
        lists.write(text)


def _add_source(store: Path, checkout: Path, library: str, number: int, original: str) -> None:
    source = f"copies/{library}/{number}.cpp"
    output, depfile = f"CMakeFiles/{library}.dir/{source}.o", store / f"files/{original}.d"
    files = [checkout / source, store / "times" / output, store / f"files/{output}.d"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    files[0].write_text(f"// {library}\n{_includes(depfile, original)}")
    files[1].write_text("0 1000\n")
    files[2].symlink_to(depfile)


@cache
def _includes(depfile: Path, original: str) -> str:
    """Of the source, and of its precompiled header's. With a target, the build folder lies elsewhere."""
    first, *rest = depfile.read_text().replace("/orch/src/build/", "/orch/build/").split()[2::2]
    name = f"/{original.rpartition('/')[2].removesuffix('.o')}"
    return "".join(
        f'#include "{path}"\n' for path in (first, *(each for each in rest if each.endswith(name)))
    )


def _build(sheet: Sheet, framework: Framework, copies: int) -> list[float]:
    """The seconds of its compiles and of the coordinator's CPU meanwhile; its peak, and a worker's."""
    with cluster(framework, 0, _WORKERS, _SLOTS) as replay:
        try:
            _add_copies(framework, replay.folder, copies)
            flags = (*compilers.flags_for(framework, "copies"), "--no-verify")
            build = watch(replay.network.client, replay.coordinator, replay.folder, *flags, asks_status=False)
        finally:
            for folder in framework.store.glob("*/CMakeFiles/*_copy*.dir"):
                shutil.rmtree(folder)
        peaks = [peak_memory(each) / 1e6 for each in (replay.coordinator, replay.workers[0].program())]
    count, (first, last) = build.build.steps["compile"].ran, build.compiling()
    sheet.row(
        f"{count:,} compiles",
        f"{build.build.seconds:.0f} s in all, {last - first:.0f} s of them to compile; the coordinator takes "
        f"{build.cpu_for_a_compile():.1f} ms for each, and {peaks[0]:.0f} MB; a worker {peaks[1]:.0f} MB",
    )
    return [last - first, build.cpu(first, last), *peaks]


def measure(sheet: Sheet, framework: Framework) -> None:
    one, ten = _build(sheet, framework, 1), _build(sheet, framework, _COPIES)
    names = ("time to compile", "the coordinator's CPU", "its memory", "a worker's memory")
    for name, small, large in zip(names, one, ten, strict=True):
        sheet.at_most(f"{name} grows", [large / small], _COPIES, " times")
