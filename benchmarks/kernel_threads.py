"""One heavy kernel for two architectures, on two slots, against plain nvcc. One slot must give its bytes."""

import operator
import sys
import tempfile
from pathlib import Path

from benchmarks.sheet import Sheet, fill, seconds
from tests.support.driver import Driver, run, write_files

# Nearly all of its time goes to device code, as in the frameworks' slow kernels.
_KERNEL = """
#include <cub/block/block_radix_sort.cuh>
template <class Key, int Items> __global__ void sort(Key (*keys)[Items], int (*values)[Items]) {
  using Sort = cub::BlockRadixSort<Key, 64, Items, int>;
  __shared__ typename Sort::TempStorage storage;
  Sort(storage).Sort(keys[threadIdx.x], values[threadIdx.x]);
}
""" + "".join(
    f"template __global__ void sort({key} (*)[{items}], int (*)[{items}]);\n"
    for key in ("float", "double", "int")
    for items in range(44, 64)
)
_CMAKE = """
cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real)
project(p CUDA)
add_library(kernel OBJECT kernel.cu)
"""
_PLAIN = (
    "nvcc -O3 -DNDEBUG -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -c kernel.cu"
)


def measure(sheet: Sheet) -> None:
    files = {"CMakeLists.txt": _CMAKE, "kernel.cu": _KERNEL}
    files["orch.toml"] = '[config.cpu-linux]\nartifacts = ["build/**/kernel.cu.o"]\n'
    with tempfile.TemporaryDirectory() as folder:
        project, objects = write_files(Path(folder, "project"), files), set[bytes]()

        def compile_with(orch: Driver) -> float:
            """From the compile's start to its end, without configure."""
            orch.submit(project, "--clean", "--no-cache")
            objects.add(next(project.glob("dist/**/kernel.cu.o")).read_bytes())
            attempts = orch.run("logs", "--json", cwd=project).json
            return float(sum(each["seconds"] for each in attempts if each["stage"] == "compile"))

        plain = [*_PLAIN.split(), "-o", f"{folder}/plain.o"]
        with Driver(Path(folder, "two"), {"ORCH_SLOTS": "2"}) as orch:
            contenders = {
                "orch": lambda: compile_with(orch),
                "nvcc": lambda: seconds(lambda: run(plain, project)),
            }
            times = sheet.in_turns(contenders, 3)
        with Driver(Path(folder, "one"), {"ORCH_SLOTS": "1"}) as orch:
            sheet.row("orch, on one slot", f"{compile_with(orch):.2f} s")
    sheet.at_most("against nvcc", [*map(operator.truediv, *times.values())], 0.65)
    sheet.row("distinct objects", str(len(objects)), len(objects) == 1)


if __name__ == "__main__":
    sys.exit(fill(measure))
