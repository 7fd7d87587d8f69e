"""The daily loop on real projects: `orch develop` against their own rebuilds, and `orch test` against CTest.

`python -m benchmarks.daily [NAME ...]` exits with 1 if a result differs or a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

from benchmarks import workloads
from benchmarks.sheet import Sheet, fill, seconds
from orchestrator.errors import OrchError
from tests.support.driver import PROGRAM, SLOTS, Driver, run, write_files

_ROUNDS = 3
_PLAIN = {
    "setup.py": """from setuptools import Extension, setup
setup(name="plain", version="1", packages=["plain"], ext_modules=[Extension("plain.core", ["core.c"])])
""",
    "plain/__init__.py": "from plain import core\n",
    "core.c": """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "core"};
PyMODINIT_FUNC PyInit_core(void) { return PyModule_Create(&module); }
""",
}


@dataclass(frozen=True)
class _Package:
    source: str  # that is edited
    binary: str  # an expression for the path of the library that it goes into
    own_setup: str
    own_rebuild: str
    flags: tuple[str, ...] = ()


_PACKAGES = {
    "lightgbm": _Package(
        "src/io/bin.cpp",
        "lightgbm.basic._LIB._name",
        "cmake -GNinja -Bbuild -DBUILD_CLI=OFF -DUSE_DEBUG=ON",
        f"ninja -j{SLOTS} -Cbuild",
        ("-DUSE_DEBUG=ON", "-DCMAKE_CXX_FLAGS_RELEASE=", "-DBUILD_CLI=OFF"),
    ),
    "contourpy": _Package(
        "src/util.cpp",
        "contourpy._contourpy.__file__",
        "meson setup build -Dbuildtype=release -Doptimization=0 -Db_ndebug=if-release",
        f"ninja -j{SLOTS} -Cbuild",
        ("-Doptimization=0",),
    ),
    "plain": _Package(
        "core.c", "plain.core.__file__", "true", "python setup.py -q build_ext --inplace --force"
    ),
}


def _check_out(name: str, folder: Path) -> Path:
    return write_files(folder, _PLAIN) if name == "plain" else workloads.copy(name, folder)


def _develop(name: str, sheet: Sheet, orch: Driver, scratch: Path) -> None:
    package, venv, numbers = _PACKAGES[name], scratch / "venv", count()
    ours, theirs = _check_out(name, scratch / "ours"), _check_out(name, scratch / "theirs")
    run([sys.executable, "-m", "venv", venv], scratch)
    active = orch.variables | {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
    develop = partial(run, [PROGRAM, "develop", *package.flags], ours, variables=active)
    tools = workloads.environment("contourpy")
    rebuild = partial(run, ["sh", "-c", package.own_rebuild], theirs, variables=tools)
    run(["sh", "-c", package.own_setup], theirs, variables=tools)
    rebuild()
    develop()

    def after_an_edit(folder: Path, build: Callable[[], object]) -> float:
        with (folder / package.source).open("a") as source:
            source.write(f'__attribute__((visibility("default"))) int edit_{next(numbers)} = 1;\n')
        return seconds(build)

    times = sheet.in_turns(
        {
            "its own": partial(after_an_edit, theirs, rebuild),
            "orch develop": partial(after_an_edit, ours, develop),
        },
        _ROUNDS,
    )
    beyond = statistics.median(times["orch develop"]) - statistics.median(times["its own"])
    sheet.at_most("beyond its own", [beyond], 1.5, " s")
    with next(ours.glob(f"dist/*/.orch/site/{name}/__init__.py")).resolve().open("a") as source:
        source.write("\nEDITED = 1\n")
    question = (
        f"import ctypes, {name}; print(hasattr(ctypes.CDLL({package.binary}), 'edit_{2 * _ROUNDS - 1}'))"
    )
    answer = run([venv / "bin/python", "-c", f"{question}; print({name}.EDITED)"], scratch).split()
    sheet.row("edits, in a new Python", " ".join(answer), answer == ["True", "1"])
    run([venv / "bin/pip", "uninstall", "--yes", name], scratch)
    left = [path.name for path in venv.glob("lib/*/site-packages/**/*") if f"editable_{name}" in path.name]
    left += [path.name for path in venv.glob(f"lib/*/site-packages/{name}*")]
    sheet.row("left by pip uninstall", ", ".join(left) or "nothing", not left)


def _failures(report: Path) -> dict[str, bool]:
    cases = ElementTree.parse(report).iter("testcase")
    return {each.attrib["name"]: len(each.findall("failure") + each.findall("skipped")) > 0 for each in cases}


def _test(sheet: Sheet, orch: Driver, scratch: Path) -> None:
    flags = [*workloads.defines("googletest-all"), "-DCMAKE_BUILD_TYPE=None"]
    source, build = workloads.copy("googletest-all", scratch / "source"), scratch / "build"
    run(["cmake", "-GNinja", "-S", source, "-B", build, *flags], scratch)
    run(["ninja", f"-j{SLOTS}"], build)
    ctest = ["ctest", f"-j{SLOTS}", "--output-junit", "junit.xml"]
    sheet.row("ctest", f"{seconds(partial(subprocess.run, ctest, cwd=build, capture_output=True)):.1f} s")

    def test(label: str) -> tuple[int, set[str]]:
        result = orch.run("test", source, "--json", *flags)
        if not result.json.get("tests"):
            raise OrchError(result.stderr[-3000:])
        events = [each for each in orch.events(result) if each.finished and each.finished.stage == "test"]
        counts, began = (
            result.steps("test"),
            min((e.time - e.finished.seconds for e in events if e.finished), default=0),
        )
        took = events[-1].time - began if events else 0
        sheet.row(label, f"{counts.ran} ran in {took:.1f} s, {counts.cached} cached, {counts.failed} failed")
        return result.status, {each.finished.step for each in events if each.finished}

    status, _ = test("orch test")
    ours, theirs = _failures(source / "dist/cpu-linux/junit.xml"), _failures(build / "junit.xml")
    others = sorted({name for name, _ in ours.items() ^ theirs.items()})
    sheet.row("verdicts that differ", f"{len(others)} of {len(theirs)} {' '.join(others)}", not others)
    _, always = test("again")
    edited = source / "googletest/test/gtest_main_unittest.cc"
    edited.write_text(f"{edited.read_text()}TEST(Edited, Passes) {{}}\n")
    _, ran = test("after an edit of one")
    sheet.row(
        "those that ran for it", " ".join(sorted(ran - always)), ran - always == {"gtest_main_unittest"}
    )
    edited.write_text(f"{edited.read_text()}TEST(Edited, Fails) {{ FAIL(); }}\n")
    broken, _ = test("with that one broken")
    sheet.row("exit status, before and then", f"{status}, {broken}", broken == 1)


def measure(sheet: Sheet) -> None:
    parts: dict[str, Callable[[Sheet, Driver, Path], None]] = {
        **{name: partial(_develop, name) for name in _PACKAGES},
        "googletest": _test,
    }
    if unknown := set(sys.argv[1:]) - parts.keys():
        raise OrchError(f"unknown project {min(unknown)!r}", f"Choose from {', '.join(parts)}.")
    for name in sys.argv[1:] or parts:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder, Driver(Path(folder, "home")) as orch:
            parts[name](sheet, orch, Path(folder))


if __name__ == "__main__":
    sys.exit(fill(measure))
